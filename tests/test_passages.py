"""The passage sketch against an exact count of real text: one test for each way it can go wrong."""

import functools
import math

import corpora
import numpy as np
import pytest
import torch
import workloads
from corpora import BOS, EOS, MASK
from helpers import cli, codes, column, record
from passage_truth import Truth
from workloads import Rows, fixed_packing, random_windows, reshuffled_packing

from exposure import ExposureError, Recorder
from exposure.analysis import audit

LOADERS = [fixed_packing, reshuffled_packing, random_windows]


@functools.cache
def text(name, tokens=10**9):
    documents = getattr(corpora, name)()
    documents = documents[: np.searchsorted(np.cumsum(list(map(len, documents))), tokens) + 1]
    return workloads.traced(documents), Truth(documents)


def train(run, truth, passes, **options):
    truth.reset()
    passes = (truth.add(rows.origins) or rows for rows in passes)
    workloads.record(run, passes, 256, **{"eos_id": EOS} | options)
    return audit(run)


def epochs(loader, documents, width, count, seed=0):
    return workloads.passes(loader, documents, width, count, np.random.default_rng(seed))


def assert_close(result, truth):
    assert result.D_unique == pytest.approx(truth.unique, rel=0.02)
    assert result.D_unique_low <= truth.unique <= result.D_unique_high


def assert_only_bounds(result, truth, cause):
    assert (result.D_unique, result.passages["repetition"], result.multiplicity) == (None, None, {})
    assert result.D_unique_low <= truth.unique <= result.D_unique_high
    [finding] = [item for item in result.findings if item.get("cause") == cause]
    assert finding["code"] == "no_unique_count"
    return finding["fix"]


def distance(histogram, other):
    """The mean relative error of a token's multiplicity, with tokens paired in order."""
    logs = [np.log(np.repeat(list(h), list(h.values()))) for h in (histogram, other)]
    first, second = (np.quantile(values, np.linspace(0.001, 0.999, 999)) for values in logs)
    return np.abs(first - second).mean()


def test_the_oracle_by_hand():
    shared = list(range(100, 140))
    documents = [[1, 2, 9], [1, 2, 9], [1, 3, 9], [*shared, 9], [5, *shared, 9], [*shared, 6, 9]]
    truth = Truth(documents)
    truth.add(np.arange(sum(map(len, documents))))
    # Two short documents; the fourth; one new window; and one new window before a new tail.
    assert truth.unique == 3 + 3 + 41 + 1 + 1 + 32
    assert truth.multiplicity == {1: 3 + 1 + 1 + 32, 2: 3 + 32, 3: 9}


@pytest.mark.parametrize("count", [0.3, 1, 4, 40])
@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("name", ["prose", "code"])
def test_real_text(run, name, loader, count):
    documents, truth = text(name, 60_000 if count == 40 else 250_000)
    result = train(run, truth, epochs(loader, documents, 256, count))
    assert (result.identity, result.epochs, result.kish_support) == ("passage", None, None)
    assert_close(result, truth)
    assert result.passages["repetition"] == result.D_total / result.D_unique
    assert sum(result.multiplicity.values()) == result.D_unique
    trained = sum(seen * tokens for seen, tokens in result.multiplicity.items())
    assert trained == pytest.approx(result.D_attributed, rel=0.04)
    assert distance(result.multiplicity, truth.multiplicity) < 0.035
    assert codes(result) <= {"early_repeat"} if count == 40 else not result.findings  # one batch


def test_a_thousand_epochs_lower_neither_the_rate_nor_the_accuracy(run):
    documents, truth = text("prose", 12_000)
    result = train(run, truth, epochs(reshuffled_packing, documents, 256, 1000))
    assert result.D_unique == pytest.approx(truth.unique, rel=0.002)
    assert result.multiplicity_quantiles["p50"] == pytest.approx(1000, rel=0.02)
    assert column(run, "SELECT min(threshold) FROM passages WHERE sample = 'distinct'") == [
        2**64 - 1
    ]
    assert column(run, "SELECT count(*) FROM passages")[0] < result.D_total / 10


