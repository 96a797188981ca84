"""DDP, FSDP2, and meshes with tensor or context parallelism, on four real processes."""

import pytest
from helpers import REPOSITORY, column, run_python
from parallel_worker import DOCUMENTS, Wide

from exposure.analysis import audit

TOKENS = sum(map(len, DOCUMENTS))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parallel")
    done = run_python(REPOSITORY / "tests" / "parallel_worker.py", folder)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("exposure:") == done.stderr.count("Under context parallelism") == 2
    return folder


@pytest.mark.parametrize(
    ("name", "ranks"),
    {
        **dict.fromkeys(["ddp", "fsdp2", "hsdp"], 4),
        **dict.fromkeys(
            ["fsdp2_tp", "tp_first", "submesh", "by_hand", "cp", "cp_by_hand", "fsdp2_cp"], 2
        ),
        "tp": 1,
    }.items(),
)
def test_each_batch_counts_once(folder, name, ranks):
    result = audit(folder / name)
    assert (result.multiplicity, result.findings) == ({1: TOKENS}, [])
    assert (result.steps, result.loss_tokens) == (12 // ranks, TOKENS - len(DOCUMENTS))
    assert column(folder / name, "SELECT rank FROM manifest ORDER BY rank") == list(range(ranks))
    assert result.manifest["model"]["n_params"] == sum(p.numel() for p in Wide().parameters())


def test_equal_batches_on_data_parallel_ranks_are_not_taken_for_shared_ones(folder):
    assert audit(folder / "unsharded").multiplicity == {4: TOKENS}


def test_the_recorder_is_stateful_for_distributed_checkpoints(folder):
    result = audit(folder / "resumed")
    assert (result.multiplicity, result.steps, result.findings) == ({1: TOKENS}, 12, [])
    lost = column(folder / "resumed", "SELECT step FROM all_steps WHERE status = 'rolled_back'")
    assert sorted(lost) == [6, 6, 7, 7]


def test_what_cannot_be_counted_is_refused(folder):
    unwrapped, unnamed = (folder / "refusals").read_text().splitlines()
    assert "Wrap the loader" in unwrapped
    assert "('rows', 'columns')" in unnamed
