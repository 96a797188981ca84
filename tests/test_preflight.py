"""Rehearsals of real loaders, against real ranks and against counts made by hand."""

import itertools
import os
import random
import subprocess
import sys
import warnings

import datasets  # noqa: F401  (here once, and not in each rank)
import numpy as np
import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator, skip_first_batches
from accelerate.state import AcceleratorState
from helpers import EOS, REPOSITORY, chunks, codes, collate, column, documents
from preflight_worker import (
    BUILDERS,
    DOCUMENTS,
    Stream,
    batched,
    hugging_face_stream,
    sampled,
    seed_all,
)
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from exposure import ExposureError, ExposureWarning, preflight
from exposure.analysis import audit, sql
from exposure.rehearsal.seeds import Seeds

TOKENS = sum(map(len, DOCUMENTS))
BATCHES = [collate(rows) for rows in chunks(DOCUMENTS, 4)]


@pytest.fixture(autouse=True)
def seeded():
    seed_all(7)


def unseed():
    random.seed()
    np.random.set_bit_generator(np.random.MT19937())
    torch.seed()


def rows(path):
    order = "step, rank, micro_batch, row"
    return sql(path, f"SELECT {order}, hash FROM segments ORDER BY {order}").to_pylist()


def of_rank(path, rank):
    return [row["hash"] for row in rows(path) if row["rank"] == rank]


def alarms(result):
    return codes(result, "warning", "error")


def verdict(path):
    result = audit(path)
    return result.multiplicity, alarms(result)


def tokens(some):
    return sum(map(len, some))