def test_the_interval_holds_the_truth_and_is_not_idle(tmp_path):
    """Other token ids give other hashes, so each trial is a new sample."""
    documents, truth = text("prose")
    errors, widths = [], []
    for seed in range(20):
        rows = list(epochs(LOADERS[1 + seed % 2], documents, 2048, 2, seed))
        moved = (Rows(np.where(r.tokens == EOS, EOS, r.tokens + seed), r.origins) for r in rows)
        found = train(tmp_path / str(seed), truth, moved)
        errors.append(found.D_unique - truth.unique)
        widths.append(found.D_unique - found.D_unique_low)
    assert np.mean(np.abs(errors) <= widths) >= 0.9
    assert np.mean(widths) < 5 * np.std(errors)


@pytest.mark.parametrize("options", [{"eos_id": None}, {"eos_id": MASK}])
@pytest.mark.parametrize("longest", [20, 10**6])
def test_unknown_boundaries_give_an_upper_bound(run, options, longest):
    documents = [[*document[:-1][:longest], EOS] for document in corpora.prose()[:400]]
    truth, traced = Truth(documents), workloads.traced(documents)
    result = train(run, truth, epochs(reshuffled_packing, traced, 256, 40), **options)
    assert "eos_id=" in assert_only_bounds(result, truth, "no_boundaries")
    assert result.D_unique_high > 5 * truth.unique


@pytest.mark.parametrize("count", [1.3, 10])
def test_a_config_that_names_a_common_token_as_the_eos(run, count):
    documents, truth = text("prose", 100_000)
    common = corpora.tokenized(" if")[0]
    result = train(run, truth, epochs(reshuffled_packing, documents, 256, count), eos_id=common)
    assert f"Token {EOS} seems to" in assert_only_bounds(result, truth, "no_boundaries")


@pytest.mark.parametrize(("loader", "count"), [(fixed_packing, 3), (random_windows, 40)])
def test_one_long_text_needs_no_boundaries_once_it_is_repeated_evenly(run, loader, count):
    book = [[token for document in corpora.prose()[:600] for token in document[:-1]]]
    truth = Truth(book)
    passes = epochs(loader, workloads.traced(book), 256, count)
    assert_close(train(run, truth, passes, eos_id=None), truth)


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [
        ([], [50256], {"eos_id": None}),
        ([], [128001], {"eos_id": 128009}),
        ([BOS], [], {"bos_id": BOS}),
        ([BOS], [EOS], {"bos_id": BOS}),
        ([EOS], [EOS], {"bos_id": EOS}),
    ],
    ids=["well known", "chat model", "BOS alone", "both", "one id for both"],
)
def test_each_kind_of_delimiter(run, before, after, options):
    documents = [
        [*before, *(t % 50_000 + 9 for t in d[:-1]), *after] for d in corpora.prose()[:500]
    ]
    truth = Truth(documents)
    passes = epochs(reshuffled_packing, workloads.traced(documents), 256, 40)
    assert_close(train(run, truth, passes, **options), truth)


def test_a_well_known_id_is_no_evidence_in_a_larger_vocabulary(run):
    documents = [[*d[:5], 50256, 60_000, *d[5:]] for d in corpora.prose()[:400]]
    truth = Truth(documents)
    passes = epochs(reshuffled_packing, workloads.traced(documents), 256, 10)
    assert_only_bounds(train(run, truth, passes, eos_id=None), truth, "no_boundaries")


def test_boundaries_from_position_ids(run):
    documents = [document[:-1] for document in corpora.prose()[:500]]
    truth, starts = Truth(documents), np.cumsum([0, *map(len, documents)])
    batches = []
    for rows in epochs(reshuffled_packing, workloads.traced(documents), 256, 20):
        truth.add(rows.origins)
        positions = rows.origins - starts[np.searchsorted(starts, rows.origins, "right") - 1]
        batches.append(
            {"input_ids": torch.tensor(rows.tokens), "position_ids": torch.tensor(positions)}
        )
    assert_close(record(run, batches), truth)


