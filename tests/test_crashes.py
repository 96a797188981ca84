"""Kills, power cuts and full disks."""

import json
import os
import shutil
import textwrap

import pytest
from helpers import REPOSITORY, codes, real_tokens, record, run_python
from test_ledger import BATCHES, train

from exposure import Recorder
from exposure.analysis import audit
from exposure.ledger.journal import HEADER_BYTES, Header


def run_script(script, *arguments):
    paths = [str(REPOSITORY / "benchmarks"), str(REPOSITORY / "tests")]
    prelude = f"import json, os, pathlib, sys\nsys.path += {paths}\n"
    done = run_python("-c", prelude + textwrap.dedent(script), *arguments)
    assert done.returncode == 0, done.stderr
    return done


def test_a_sample_of_kills(tmp_path):
    script = "import durability; print(json.dumps(durability.kills(pathlib.Path(sys.argv[1]), 10)))"
    results = json.loads(run_script(script, tmp_path).stdout)
    assert len(results) == 10
    assert not [r for r in results if r["unreadable"] or r["lost"] or r["twice"] or r["wrong"]]


def test_a_process_that_never_closes_its_recorder_or_saves_a_cursor(tmp_path):
    script = """
        import time, torch, exposure
        from exposure.ledger.reader import find_ledger

        killed = os.fork() == 0
        run = f"{sys.argv[1]}/{killed}"
        rec = exposure.Recorder(run)
        for _ in range(5):
            rec.observe(torch.arange(10))
            rec.step()
        if killed:
            for _ in range(1000):
                if len(find_ledger(run).in_memory["steps"]) < 5:
                    time.sleep(0.1)
            os.kill(os.getpid(), 9)
        os.wait()
    """
    run_script(script, tmp_path)
    for killed in (False, True):
        result = audit(tmp_path / str(killed))
        assert (result.D_total, "unfinished" in codes(result)) == (50, killed)


@pytest.fixture
def crashed(tmp_path):
    """A ledger with an open journal, and that journal's length before each step and at the end."""
    sizes = []
    with Recorder(tmp_path / "run") as rec:
        for batches in ([], *([batch] for batch in BATCHES)):
            train(rec, batches)
            sizes.append(next((tmp_path / "run" / "journal").iterdir()).stat().st_size)
        folder = shutil.copytree(tmp_path / "run", tmp_path / "crashed")
    return folder, next((folder / "journal").iterdir()), sizes


def rewrite(journal, header, size):
    journal.write_bytes(header.encode() + journal.read_bytes()[HEADER_BYTES:size])


def test_a_kill_in_the_middle_of_a_write_leaves_whole_steps_and_no_gap(crashed):
    folder, journal, sizes = crashed
    for steps, extra in ((5, 300), (3, 5), (0, 40)):
        rewrite(journal, Header(sizes[steps], sizes[steps]), sizes[steps] + extra)
        result = audit(folder)
        assert (result.D_total, result.failed) == (real_tokens(BATCHES[:steps]), False)


def test_a_power_cut_is_a_gap_until_a_resume_rolls_the_lost_steps_back(crashed):
    folder, journal, sizes = crashed
    rewrite(journal, Header(synced=sizes[2], written=sizes[6]), sizes[4])
    assert "ledger_gap" in codes(audit(folder), "error")
    result = record(folder, BATCHES[2:], resume_step=2)
    assert (result.multiplicity, result.findings) == ({1: real_tokens(BATCHES)}, [])


@pytest.mark.parametrize("committed", [True, False])
def test_a_crash_while_sealing_counts_nothing_twice(crashed, tmp_path, committed):
    folder = crashed[0]
    shutil.copytree(tmp_path / "run", folder, dirs_exist_ok=True)
    if not committed:
        os.remove(next((folder / "steps").iterdir()))
    result = audit(folder)
    assert (result.multiplicity, result.failed) == ({1: real_tokens(BATCHES)}, False)


def test_a_full_disk_does_not_stop_training(tmp_path):
    """The kernel itself refuses the writes, through a limit on the size of a file."""
    script = """
        import resource, warnings
        from test_crashes import BATCHES, Recorder, train
        from exposure.ledger import writer

        def room(size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        warnings.simplefilter("always")
        for case in ("freed", "full", "overflowed"):
            run = pathlib.Path(sys.argv[1], case)
            writer.RETRY_BYTES = 1 if case == "overflowed" else 1 << 20
            with Recorder(run) as rec:
                train(rec, BATCHES[:1])
                room(next((run / "journal").iterdir()).stat().st_size + 100)
                train(rec, BATCHES[1:4])
                if case != "full":
                    room(resource.RLIM_INFINITY)
                    rec.state_dict()
                train(rec, BATCHES[4:])
            room(resource.RLIM_INFINITY)

        # There is room for each journal, but not for its Parquet.
        writer.SEAL_BYTES = 1
        with Recorder(pathlib.Path(sys.argv[1], "sealing")) as rec:
            room(6000)
            train(rec, BATCHES)
            rec._log.writer._sealer.join()
            room(resource.RLIM_INFINITY)
    """
    assert run_script(script, tmp_path).stderr.count("Training goes on") == 4
    assert audit(tmp_path / "sealing").multiplicity == {1: real_tokens(BATCHES)}
    assert not list(tmp_path.glob("sealing/journal/*")) + list(tmp_path.rglob("*.partial"))
    freed, full, overflowed = (audit(tmp_path / case) for case in ("freed", "full", "overflowed"))
    assert (freed.multiplicity, freed.findings) == ({1: real_tokens(BATCHES)}, [])
    assert (full.steps, codes(full, "error")) == (1, {"ledger_gap"})
    assert (overflowed.steps < 6, codes(overflowed, "error")) == (True, {"ledger_gap"})
    resumed = record(tmp_path / "full", BATCHES[1:], resume_step=1)
    assert (resumed.multiplicity, resumed.findings) == ({1: real_tokens(BATCHES)}, [])
