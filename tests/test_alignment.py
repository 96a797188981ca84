"""Alignment against loaders whose true lineage is known. `aligned` itself checks the bounds."""

import sys
import warnings

import numpy as np
import pytest
import torch
import workloads
from corpora import (
    BOS,
    EOS,
    MASK,
    MID,
    PRE,
    SUF,
    aligned,
    chat,
    code,
    prose,
    prose_texts,
    tokenized,
)
from helpers import codes, column
from workloads import (
    cut,
    inserted,
    padded,
    padded_truncated,
    random_windows,
    reshuffled_packing,
    shuffled,
    shuffled_rows,
    traced,
)

from exposure import Corpus, ExposureWarning, Recorder
from exposure.analysis import audit

LOADERS = [random_windows, reshuffled_packing, padded_truncated]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def share(result):
    return result.D_attributed / (result.D_total - result.inserted_tokens)


def cuts(loader):
    return {"truncation"} if loader is padded_truncated else set()


def without_eos(documents):
    return [document[:-1] for document in documents]


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("text", [prose, code])
@pytest.mark.parametrize(("width", "attributed"), [(256, 0.995), (2048, 0.999)])
def test_real_text_is_attributed(run, rng, text, loader, width, attributed):
    result, truth = aligned(run, text(), loader(traced(text()), width, rng))
    assert share(result) >= attributed
    assert (result.identity, result.unexplained_tokens, result.inserted_tokens) == ("source", 0, 0)
    assert codes(result, "warning", "error") <= cuts(loader)
    if text is prose:
        assert result.D_unique == pytest.approx(truth, rel=0.005)
        assert 0.98 * truth <= result.D_unique_low <= result.D_unique_high <= 1.02 * truth


def fixed_packing(documents, width, rng):
    return shuffled(reshuffled_packing(documents, width, np.random.default_rng(1)), rng)


@pytest.mark.parametrize("loader", [*LOADERS, fixed_packing])
def test_forty_epochs_of_a_subset_keep_tight_bounds(run, rng, loader):
    subset = traced(prose())[500:1200]
    result, truth = aligned(run, prose(), (loader(subset, 256, rng) for _ in range(40)))
    assert result.D_unique == pytest.approx(truth, rel=0.005)
    assert 0.98 * truth <= result.D_unique_low <= result.D_unique_high <= 1.02 * truth
    assert result.coverage == result.D_unique / sum(map(len, prose())) < 0.5


def test_the_upper_bound_is_capped_by_the_corpus(run, rng):
    epochs = (shuffled_rows(traced(prose()[:300]), 64, rng) for _ in range(20))
    result, _ = aligned(run, prose()[:300], epochs, batch_size=64)
    assert result.D_unique_low + result.ambiguous_tokens > 1.1 * result.D_unique_high
    assert result.D_unique_high == sum(map(len, prose()[:300]))


def as_bytes():
    return [[*text.encode().replace(b"\1", b""), EOS] for text in prose_texts()[:600]]


def dna(seed=0):
    rng = np.random.default_rng(seed)
    return [[*rng.integers(10, 14, rng.integers(20, 2000)), EOS] for _ in range(200)]


def turns():
    return chat(turn_end=(EOS,))


@pytest.mark.parametrize("text", [prose, code, chat, turns, as_bytes, dna])
@pytest.mark.parametrize("loader", [cut, padded])
@pytest.mark.parametrize("width", [64, 256])
def test_one_pass_in_order_is_exactly_one_epoch(run, text, loader, width):
    result, truth = aligned(run, text(), loader(traced(text()), width))
    assert (result.epochs, result.D_unique) == (1.0, truth)


@pytest.mark.parametrize("text", [prose, chat, as_bytes])
def test_one_pass_in_order_with_no_delimiter(run, text):
    documents = without_eos(text())
    result, truth = aligned(run, documents, cut(traced(documents), 256), eos_id=None)
    assert (result.epochs, result.D_unique) == (1.0, truth)


def test_fragments_at_row_edges_are_placed_by_the_next_row(run, rng):
    rows = reshuffled_packing(traced(prose()), 128, rng)
    result, _ = aligned(run, prose(), rows)
    apart, _ = aligned(run.with_name("apart"), prose(), shuffled(rows, rng))
    assert 0 < 4 * result.unplaced_tokens < apart.unplaced_tokens < 0.02 * apart.D_total
    assert result.epochs < apart.epochs < 1.005


@pytest.mark.parametrize("loader", [padded_truncated, reshuffled_packing])
@pytest.mark.parametrize("closed", [True, False])
def test_examples_shorter_than_a_gram(run, rng, loader, closed):
    documents = [[*tokens, EOS][: 6 + closed] for tokens in {tuple(d[:6]): 0 for d in prose()}]
    rows = loader(traced(documents), 128, rng)
    result, _ = aligned(run, documents, rows, eos_id=EOS if closed else None)
    assert result.certain_tokens >= (1 if loader is padded_truncated else 0.95) * result.D_total