def test_delimiters_that_a_collator_puts_around_cut_rows(run):
    documents, truth = text("prose", 30_000)

    def wrapped(rows):
        ends = ((0, 0), (1, 1))
        tokens = np.pad(rows.tokens, ends, constant_values=((0, 0), (BOS, EOS)))
        return Rows(tokens, np.pad(rows.origins, ends, constant_values=workloads.NO_SOURCE))

    passes = map(wrapped, epochs(reshuffled_packing, documents, 254, 40))
    result = train(run, truth, passes, bos_id=BOS)
    assert result.passages["unique"] == pytest.approx(truth.unique, rel=0.02)


@pytest.mark.parametrize(
    ("width", "count"), [(16, 4), (36, 4), (48, 1), (48, 40), (64, 4), (100, 1)]
)
@pytest.mark.parametrize("loader", [fixed_packing, reshuffled_packing])
def test_short_rows_give_only_bounds(run, loader, width, count):
    documents, truth = text("prose", 30_000)
    result = train(run, truth, epochs(loader, documents, width, count))
    assert "corpus=" in assert_only_bounds(result, truth, "short_rows")
    if width >= (36 if loader is fixed_packing else 64):
        assert result.D_unique_high < 1.7 * truth.unique


@pytest.mark.parametrize("count", [0.3, 2])
@pytest.mark.parametrize("overlap", [1, 3, 8, 31, 32, 128, 224])
def test_rows_that_overlap_by_a_stride(run, overlap, count):
    documents, truth = text("prose", 100_000)
    strided = functools.partial(workloads.strided, stride=256 - overlap)
    result = train(run, truth, epochs(strided, documents, 256, count))
    if result.D_unique is None:
        assert_only_bounds(result, truth, "overlapping_rows")
        assert result.D_unique_high < 1.2 * result.D_unique_low
        assert overlap > 3
    else:
        assert_close(result, truth)


