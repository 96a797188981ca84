"""Resumes, reruns and ranks."""

import textwrap

import pytest
import torch
from helpers import column, run_python

from exposure import ExposureError, Recorder
from exposure.analysis import audit


def train(rec, units):
    """One step of ten tokens for each unit. Returns the cursor after each."""
    cursors = []
    for unit in units:
        rec.observe(torch.arange(10)[None], spans=[[(unit, 0, 10)]])
        rec.step()
        rec.log_eval(unit)
        cursors.append(rec.state_dict())
    return cursors


def launch(run, units, cursor=None, **options):
    with Recorder(run, **options) as rec:
        if cursor:
            rec.load_state_dict(cursor)
        return train(rec, units)


def path(run, **options):
    """The unit of each step in the model. Steps must count from 1 with no hole."""
    steps = column(run, "SELECT [step, unit] FROM spans ORDER BY step", **options)
    assert [step for step, _ in steps] == list(range(1, len(steps) + 1))
    assert column(run, "SELECT [step, loss] FROM evals ORDER BY step", **options) == steps
    return [unit for _, unit in steps]


@pytest.mark.parametrize("held", range(1, 5))
@pytest.mark.parametrize("by_hand", [True, False])
def test_steps_after_the_checkpoint_are_rolled_back(run, held, by_hand):
    cursors = launch(run, range(4))
    launch(
        run, range(held, 6), **{"resume_step": held} if by_hand else {"cursor": cursors[held - 1]}
    )
    result = audit(run)
    assert path(run) == list(range(6))
    assert (result.multiplicity, result.rolled_back_tokens) == ({1: 60}, 10 * (4 - held))
    assert not result.failed


def test_the_live_path_ends_at_the_newest_branch(run):
    trunk = launch(run, [1, 2, 3])
    branch = launch(run, [4, 5], trunk[2])
    launch(run, [6], trunk[0])
    assert path(run) == [1, 6]
    launch(run, [7], branch[0])
    assert path(run) == [1, 2, 3, 4, 7]
    assert audit(run).rolled_back_tokens == 20
    launch(run, [8], resume_step=2)
    assert path(run) == [1, 2, 8]


def test_a_rollback_inside_one_process(run):
    with Recorder(run) as rec:
        cursors = train(rec, [1, 2, 3])
        rec.load_state_dict(cursors[0])
        train(rec, [4])
    assert (path(run), audit(run).rolled_back_tokens) == ([1, 4], 20)


def test_a_rerun_is_never_added_to_the_old_run(run):
    launch(run, [1, 2, 3])
    cursors = launch(run, [4, 5])
    with pytest.raises(ExposureError, match=r"did not say which step.*--resume-step N"):
        audit(run)
    assert path(run, resume_step=0) == [4, 5]
    assert path(run, resume_step=2) == [1, 2, 4, 5]
    launch(run, [6], cursors[0])
    assert path(run, resume_step=2) == [1, 2, 4, 6]
    launch(run, [7], resume_step=0)
    assert path(run) == [7]


def test_each_attempt_without_a_cursor_needs_its_own_start(run):
    for name, units in (("a", [1, 2]), ("b", [3, 4]), ("c", [5])):
        launch(run, units, attempt=name)
    assert path(run, resume_step=0) == [5]
    with pytest.raises(ExposureError, match="--resume-step b=N"):
        audit(run, resume_step=2)
    assert path(run, resume_step={"b": 1, "c": 2}) == [1, 3, 5]
    with pytest.raises(ExposureError, match="Those are: b, c"):
        audit(run, resume_step={"a": 1})


def test_launches_that_trained_nothing_do_not_matter(run):
    launch(run, [])
    launch(run, [1, 2])
    launch(run, [])
    assert path(run) == [1, 2]


def test_resuming_past_what_the_ledger_holds_is_a_gap(tmp_path):
    cursors = launch(tmp_path / "a", [1, 2])
    launch(tmp_path / "b", [3], cursors[1])
    launch(tmp_path / "a", [3], resume_step=5)
    for name, cause, missing in (("a", "missing_steps", 3), ("b", "missing_start", 2)):
        gap = audit(tmp_path / name).findings[0]
        assert (gap["code"], gap["cause"], gap["missing"]) == ("ledger_gap", cause, missing)


def test_ranks_add_up_and_a_missing_one_is_a_gap(run):
    launch(run, [1, 2], rank=1, world_size=2, attempt="a")
    result = audit(run)
    assert (result.findings[0]["ranks"], result.D_unique_high, result.failed) == ([0], 40, True)
    launch(run, [2, 3], rank=0, world_size=2, attempt="a")
    result = audit(run)
    assert (result.steps, result.multiplicity, result.failed) == (2, {1: 20, 2: 10}, False)
    with pytest.raises(ExposureError, match="already holds rank 0"):
        Recorder(run, rank=0, world_size=2, attempt="a")


def test_ranks_find_their_coordinates_and_one_attempt_in_torch_distributed(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        textwrap.dedent("""
            import os, sys, torch, exposure
            from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

            def main(rank, folder):
                os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
                torch.distributed.init_process_group(
                    "gloo", f"file://{folder}/store", rank=rank, world_size=2
                )
                data = TensorDataset(torch.arange(120.0).reshape(40, 3).sin())
                loader = DataLoader(data, 4, sampler=DistributedSampler(data))
                model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 2))
                optimizer = torch.optim.SGD(model.parameters())
                with exposure.Recorder(f"{folder}/run", model=model, optimizer=optimizer) as rec:
                    for (batch,) in rec.wrap(loader):
                        model(batch).sum().backward()
                        optimizer.step()
                        optimizer.zero_grad()
                torch.distributed.barrier()
                torch.distributed.destroy_process_group()

            if __name__ == "__main__":
                torch.multiprocessing.spawn(main, (sys.argv[1],), nprocs=2)
        """)
    )
    done = run_python(script, tmp_path)
    assert done.returncode == 0, done.stderr
    result = audit(tmp_path / "run")
    assert (result.steps, result.multiplicity, result.findings) == (5, {1: 40}, [])
    assert [attempt["world_size"] for attempt in result.manifest["attempts"]] == [2]
    assert result.manifest["model"]["n_params"] == 8