@pytest.fixture(scope="module")
def real_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gloo")
    command = [sys.executable, REPOSITORY / "tests" / "preflight_worker.py", folder]
    shared = os.environ | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    shared |= {"ACCELERATE_USE_CPU": "true", "MASTER_ADDR": "127.0.0.1"}
    ranks = [subprocess.Popen(command, env=shared | {"RANK": r, "LOCAL_RANK": r}) for r in "01"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.mark.parametrize("build", BUILDERS)
def test_the_ledger_is_that_of_real_ranks(build, real_runs, run):
    seed_all(7)
    preflight(build, run, world_size=2, accumulation=4, set_epoch=True, processes=1)
    real = real_runs / build.__name__
    assert len(rows(real)) >= 48
    assert rows(run) == rows(real)
    steps = "SELECT step, rank, micro_batches, tokens, pass_index, notes FROM steps ORDER BY 1, 2"
    assert sql(run, steps) == sql(real, steps)


def test_workers_that_duplicate_rows(tmp_path):
    faulty = preflight(batched(Stream(), num_workers=2), tmp_path / "a", epochs=1)
    cured = preflight(batched(Stream(by_worker=True), num_workers=2), tmp_path / "b", epochs=1)
    assert verdict(faulty) == ({2: TOKENS}, {"early_repeat"})
    assert verdict(cured) == ({1: TOKENS}, set())


def test_ranks_without_shards(tmp_path):
    options = {"world_size": 3, "epochs": 1}
    faulty = preflight(batched(DOCUMENTS), tmp_path / "a", **options)
    cured = preflight(sampled, tmp_path / "b", **options)
    assert verdict(faulty) == ({3: TOKENS}, {"rank_overlap"})
    assert verdict(cured) == ({1: TOKENS}, set())


def test_set_epoch_is_called_only_when_asked_for(tmp_path):
    with pytest.warns(ExposureWarning, match="did not call DistributedSampler.set_epoch") as caught:
        faulty = preflight(sampled, tmp_path / "a", world_size=2)
    cured = preflight(sampled, tmp_path / "b", world_size=2, set_epoch=True, config={"seed": 3})
    assert len(caught) == 1
    assert of_rank(faulty, 1)[:24] == of_rank(faulty, 1)[24:]
    results = audit(faulty), audit(cured)
    assert [result.multiplicity for result in results] == [{2: TOKENS}] * 2
    assert [alarms(result) for result in results] == [{"same_order"}, set()]
    configs = [result.manifest["config"] for result in results]
    assert [config["preflight"]["set_epoch"] for config in configs] == [False, True]
    assert configs[1]["seed"] == 3

    def rebuilt(epoch, rank, world_size):
        return batched(
            DOCUMENTS, sampler=DistributedSampler(DOCUMENTS, world_size, rank, seed=epoch)
        )

    def on_epoch(loader, epoch):
        loader.sampler.set_epoch(epoch)

    assert rows(preflight(rebuilt, tmp_path / "c", world_size=2)) == rows(cured)
    assert rows(preflight(sampled, tmp_path / "d", world_size=2, set_epoch=on_epoch)) == rows(cured)


def test_a_plain_loader_replays_after_a_resume(run):
    result = audit(preflight(batched(DOCUMENTS), run, epochs=1, resume_at=5))
    assert result.multiplicity == {1: tokens(DOCUMENTS[20:]), 2: tokens(DOCUMENTS[:20])}
    assert result.rolled_back_tokens == tokens(DOCUMENTS[20:32])
    attempts = [(a["attempt"], a["parent"], a["start_step"]) for a in result.manifest["attempts"]]
    assert attempts == [("preflight", None, 0), ("resumed", "preflight", 5)]
    assert result.manifest["config"]["preflight"]["resume"] == "restart"
    assert alarms(result) == {"resume_replay"}


def stateful():
    return StatefulDataLoader(
        DOCUMENTS, 4, sampler=DistributedSampler(DOCUMENTS), collate_fn=collate
    )


def seeking(epoch, step, rank):
    order = random.Random(epoch).sample(DOCUMENTS, 48)[rank::2]
    return batched(order[step % 3 * 8 :])


def rest_of_epoch(loader, batches):
    return itertools.islice(loader, batches, None)


@pytest.mark.parametrize(
    ("build", "resume", "way", "checkpoints"),
    [
        (stateful, None, "state", (3, 4)),
        (hugging_face_stream, None, "state", (4,)),
        (sampled, "skip", "skip", (2, 3)),
        (sampled, rest_of_epoch, "function", (4,)),
        (seeking, None, "step", (2, 3)),
    ],
)
def test_a_sound_resume_changes_nothing(build, resume, way, checkpoints, tmp_path):
    options = {"world_size": 2, "accumulation": 2, "set_epoch": True}
    uninterrupted = rows(preflight(build, tmp_path / "whole", **options))
    assert len(uninterrupted) == 96
    for step in checkpoints:  # an epoch has three steps
        path = preflight(build, tmp_path / str(step), resume_at=step, resume=resume, **options)
        assert rows(path) == uninterrupted
        result = audit(path)
        assert result.manifest["config"]["preflight"]["resume"] == way
        assert result.rolled_back_tokens > 0
        assert alarms(result) == set()


def test_examples_keep_their_indices_when_batches_are_skipped(run):
    loader = DataLoader(TensorDataset(torch.zeros(20, 3), torch.zeros(20)), 2)
    result = audit(preflight(loader, run, epochs=1, resume_at=4, resume="skip"))
    assert (result.identity, result.multiplicity, result.findings) == ("example", {1: 20}, [])


class Windows(IterableDataset):
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __iter__(self):
        while True:
            yield DOCUMENTS[self.generator.integers(48)]


def test_what_is_built_outside_begins_afresh_on_each_rank_and_restart(run):
    dataset = Windows()
    preflight(lambda: batched(dataset), run, world_size=2, steps=6, resume_at=3, processes=1)
    assert of_rank(run, 0) == of_rank(run, 1) == of_rank(run, 0)[:12] * 2
    assert dataset.generator.integers(1 << 60) == np.random.default_rng(0).integers(1 << 60)


DRAWS = {
    "random": (random.seed, lambda: random.randrange(48)),
    "numpy": (np.random.seed, lambda: np.random.randint(48)),
    "torch": (torch.manual_seed, lambda: torch.randint(48, ())),
}


@pytest.mark.parametrize("library", DRAWS)
def test_ranks_share_a_generator_only_if_the_script_seeded_it(library, tmp_path):
    seed, draw = DRAWS[library]

    def agree(name, inside=lambda rank: None):
        def build(rank):
            inside(rank)
            return batched([DOCUMENTS[draw()] for _ in range(16)])

        path = preflight(build, tmp_path / name, world_size=2, epochs=1)
        return of_rank(path, 0) == of_rank(path, 1)

    unseed()
    assert not agree("never")
    seed(1)
    assert agree("outside")
    assert not agree("by rank", seed)


@pytest.mark.parametrize("draws", [0, 1, 311, 312, 313, 100_000])
def test_a_seed_of_random_is_found_after_any_number_of_draws(draws):
    for seed in (None, 0, 42, 2**32 - 1, 2**40 + 1):
        unseed()
        random.seed(seed)
        for _ in range(draws):
            random.random()
        assert Seeds.of_caller().seeded == (() if seed is None else ("random",))


def test_the_caller_is_left_as_it_was(tmp_path):
    def state():
        generators = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()
        return repr(generators), dict(os.environ), dist.is_initialized(), torch.get_num_threads()

    def build(rank):
        seed_all(rank)
        os.environ["CHANGED"] = "yes"
        return batched(DOCUMENTS[: 48 // (2 - rank)])

    before = state()
    preflight(build, tmp_path / "a", world_size=2, steps=2)
    with pytest.raises(ExposureError, match="rank 2 with ZeroDivisionError") as caught:
        preflight(build, tmp_path / "b", world_size=3)
    assert "in build" in str(caught.value.__cause__)
    assert state() == before
    assert os.listdir(tmp_path) == ["a"]


def test_the_callers_workers_and_open_files_are_not_touched(tmp_path):
    loader = batched(DOCUMENTS, num_workers=1, persistent_workers=True)
    begun = iter(loader)
    next(begun)
    assert audit(preflight(loader, tmp_path / "a")).multiplicity == {2: TOKENS}
    assert [batch["labels"].tolist() for batch in begun] == [
        b["labels"].tolist() for b in BATCHES[1:]
    ]

    (tmp_path / "rows").write_text("".join(f"{' '.join(map(str, d))}\n" for d in DOCUMENTS))
    with open(tmp_path / "rows") as file:

        def read():
            return (collate([list(map(int, line.split()))]) for line in file)

        assert audit(preflight(read, tmp_path / "b", world_size=2, epochs=1)).D_total == 2 * TOKENS
        assert len(file.readlines()) == 48


def test_an_accelerator_made_by_the_caller_learns_its_rank(run):
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = Accelerator(cpu=True)
    try:
        preflight(lambda: accelerator.prepare(batched(DOCUMENTS, shuffle=True)), run, world_size=4)
        assert accelerator.num_processes == 1
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert verdict(run) == ({2: TOKENS}, set())


def test_the_faults_of_accelerate(tmp_path):
    def shuffled():
        return Accelerator().prepare(batched(DOCUMENTS, shuffle=True))

    def skip(loader, batches):
        return skip_first_batches(loader, batches)

    _, found = verdict(preflight(shuffled, tmp_path / "a", world_size=2, resume_at=9, resume=skip))
    assert "resume_replay" in found
    # Its loaders have a state_dict that works only if they were asked to be stateful.
    result = audit(preflight(shuffled, tmp_path / "b", epochs=1, resume_at=2))
    assert result.manifest["config"]["preflight"]["resume"] == "restart"
    preflight(lambda: Accelerator().prepare(sampled()), tmp_path / "c", world_size=2, epochs=1)
    assert verdict(tmp_path / "c")[1] == {"never_seen"}


def test_more_ranks_than_run_at_once(tmp_path, monkeypatch):
    for module in ("ranks", "collectives"):
        monkeypatch.setattr(f"exposure.rehearsal.{module}.MOST_AT_ONCE", 4)

    def build():
        seed = torch.tensor(dist.get_rank() + 1)
        dist.broadcast(seed, 0)
        dist.barrier()
        order = random.Random(int(seed)).sample(DOCUMENTS, 48)
        return batched(order[int(os.environ["LOCAL_RANK"]) :: 12])

    preflight(build, tmp_path / "a", world_size=12, epochs=1, ranks_per_node=6, processes=2)
    order = random.Random(1).sample(DOCUMENTS, 48)
    assert audit(tmp_path / "a").multiplicity == {2: sum(tokens(order[r::12]) for r in range(6))}
    with pytest.raises(ExposureError, match="needs more than 4 ranks"):
        preflight(lambda: dist.all_reduce(torch.ones(1)), tmp_path / "b", world_size=5)


def test_unequal_ranks_are_cut_where_a_job_would_hang(tmp_path):
    def build(rank):
        return batched(DOCUMENTS[:20] if rank else DOCUMENTS[20:])

    with pytest.warns(ExposureWarning, match="5 to 7 batches in an epoch.*ends at step 5,"):
        result = audit(preflight(build, tmp_path / "a", world_size=2, epochs=1))
    assert (result.steps, result.multiplicity) == (5, {1: tokens(DOCUMENTS[:40])})
    assert result.rolled_back_tokens == tokens(DOCUMENTS[40:])
    assert result.manifest["config"]["preflight"]["uneven_ranks"] == {"last_steps": [7, 5]}
    assert alarms(result) == {"uneven_ranks"}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ExposureWarning)
        assert audit(preflight(build, tmp_path / "b", world_size=2, steps=16)).steps == 16
    assert not [warning for warning in caught if warning.category is ExposureWarning]


def test_a_corpus_is_indexed_once_and_arguments_go_in_either_order(run):
    unseen = documents(16, seed=1)
    corpus = DOCUMENTS + unseen
    assert preflight(run, sampled, world_size=4, epochs=1, corpus=corpus, eos_id=EOS) == run
    result = audit(run)
    assert (result.identity, result.D_unique) == ("source", TOKENS)
    assert result.coverage == pytest.approx(TOKENS / tokens(corpus))
    assert result.manifest["model"]["n_params"] is None


def test_generators_and_iterators(tmp_path, monkeypatch):
    def batches():
        yield from BATCHES

    assert audit(preflight(batches, tmp_path / "a", epochs=3)).multiplicity == {3: TOKENS}
    assert audit(preflight(batches(), tmp_path / "b", steps=99)).multiplicity == {1: TOKENS}
    preflight(itertools.cycle(BATCHES), tmp_path / "c", steps=5, accumulation=3)
    assert column(tmp_path / "c", "SELECT micro_batches FROM steps") == [3] * 5
    monkeypatch.setattr("exposure.rehearsal.progress._SUSPECT_STEPS", 1)
    with pytest.warns(ExposureWarning, match="If it is endless, pass steps="):
        preflight(batches, tmp_path / "d")


def swallowed():
    try:
        dist.scatter(torch.zeros(1), [torch.zeros(1)])
    except Exception:
        return BATCHES


def repeated_for_ever():
    loader = hugging_face_stream()
    return DataLoader(loader.dataset.repeat(None))


class CallsInWorker(IterableDataset):
    def __iter__(self):
        dist.barrier()


SPENT = iter(BATCHES)
FOR_RANK_0 = batched(DOCUMENTS, sampler=DistributedSampler(DOCUMENTS, 2, 0))


@pytest.mark.parametrize(
    ("loader", "options", "message"),
    [
        (iter(BATCHES), {}, "is an iterator"),
        (iter(BATCHES), {"epochs": 1, "world_size": 2}, "is an iterator"),
        (lambda: SPENT, {}, "no batches in epoch 1"),
        (batched(Windows()), {}, "never ends"),
        (lambda: itertools.cycle(BATCHES), {}, "never ends"),
        (repeated_for_ever, {}, "never ends"),
        (FOR_RANK_0, {"world_size": 2}, "DistributedSampler was built for one rank"),
        (lambda config: BATCHES, {}, "missing a required argument: 'config'"),
        (lambda: None, {}, "is a NoneType"),
        (lambda: (FOR_RANK_0, FOR_RANK_0), {}, "tuple that holds a loader"),
        (["text"], {}, "batch"),
        (BATCHES, {"epochs": 0}, "epochs is 0"),
        (BATCHES, {"world_size": 1.5}, "world_size is 1.5"),
        (BATCHES, {"set_epoch": "yes"}, "set_epoch is 'yes'"),
        (BATCHES, {"resume": "skip"}, "without resume_at"),
        (BATCHES, {"resume": "seek", "resume_at": 1}, "resume is 'seek'"),
        (BATCHES, {"resume": "state", "resume_at": 1}, "neither the loader"),
        (BATCHES, {"resume_at": 24}, "ends at step 24"),
        (BATCHES, {"resume_at": 9, "steps": 9}, "ends at step 9"),
        (BATCHES, {"optimizer": None}, "no option optimizer"),
        (BATCHES, {"identity": "rows"}, "identity is 'rows'"),
        (swallowed, {}, "collective scatter"),
        (lambda rank: (rank and dist.barrier()) or BATCHES, {"world_size": 2}, "would hang"),
        (batched(CallsInWorker(), num_workers=1), {}, "worker called a collective"),
        (lambda: os._exit(3), {}, "died with exit code 3"),
    ],
)
def test_what_cannot_be_rehearsed_is_refused_and_leaves_nothing(loader, options, message, tmp_path):
    with pytest.raises(ExposureError, match=message) as caught:
        preflight(loader, tmp_path / "run", **options)
    assert "\n" not in str(caught.value)
    assert not os.listdir(tmp_path)


def test_a_used_folder_is_refused(tmp_path):
    before = rows(preflight(BATCHES, tmp_path, epochs=1))
    for path in (tmp_path, tmp_path / "views.sql"):
        with pytest.raises(ExposureError, match="is in use"):
            preflight(BATCHES[:1], path)
    assert rows(tmp_path) == before


def test_a_real_process_group_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with pytest.raises(ExposureError, match="before init_process_group"):
            preflight(BATCHES, tmp_path)
    finally:
        dist.destroy_process_group()
