"""Each kind of loader fault, planted by hand so that its size is known."""

import numpy as np
import pytest
import torch
from healthy import EOS, WIDTH, Trial, natural_documents
from helpers import codes, documents
from torch.utils.data import DataLoader

from exposure import Corpus, Recorder
from exposure.analysis import audit
from exposure.analysis.findings import loading

SIZE, BATCH = 96, 4
DISTINCT = [np.array(document) for document in documents(SIZE, 30, 60)]
both_ways = pytest.mark.parametrize("with_corpus", [False, True])


def trial(folder, with_corpus, texts=DISTINCT, seed=0):
    made = Trial(folder, texts, seed, with_corpus)
    made.batch_size = BATCH
    return made


def alarms(result):
    return {item["code"]: item for item in result.findings if item["severity"] != "info"}


def tokens(numbers, texts=DISTINCT):
    return sum(len(texts[number]) for number in numbers)


def on_ranks(run, orders):
    for rank, passes in enumerate(orders):
        run.record([run.batches(o) for o in passes], rank=rank, world_size=len(orders), attempt="a")
    return audit(run.run)


@both_ways
@pytest.mark.parametrize(("workers", "batch_size"), [(2, 1), (2, 7), (8, 4)])
def test_workers_that_each_read_everything(tmp_path, with_corpus, workers, batch_size):
    run = trial(tmp_path, with_corpus)
    run.batch_size = batch_size
    run.record([[batch for batch in run.epochs(1)[0] for _ in range(workers)]])
    result = audit(run.run)
    [found] = alarms(result).values()
    assert (found["code"], found["first_step"], found["batches_later"]) == ("early_repeat", 2, 1)
    assert found["tokens"] == (workers - 1) * tokens(range(SIZE))
    assert found["wasted_share"] == pytest.approx(1 - 1 / workers)
    assert (result.failed, result.topology, found["sampled"]) == (True, "duplicates", False)


@both_ways
def test_workers_that_each_shuffle_everything(tmp_path, with_corpus):
    run = trial(tmp_path, with_corpus)
    run.record([[batch for pair in zip(*run.epochs(2), strict=True) for batch in pair]])
    [found] = alarms(audit(run.run)).values()
    assert (found["code"], found["tokens"]) == ("early_repeat", tokens(range(SIZE)))
    assert not alarms(audit(run.run, expect="epochs=2"))