@pytest.mark.parametrize("seed", range(4))
def test_a_tiny_hot_subset_is_never_missed(run, seed):
    """Its 60 tokens have three chances in four of escaping the sample that is counted."""
    rng = np.random.default_rng(seed)
    cold = rng.integers(10, 50_000, 3_500_000)
    cold[rng.random(len(cold)) < 0.005] = EOS
    hot = np.array([*rng.integers(10, 50_000, 59), EOS])
    documents = np.split(cold, np.flatnonzero(cold == EOS) + 1)
    stream = np.concatenate([part for d in documents[:-1] for part in (d, hot)])
    rows = torch.tensor(stream[: len(stream) // 2048 * 2048]).view(-1, 2048)
    result = record(run, rows.split(64), eos_id=EOS)
    repeated = {seen: tokens for seen, tokens in result.multiplicity.items() if seen > 1000}
    assert all(seen == pytest.approx(len(documents), rel=0.02) for seen in repeated)
    # Its last 32 tokens are counted for certain, and each of the others once in 32 times.
    assert 32 <= sum(repeated.values()) <= 32 * 6
    assert result.D_unique == pytest.approx(len(cold), rel=0.02)


def test_a_hot_subset_of_short_documents_does_not_bias_the_rest(run):
    cold, hot = corpora.code()[:12], [[*d[:9], EOS] for d in corpora.prose()[:30]]
    truth, traced = Truth(cold + hot), workloads.traced(cold + hot)
    passes = [*epochs(fixed_packing, traced[:12], 256, 1)]
    passes += epochs(reshuffled_packing, traced[12:] * 20, 256, 40)
    assert_close(train(run, truth, passes), truth)


def test_masked_inputs_are_restored_first(run):
    documents, truth = text("prose", 30_000)
    rng, batches = np.random.default_rng(0), []
    truth.reset()
    for rows in epochs(fixed_packing, documents, 256, 10):
        truth.add(rows.origins)
        ids, hidden = torch.tensor(rows.tokens), torch.tensor(rng.random(rows.tokens.shape) < 0.15)
        labels = ids.masked_fill(~hidden, -100)
        batches.append({"input_ids": ids.masked_fill(hidden, MASK), "labels": labels})
    result = record(run, batches, eos_id=EOS)
    assert_close(result, truth)
    assert result.multiplicity_quantiles["p50"] == 10
    on_loss = audit(run, basis="loss")
    assert (on_loss.D_unique, on_loss.passages["doubts"]) == (None, ["masked_loss"])
    assert on_loss.D_unique_low <= (1 - 0.85**10) * truth.unique <= on_loss.D_unique_high


def test_one_pass_over_chat_is_repetitive_but_not_epochs(run):
    documents, truth = text("chat")
    result = train(run, truth, epochs(fixed_packing, documents, 1024, 1))
    assert_close(result, truth)
    assert result.passages["repetition"] > 3
    assert (result.epochs, audit(run, r_star=15).effective_data) == (None, None)
    printed = cli("audit", run).stdout
    assert f"about {result.D_unique:,} unique tokens" in printed
    assert "epoch" not in printed


def test_passages_stand_beside_other_identities(tmp_path):
    documents, truth = text("chat")
    rows = workloads.padded(documents, 256)
    for name, options in (("document", {}), ("source", {"corpus": corpora.chat()})):
        result = train(tmp_path / name, truth, [rows, rows], **options)
        assert (result.identity, result.epochs) == (name, 2.0)
        assert result.passages["unique"] == truth.unique < result.D_unique / 3
        assert result.passages["low"] == result.passages["high"] == truth.unique
        assert distance(result.passages["multiplicity"], truth.multiplicity) < 0.02
    assert f"As passages {truth.unique:,}" in " ".join(cli("audit", tmp_path / name).stdout.split())


def grouped(documents, size, rng):
    groups = np.array_split(rng.permutation(len(documents)), len(documents) // size)
    return [np.concatenate([documents[i] for i in group], 1) for group in groups]


def packed(documents, _, rng):
    return workloads.padded(grouped(documents, 4, rng), 4096)


def test_padded_rows_packed_anew_around_an_unnamed_eos(run):
    documents, truth = text("prose", 60_000)
    result = train(run, truth, epochs(packed, documents, 0, 3), eos_id=None)
    assert f"Token {EOS} seems" in assert_only_bounds(result, truth, "no_boundaries")


def test_several_answers_to_each_prompt_are_still_examples(run):
    prompts, answers = corpora.prose()[:150], iter(range(10_000, 10**6, 20))
    documents = [
        [*p[:-1][:99], MASK, *(np.arange(20) + next(answers)), EOS]
        for p in prompts
        for _ in range(3)
    ]
    result = train(run, Truth(documents), [workloads.padded(workloads.traced(documents), 128)])
    assert (result.identity, result.epochs) == ("document", 1.0)
    assert (codes(result), result.passages["suspected_eos_id"]) == ({"shared_text"}, None)


@pytest.mark.parametrize("options", [{}, {"identity": "passage"}])
@pytest.mark.parametrize("width", [512, 768])
def test_random_crops_beside_padded_documents(run, width, options):
    texts = [[t for d in corpora.prose()[i : i + 8] for t in d[:-1]] for i in range(0, 1200, 8)]
    documents = [[*tokens, EOS] for tokens in texts]

    def cropped(documents, width, rng):
        starts = [rng.integers(max(d.shape[1] - width, 0) + 1) for d in documents]
        return workloads.padded([d[:, i:] for d, i in zip(documents, starts, strict=True)], width)

    truth = Truth(documents)
    result = train(run, truth, epochs(cropped, workloads.traced(documents), width, 5), **options)
    assert result.identity == "passage"
    assert result.D_unique_low <= truth.unique <= result.D_unique_high < 1.1 * truth.unique
    assert result.D_unique in (None, pytest.approx(truth.unique, rel=0.02))


def test_short_streams_whose_last_rows_are_padded(run):
    documents, truth = text("prose", 40_000)

    def with_tails(documents, width, rng):
        streams = grouped(documents, 8, rng)
        rows = [s[:, i : i + width] for s in streams for i in range(0, s.shape[1], width)]
        return workloads.padded(rows, width)

    result = train(run, truth, epochs(with_tails, documents, 384, 20))
    assert result.D_unique_low <= truth.unique <= result.D_unique_high < 1.1 * truth.unique
    assert result.D_unique in (None, pytest.approx(truth.unique, rel=0.02))


@pytest.mark.parametrize("count", [1, 1.5, 4])
def test_whole_documents_packed_anew_into_padded_rows(tmp_path, count):
    documents, truth = text("prose", 60_000)

    result = train(tmp_path / "a", truth, epochs(packed, documents, 0, count))
    assert result.identity == ("document" if count == 1 else "passage")
    assert result.passages["unique"] == pytest.approx(truth.unique, rel=0.01)
    assert count == 1 or result.D_unique == result.passages["unique"]
    told = train(tmp_path / "b", truth, epochs(packed, documents, 0, count), identity="document")
    assert told.identity == "document"


def test_turns_that_end_in_the_eos_leave_a_chat_its_identity(run):
    documents = corpora.chat(turn_end=(EOS,))
    rows = workloads.padded(workloads.traced(documents), 256)
    result = train(run, Truth(documents), [rows, rows])
    assert (result.identity, result.epochs) == ("document", 2.0)


def test_truncation_and_padding_to_the_longest_row(run):
    documents, truth = text("prose", 60_000)
    rng = np.random.default_rng(0)
    groups = (
        [documents[i] for i in group]
        for _ in range(6)
        for group in np.array_split(rng.permutation(len(documents)), len(documents) // 8)
    )
    passes = (workloads.padded(g, min(max(d.shape[1] for d in g), 256)) for g in groups)
    result = train(run, truth, passes, eos_id=None)
    assert result.identity == "document"
    assert result.passages["unique"] == pytest.approx(truth.unique, rel=0.01)


def test_shifted_batches_on_both_bases(run):
    documents, truth = text("prose", 60_000)
    batches = []
    truth.reset()
    for rows in epochs(random_windows, documents, 257, 2):
        truth.add(rows.origins[:, :-1])
        batches.append((torch.tensor(rows.tokens[:, :-1]), torch.tensor(rows.tokens[:, 1:])))
    assert_close(record(run, batches, eos_id=EOS), truth)
    assert_close(audit(run, basis="loss"), truth)


@pytest.mark.parametrize(("width", "window"), [(256, 64), (1024, 128)])
def test_bytes_get_longer_passages(run, width, window):
    documents = [[*text.encode(), 256] for text in corpora.prose_texts()[:600]]
    truth = Truth(documents, window)
    passes = epochs(reshuffled_packing, workloads.traced(documents), width, 3)
    result = train(run, truth, passes, eos_id=256)
    assert result.passages["window"] == window
    assert_close(result, truth)


def test_a_window_of_ones_own(run):
    documents, _ = text("prose", 30_000)
    truth = Truth([document[0] for document in documents], 16)
    assert_close(
        train(run, truth, epochs(fixed_packing, documents, 64, 2), passage_window=16), truth
    )
    last = math.ceil(truth.unique / 64 / 256)
    again = train(run, truth, epochs(fixed_packing, documents, 256, 1), resume_step=2 * last)
    assert "passage_window=" in assert_only_bounds(again, truth, "mixed_windows")
    with pytest.raises(ExposureError, match="8 to 1,024"):
        Recorder(run, passage_window=2)


def test_text_beside_images_gives_only_a_lower_bound(run):
    documents, _ = text("prose", 30_000)
    rows = next(epochs(fixed_packing, documents, 256, 1))
    batch = {
        "input_ids": torch.tensor(rows.tokens),
        "pixel_values": torch.zeros(len(rows.tokens), 3),
    }
    result = record(run, [batch] * 3, eos_id=EOS)
    assert (result.D_unique, result.D_unique_high) == (None, result.D_total)
    assert {"no_unique_count", "unhashed_inputs"} <= codes(result)