@pytest.mark.parametrize("loader", [*LOADERS, shuffled_rows, fixed_packing])
@pytest.mark.parametrize("text", [chat, turns])
@pytest.mark.parametrize(("width", "epochs"), [(128, 1), (256, 3), (1024, 1)])
def test_a_shared_prompt_is_never_taken_for_certain(run, rng, text, loader, width, epochs):
    drawn = traced(text())[:300]
    result, _ = aligned(run, text(), (loader(drawn, width, rng) for _ in range(epochs)))
    assert result.unexplained_tokens == 0
    assert (result.ambiguous_tokens > 0) == (loader is not padded_truncated or width < 200)


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("text", [prose, code])
def test_documents_that_the_corpus_lacks_are_unexplained(run, rng, text, loader):
    documents = [text()[i] for i in rng.permutation(len(text()))]
    known = documents[: len(documents) * 4 // 5]
    mixed = traced(documents)
    rows = loader([mixed[i] for i in rng.permutation(len(mixed))], 256, rng)
    result, _ = aligned(run, known, rows, drawn_from=documents)
    foreign = np.count_nonzero(rows.origins >= sum(map(len, known)))
    assert 0.8 * foreign <= result.unexplained_tokens <= 1.05 * foreign
    assert result.inserted_tokens == 0
    assert codes(result, "warning") - cuts(loader) == {"unattributed"}


def test_a_foreign_example_counts_once_in_the_upper_bound(run, rng):
    documents = [d for d in prose()[:1000] if len(d) < 256]
    epochs = (padded_truncated(traced(documents), 256, rng) for _ in range(10))
    result, truth = aligned(run, documents[:-10], epochs, drawn_from=documents, batch_size=64)
    assert result.unexplained_tokens == 10 * sum(map(len, documents[-10:]))
    assert result.D_unique_high < 1.025 * truth


def other_tokenizer():
    return [[*(token + 1 for token in d[:-1]), EOS] for d in prose()[:600]], prose()[:600]


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(
    "texts",
    [other_tokenizer, lambda: (dna(0), dna(1)), lambda: (prose()[:900], prose()[900:1500])],
    ids=["tokenizer", "dna", "prose"],
)
def test_a_wrong_corpus_is_called_out(run, rng, texts, loader):
    known, used = texts()
    rows = loader(traced(known + used)[len(known) :], 256, rng)
    with pytest.warns(ExposureWarning, match="do not match the corpus.*another tokenizer"):
        result, _ = aligned(run, known, rows, drawn_from=known + used)
    assert result.D_attributed < 0.03 * result.D_total
    assert (codes(result, "error"), result.epochs) == ({"corpus_mismatch"}, None)


@pytest.mark.filterwarnings("ignore:.*do not match the corpus")
@pytest.mark.parametrize("loader", [*LOADERS, shuffled_rows])
@pytest.mark.parametrize("known", [1, 200])
def test_a_wrong_corpus_with_the_right_prompt(run, rng, loader, known):
    rows = loader(traced(chat())[200:], 256, rng)
    result, _ = aligned(run, chat()[:known], rows, drawn_from=chat())
    assert result.certain_tokens < 0.002 * result.D_total


def test_the_warning_comes_in_the_first_step(run):
    known, used = other_tokenizer()
    with Recorder(run, corpus=known) as rec, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rec.observe(torch.tensor(cut(traced(used), 128).tokens[:4]))
        rec.step()
        assert ["do not match the corpus" in str(w.message) for w in caught] == [True]


@pytest.mark.parametrize("loader", [*LOADERS, shuffled_rows])
@pytest.mark.parametrize("period", [1, 3])
def test_runs_of_one_token_are_ambiguous_and_never_vanish(run, rng, loader, period):
    pattern = np.arange(20, 20 + period)
    documents = [[*np.resize(pattern, size), EOS] for size in rng.permutation(900)[:300] + 50]
    result, _ = aligned(run, documents, loader(traced(documents), 256, rng))
    assert result.ambiguous_tokens > 0.5 * result.D_total
    assert result.certain_tokens + result.ambiguous_tokens == result.D_total


ADDED = {
    "eos": ((), (EOS,)),
    "bos and eos": ((BOS,), (EOS,)),
    "a common token": ((), tuple(tokenized(" the"))),
    "a template": (tuple(tokenized("Answer this in the style of a manual:")), (EOS,)),
}


@pytest.mark.parametrize("loader", [padded_truncated, reshuffled_packing])
@pytest.mark.parametrize("added", ADDED)
def test_tokens_that_the_loader_adds_are_inserted(run, rng, loader, added):
    before, after = (inserted(*tokens) for tokens in ADDED[added])
    documents = without_eos(prose()[:1500])
    rows = loader([np.hstack([before, d, after]) for d in traced(documents)], 512, rng)
    result, truth = aligned(run, documents, rows, eos_id=None, drawn_from=documents)
    true_count = np.count_nonzero(rows.origins == workloads.NO_SOURCE)
    assert result.inserted_tokens == pytest.approx(true_count, rel=0.02)
    assert result.unexplained_tokens < 0.002 * result.D_total
    assert result.D_unique == pytest.approx(truth, rel=0.005)


@pytest.mark.parametrize("eos_id", [EOS, None])
@pytest.mark.parametrize("closed", [True, False])
def test_a_bos_that_the_corpus_holds_is_counted_undeclared(run, rng, eos_id, closed):
    documents = [[BOS, *d[: None if closed else -1]] for d in prose()]
    stored = documents if closed or eos_id is None else [[*d, EOS] for d in documents]
    rows = reshuffled_packing(traced(stored)[:1500], 256, rng)
    result, truth = aligned(run, stored, rows, eos_id=eos_id)
    assert result.inserted_tokens == 0
    assert result.D_unique == pytest.approx(truth, rel=0.002)


def test_a_trailing_eos_makes_no_difference(run, rng):
    rows = reshuffled_packing(traced(prose()), 256, rng)
    bare = Corpus.build(without_eos(prose()), run.with_name("bare"), eos_id=EOS)
    workloads.record(run.with_name("other"), rows, corpus=bare)
    result, other = aligned(run, prose(), rows)[0], audit(run.with_name("other"))
    assert (other.multiplicity, other.certain_tokens) == (
        result.multiplicity,
        result.certain_tokens,
    )
    assert other.manifest["hashes"] == result.manifest["hashes"]


@pytest.mark.parametrize("loader", [padded_truncated, reshuffled_packing])
def test_a_loader_that_drops_the_eos(run, rng, loader):
    rows = loader([d[:, :-1] for d in traced(prose())], 512, rng)
    result, truth = aligned(run, prose(), rows)
    assert result.D_unique == pytest.approx(truth, rel=0.005)
    assert result.D_unique_low > 0.98 * truth


@pytest.mark.parametrize("loader", [padded_truncated, reshuffled_packing])
def test_truncation_that_keeps_the_eos(run, rng, loader):
    long = [d for d in prose() if len(d) > 70]
    examples = [np.hstack([d[:, :63], inserted(EOS)]) for d in traced(long)]
    result, truth = aligned(
        run, long, (loader(examples, 256, rng) for _ in range(3)), drawn_from=long
    )
    assert result.inserted_tokens == pytest.approx(3 * len(long), rel=0.02)
    assert result.D_unique == pytest.approx(truth, rel=0.005)


@pytest.mark.parametrize("loader", [padded_truncated, reshuffled_packing])
@pytest.mark.parametrize("text", [prose, lambda: [d[:900] for d in code()]], ids=["prose", "code"])
def test_fill_in_the_middle(run, rng, text, loader):
    documents = without_eos(text()[:1500])

    def rearranged(d):
        prefix, middle, suffix = np.split(d, np.sort(rng.integers(0, d.shape[1], 2)), 1)
        marks = [inserted(mark) for mark in (PRE, SUF, MID, EOS)]
        return np.hstack([marks[0], prefix, marks[1], suffix, marks[2], middle, marks[3]])

    rows = loader([rearranged(d) for d in traced(documents)], 1024, rng)
    result, truth = aligned(run, documents, rows, eos_id=None, drawn_from=documents)
    assert share(result) > 0.95
    assert result.D_unique > 0.95 * truth


def test_masked_inputs_are_restored_first(run, rng):
    rows = reshuffled_packing(traced(prose()), 256, rng)
    with Recorder(run, corpus=prose()) as rec:
        for ids in torch.tensor(rows.tokens).split(16):
            hidden = torch.tensor(rng.random(ids.shape) < 0.15)
            labels = ids.masked_fill(~hidden, -100)
            rec.observe({"input_ids": ids.masked_fill(hidden, MASK), "labels": labels})
            rec.step()
    assert share(audit(run)) > 0.999


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_index_is_a_shared_mapping_without_read_ahead(run):
    corpus = Corpus.build(prose(), run.with_name("corpus"))
    with open("/proc/self/smaps") as file:
        blocks = file.read().split(str(corpus.path))[1:]
    blocks = [block for block in blocks if not block.startswith("/documents.parquet")]  # read whole
    flags = [block.partition("VmFlags:")[2].partition("\n")[0].split() for block in blocks]
    assert len(flags) > 10
    assert all("rr" in flag and "wr" not in flag for flag in flags)


def test_duplicates_are_one_unit(run):
    documents = prose()[:200] + prose()[:50]
    size = sum(map(len, documents))
    result, truth = aligned(run, documents, cut(traced(documents), size))
    twice = sum(map(len, prose()[:50]))
    assert result.multiplicity == {1: truth - twice, 2: twice}
    assert (result.units, result.coverage) == (200, 1.0)
    assert column(run, "SELECT copies FROM units ORDER BY unit") == [2] * 50 + [1] * 150
