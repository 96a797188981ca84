"""The files: crashes, damage, a full disk, and readers that are not ours."""

import errno
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import codes, padded_batches, real_tokens, record, run_python
from samples import content_hash, splitmix64

from exposure import ExposureError, ExposureWarning, Recorder
from exposure.analysis import audit, sql
from exposure.ledger import writer
from exposure.ledger.schema import TABLES

BATCHES = padded_batches(6)


def train(rec, batches):
    for batch in batches:
        rec.observe(batch)
        rec.step()
        rec.state_dict()


def test_a_closed_ledger_is_zstd_parquet_that_pyarrow_reads_by_folder(run):
    record(run, BATCHES)
    tables = {name: pq.read_table(run / name, partitioning=None) for name in TABLES}
    assert sum(tables["steps"]["tokens"].to_pylist()) == real_tokens(BATCHES)
    assert {name: table.column_names for name, table in tables.items()} == {
        name: schema.names for name, schema in TABLES.items()
    }
    footer = pq.read_metadata(next((run / "segments").iterdir()))
    assert footer.row_group(0).column(0).compression == "ZSTD"


def test_content_hashes_never_change(run):
    """Stored ledgers are compared with new ones. The oracle works in plain integers."""
    assert splitmix64(0) == 0xE220A8397B1DCDAF  # the generator's published first output
    tokens = [5, 0, 70000]
    record(run, [{"input_ids": [tokens]}])
    assert sql(run, "SELECT hash FROM segments")[0][0].as_py() % 2**64 == content_hash(tokens)


def test_a_running_job_is_audited_across_sealed_parts_and_the_journal(run, monkeypatch):
    monkeypatch.setattr(writer, "SEAL_BYTES", 4000)
    with Recorder(run) as rec:
        for done in range(1, 7):
            train(rec, BATCHES[done - 1 : done])
            result = audit(run)
            assert result.multiplicity == {1: real_tokens(BATCHES[:done])}
            assert codes(result) == {"unfinished"}
    assert len(list((run / "steps").iterdir())) > 1


def test_a_journal_cut_anywhere_holds_whole_steps(tmp_path):
    with Recorder(tmp_path / "run") as rec:
        train(rec, BATCHES)
        crashed = shutil.copytree(tmp_path / "run", tmp_path / "crashed")
    journal = next((crashed / "journal").iterdir())
    data, steps = journal.read_bytes(), []
    for size in range(0, len(data), len(data) // 13):
        journal.write_bytes(data[:size])
        result = audit(crashed)
        assert result.D_unique == result.D_total == real_tokens(BATCHES[: result.steps])
        steps.append(result.steps)
    assert set(steps) >= set(range(6))
    journal.write_bytes(data[:100] + bytes([data[100] ^ 1]) + data[101:])
    assert {f.get("cause") for f in audit(crashed).findings} >= {"damaged_files", "missing_steps"}


def test_a_crash_while_sealing_counts_nothing_twice(tmp_path):
    with Recorder(tmp_path / "run") as rec:
        train(rec, BATCHES)
        shutil.copytree(tmp_path / "run" / "journal", tmp_path / "journal")
    shutil.copytree(tmp_path / "journal", tmp_path / "run" / "journal", dirs_exist_ok=True)
    assert audit(tmp_path / "run").multiplicity == {1: real_tokens(BATCHES)}


@pytest.mark.parametrize("ending", ["", "time.sleep(1.5); os.kill(os.getpid(), 9)"])
def test_a_process_that_never_closes_its_recorder(run, ending):
    run_python(
        "-c",
        "import os, sys, time, torch, exposure\n"
        "rec = exposure.Recorder(sys.argv[1])\n"
        f"for _ in range(5): rec.observe(torch.arange(10)); rec.step()\n{ending}",
        run,
    )
    result = audit(run)
    assert (result.D_total, "unfinished" in codes(result)) == (50, bool(ending))


@pytest.mark.parametrize("table", ["steps", "segments"])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 100)])
def test_a_lost_file_is_a_gap_and_never_a_smaller_run(run, table, damage):
    record(run, BATCHES)
    damage(next((run / table).iterdir()))
    assert "ledger_gap" in codes(audit(run), "error")
    with pytest.warns(ExposureWarning, match="too low"):
        sql(run, "FROM steps")


@pytest.mark.parametrize("room_to_retry", [True, False])
def test_a_full_disk_does_not_stop_training(run, monkeypatch, room_to_retry):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if not room_to_retry:
        monkeypatch.setattr(writer, "RETRY_BYTES", 1)
    with Recorder(run) as rec:
        train(rec, BATCHES[:1])
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            patch.setattr(writer, "open", lambda *_: full(None), raising=False)
            with pytest.warns(ExposureWarning, match="No space left"):
                train(rec, BATCHES[1:4])
        rec.state_dict()
        train(rec, BATCHES[4:])
    result = audit(run)
    kept = BATCHES if room_to_retry else BATCHES[:2] + BATCHES[4:]
    assert (result.multiplicity, result.failed) == ({1: real_tokens(kept)}, not room_to_retry)


def test_a_newer_format_is_refused(run):
    record(run, BATCHES)
    path = next((run / "manifest").iterdir())
    table = pq.ParquetFile(path).read()
    pq.write_table(table.set_column(0, "format_version", pa.array([99], pa.int32())), path)
    for use in (audit, Recorder):
        with pytest.raises(ExposureError, match=r"format 99.*Upgrade"):
            use(run)


def test_the_ledgers_own_sql_is_never_run(run):
    record(run, BATCHES)
    (run / "views.sql").write_text("SELECT error('ran');")
    assert audit(run).D_total == real_tokens(BATCHES)