@both_ways
def test_a_stream_in_duplicate(tmp_path, with_corpus):
    run = trial(tmp_path, with_corpus)
    stream = run.stream(range(SIZE))
    batches = run.rows(stream[: len(stream) // WIDTH * WIDTH].reshape(-1, WIDTH))
    run.record([[batch for batch in batches for _ in range(2)]])
    [found] = alarms(audit(run.run)).values()
    assert (found["code"], found["share"]) == ("early_repeat", pytest.approx(0.5))


def test_overlapping_windows_are_a_warning(tmp_path):
    run = trial(tmp_path, True)
    windows = np.lib.stride_tricks.sliding_window_view(run.stream(range(SIZE)), WIDTH)[::32]
    run.record([run.rows(run.rng.permutation(windows))])
    [found] = alarms(audit(run.run)).values()
    assert (found["code"], found["severity"]) == ("early_repeat", "warning")
    assert "overlap" in found["likely_cause"]


@both_ways
@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("own_shuffle", [False, True])
def test_ranks_that_each_read_everything(tmp_path, with_corpus, ranks, own_shuffle):
    run = trial(tmp_path, with_corpus)
    seeds = [[(epoch, rank * own_shuffle) for epoch in range(2)] for rank in range(ranks)]
    orders = [[np.random.default_rng(seed).permutation(SIZE) for seed in mine] for mine in seeds]
    [found] = alarms(on_ranks(run, orders)).values()
    assert (found["code"], found["ranks"]) == ("rank_overlap", list(range(ranks)))
    assert found["tokens"] == 2 * (ranks - 1) * tokens(range(SIZE))


@both_ways
def test_two_of_six_ranks_share_a_shard(tmp_path, with_corpus):
    run = trial(tmp_path, with_corpus, DISTINCT[:80])
    shards = run.rng.permutation(80).reshape(5, -1)
    [found] = alarms(on_ranks(run, [[shard] for shard in (*shards, shards[1])])).values()
    assert (found["code"], found["ranks"], found["tokens"]) == (
        "rank_overlap",
        [1, 5],
        tokens(shards[1]),
    )


@both_ways
def test_ranks_that_take_their_share_of_different_shuffles(tmp_path, with_corpus):
    texts = [np.array(document) for document in documents(600, 30, 60)]
    run = trial(tmp_path, with_corpus, texts, seed=1)
    orders = [[run.rng.permutation(600)[:300] for _ in range(3)] for _ in range(2)]
    found = alarms(on_ranks(run, orders))["rank_overlap"]
    both = (set(mine) & set(yours) for mine, yours in zip(*orders, strict=True))
    assert found["tokens"] == sum(tokens(numbers, texts) for numbers in both)


@pytest.mark.parametrize(("with_corpus", "severity"), [(False, "warning"), (True, "error")])
def test_one_batch_for_ever(tmp_path, with_corpus, severity):
    run = trial(tmp_path, with_corpus)
    run.record([run.batches(range(BATCH)) * 30])
    found = alarms(audit(run.run))["early_repeat"]
    assert (found["severity"], found["tokens"]) == (severity, 29 * tokens(range(BATCH)))


@both_ways
def test_a_small_source_that_has_come_a_few_times_is_not_blamed_on_workers(tmp_path, with_corpus):
    texts = [np.array(document) for document in documents(400, 30, 60)]
    run = trial(tmp_path, with_corpus, texts)
    is_small = run.rng.random(400) < 0.5
    order = np.where(is_small, (is_small.cumsum() - 1) % 40, 40 + (~is_small).cumsum())
    run.record([run.batches(order)])
    [found] = alarms(audit(run.run)).values()
    assert (found["code"], found["severity"], found["units"]) == ("hot_subset", "warning", 40)


@both_ways
def test_ranks_and_workers_at_once(tmp_path, with_corpus):
    run = trial(tmp_path, with_corpus)
    order = run.rng.permutation(SIZE).reshape(-1, BATCH).repeat(2, axis=0).ravel()
    found = alarms(on_ranks(run, [[order], [order]]))
    assert {code: item["share"] for code, item in found.items()} == {
        "rank_overlap": 0.5,
        "early_repeat": 0.25,
    }


@both_ways
def test_one_shuffle_for_every_pass(tmp_path, with_corpus):
    run = trial(tmp_path, with_corpus, natural_documents(SIZE, 1))
    run.record(run.epochs(1) * 3)
    result = audit(run.run)
    [found] = alarms(result).values()
    assert (found["code"], found["severity"], found["wasted_share"]) == ("same_order", "error", 0)
    assert found["first_step"] == result.repetition["began_step"] == SIZE // BATCH + 1
    assert not alarms(audit(run.run, expect="fixed-order"))


def test_the_corpus_order_every_time_is_a_warning(tmp_path):
    run = trial(tmp_path, True)
    run.record([run.batches(range(SIZE))] * 2)
    assert alarms(audit(run.run))["same_order"]["severity"] == "warning"


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_loader_that_was_not_asked_to_shuffle_is_a_warning(tmp_path, shuffle):
    run, generator = trial(tmp_path, False, seed=1), torch.Generator()
    loader = DataLoader(range(SIZE), BATCH, shuffle, collate_fn=run.padded, generator=generator)
    run.record(generator.manual_seed(0) and loader for _ in range(2))
    assert alarms(audit(run.run))["same_order"]["severity"] == ("error" if shuffle else "warning")


@both_ways
def test_shards_in_a_new_order_are_a_new_order(tmp_path, with_corpus):
    run = trial(tmp_path, with_corpus)
    shards = np.arange(SIZE).reshape(8, -1)
    run.record([run.batches(run.rng.permutation(shards).ravel()) for _ in range(3)])
    assert not alarms(audit(run.run))


@both_ways
@pytest.mark.parametrize("whole_passes", [0, 2])
@pytest.mark.parametrize("back", [2, 9])
def test_a_resume_that_goes_back(tmp_path, with_corpus, whole_passes, back):
    run = trial(tmp_path, with_corpus)
    order, saved = run.rng.permutation(SIZE), whole_passes * SIZE // BATCH + 9
    run.record([*run.epochs(whole_passes), run.batches(order)], saved)
    run.record([run.batches(order)[9 - back :]], resume_step=saved)
    [found] = alarms(audit(run.run)).values()
    assert (found["code"], found["resume_step"]) == ("resume_replay", saved)
    assert (found["first_step"], found["last_step"]) == (saved + 1, saved + back)
    assert found["tokens"] == tokens(order[(9 - back) * BATCH : 9 * BATCH])


@both_ways
@pytest.mark.parametrize("whole_passes", [0, 1])
@pytest.mark.parametrize("saved", [7, 16])
def test_a_resume_into_another_shuffle(tmp_path, with_corpus, whole_passes, saved):
    run = trial(tmp_path, with_corpus, seed=1)
    first, second = run.rng.permutation(SIZE), run.rng.permutation(SIZE)
    step = whole_passes * SIZE // BATCH + saved
    run.record([*run.epochs(whole_passes), run.batches(first)], step + 2)
    run.record([run.batches(second)[saved:]], resume_step=step)
    found = alarms(audit(run.run))
    twice = set(first[: saved * BATCH]) & set(second[saved * BATCH :])
    never = set(first[saved * BATCH :]) & set(second[: saved * BATCH])
    assert found.pop("resume_replay")["tokens"] == tokens(twice)
    if with_corpus and not whole_passes:
        unseen = found.pop("never_seen")
        assert (unseen["documents"], unseen["tokens"]) == (len(never), tokens(never))
    assert not found


@both_ways
def test_random_windows_from_the_same_seed_again(tmp_path, with_corpus):
    run = trial(tmp_path, with_corpus)
    windows = np.lib.stride_tricks.sliding_window_view(run.stream(range(SIZE)), WIDTH)
    batches = run.rows(windows[run.rng.integers(len(windows), size=120)])
    run.record([batches])
    run.record([batches[:20]], resume_step=60)
    [found] = alarms(audit(run.run)).values()
    assert (found["code"], found["first_step"], found["last_step"]) == ("resume_replay", 61, 80)


@pytest.mark.parametrize(
    ("with_corpus", "shuffled", "lost_steps", "wrapped", "more_passes"),
    [
        (True, False, 0, False, 0),  # a leap in the corpus
        (False, True, 5, False, 0),  # partway into the steps that were lost
        (False, True, 0, False, 1),  # the next pass holds more
        (True, True, 0, True, 0),  # the loader ran out
    ],
)
def test_a_resume_that_skips(tmp_path, with_corpus, shuffled, lost_steps, wrapped, more_passes):
    run = trial(tmp_path, with_corpus, seed=int(wrapped))
    order = run.rng.permutation(SIZE) if shuffled else range(SIZE)
    run.record([run.batches(order)], 9 + lost_steps)
    run.record([run.batches(order)[12:], *run.epochs(more_passes)], resume_step=9)
    found = alarms(audit(run.run))
    assert set(found) <= {"resume_skip", "never_seen"}
    assert (found["resume_skip"]["first_step"], found["resume_skip"]["severity"]) == (10, "error")
    assert found["resume_skip"]["tokens"] == pytest.approx(tokens(order[36:48]), rel=0.2)


def test_a_skip_in_a_stream_that_comes_round_again(tmp_path):
    run = trial(tmp_path, True)
    stream = run.stream(range(SIZE))
    batches = run.rows(stream[: len(stream) // WIDTH * WIDTH].reshape(-1, WIDTH))
    run.record([batches[:8]])
    run.record([batches[12:], batches], resume_step=8, expect="fixed-order")
    assert set(alarms(audit(run.run))) == {"resume_skip"}


def test_a_resume_into_the_next_source_is_a_new_phase(tmp_path):
    run = trial(tmp_path, False)
    sources = {"web": DISTINCT[:70], "anneal": DISTINCT[70:]}
    run.options["corpus"] = Corpus.build(sources, tmp_path / "corpus", eos_id=EOS)
    run.record([run.batches(range(40))])
    run.record([run.batches(range(70, SIZE))], resume_step=10)
    assert not alarms(audit(run.run))


def test_a_training_split_of_the_corpus(tmp_path):
    run = trial(tmp_path, True, seed=1)
    split = run.rng.permutation(SIZE)[:80].tolist()
    generator = torch.Generator().manual_seed(0)
    run.record([DataLoader(split, BATCH, True, collate_fn=run.padded, generator=generator)] * 3)
    assert not alarms(audit(run.run, expect="epochs=3"))
    assert set(alarms(audit(run.run, expect="epochs=4"))) == {"intent_violated"}


def test_a_fork_that_starts_its_data_again_is_a_warning(tmp_path):
    run = trial(tmp_path, True)
    [batches] = run.epochs(1)
    run.record([batches], 12)
    parent, run.run = run.run, tmp_path / "fork"
    run.record([batches], 4, parent=(parent, 10))
    [found] = alarms(audit(run.run)).values()
    assert (found["code"], found["severity"]) == ("resume_replay", "warning")


@pytest.mark.parametrize(("shuffled", "wrapped"), [(False, False), (True, True)])
def test_data_that_is_sharded_twice(tmp_path, shuffled, wrapped):
    run = trial(tmp_path, True, seed=int(wrapped))
    order = run.rng.permutation(SIZE) if shuffled else np.arange(SIZE)
    kept = [order[rank::2].reshape(-1, BATCH)[rank::2].ravel() for rank in range(2)]
    result = on_ranks(run, [[mine] for mine in kept])
    [found] = alarms(result).values()
    assert (found["code"], found["severity"], found["documents"]) == ("never_seen", "error", 48)
    [source] = result.sources.values()
    assert found["tokens"] == source["dropped_tokens"] == tokens(range(SIZE)) - result.D_unique


def test_epochs_of_a_part_of_the_corpus(tmp_path):
    run = trial(tmp_path, True)
    run.record([run.batches(run.rng.permutation(60)) for _ in range(3)])
    [found] = alarms(audit(run.run)).values()
    assert (found["code"], found["severity"]) == ("never_seen", "warning")
    assert found["tokens"] == tokens(range(60, SIZE))
    assert alarms(audit(run.run, expect="epochs=3"))["never_seen"]["severity"] == "error"


@pytest.mark.parametrize(("limit", "severity"), [(20, "error"), (45, "warning"), (55, "info")])
@pytest.mark.parametrize("basis", ["input", "loss"])
def test_truncation(tmp_path, limit, severity, basis):
    run = trial(tmp_path, True)
    run.table = run.table[:, :limit]
    run.record(run.epochs(1))
    result = audit(run.run, basis=basis)
    lost = [len(text) - limit for text in DISTINCT if len(text) > limit]
    [found] = (item for item in result.findings if item["code"] == "truncation")
    assert (found["severity"], found["tokens"]) == (severity, sum(n for n in lost if n > 2))
    assert set(alarms(result)) <= {"truncation", "unattributed"}  # 20 tokens are hard to place
    [source] = result.sources.values()
    assert (source["truncated_tokens"], source["dropped_tokens"]) == (sum(lost), 0)


def test_truncation_of_the_middle(tmp_path):
    texts = [np.array(document) for document in documents(30, 200, 300)]
    run = trial(tmp_path, False, [np.hstack([text[:45], text[-45:]]) for text in texts])
    run.options["corpus"] = Corpus.build(texts, tmp_path / "corpus", eos_id=EOS)
    run.record(run.epochs(1))
    assert alarms(audit(run.run))["truncation"]["tokens"] == tokens(range(30), texts) - 30 * 90


@both_ways
def test_the_counts_of_the_datas_own_duplicates(tmp_path, with_corpus):
    run = trial(tmp_path, with_corpus, DISTINCT + DISTINCT[:10] + DISTINCT[:1] * 8)
    run.record(run.epochs(1))
    result = audit(run.run)
    [found] = (item for item in result.findings if item["code"] == "corpus_duplicates")
    assert found["tokens"] == tokens(range(10)) + 8 * len(DISTINCT[0])
    assert (result.topology, alarms(result)) == ("duplicates", {})


def test_declared_spans_overrule_equal_tokens(run):
    with Recorder(run) as rec:
        for unit in range(40):
            rec.observe(np.full((1, 8), 7), spans=[[(unit, 3, 7), (unit, 9, 13)]])
            rec.step()
    assert (audit(run).topology, audit(run).failed) == ("single_pass", False)


def test_a_gap_in_the_ledger_is_not_blamed_on_the_loader(tmp_path):
    run = trial(tmp_path, True, seed=1)
    on_ranks(run, [[range(rank, SIZE, 2)] for rank in range(2)])
    for path in run.run.glob("*/*rank1*"):
        path.unlink()
    assert codes(audit(run.run), "error", "warning") == {"ledger_gap"}


@both_ways
def test_a_sample_of_the_keys_gives_the_same_findings(tmp_path, with_corpus, monkeypatch):
    texts = [np.array(document) for document in documents(4000, 30, 60)]
    run = trial(tmp_path, with_corpus, texts)
    run.batch_size = 50
    doubled = [batch for batch in run.epochs(1)[0] for _ in range(2)]
    run.record([doubled, doubled])
    whole = alarms(audit(run.run))
    monkeypatch.setattr(loading, "MOST_DRAWS", 2000)
    sampled = alarms(audit(run.run))
    assert set(whole) == set(sampled) == {"early_repeat", "same_order"}
    for code, found in sampled.items():
        assert (found["sampled"], whole[code]["sampled"]) == (True, False)
        assert found["tokens"] == pytest.approx(whole[code]["tokens"], rel=0.02)
