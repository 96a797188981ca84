"""The files: sealing, damage, and readers that are not ours."""

import os
import random
import shutil
import threading

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import codes, padded_batches, real_tokens, record
from samples import content_hash, splitmix64

from exposure import ExposureError, ExposureWarning, Recorder
from exposure.analysis import audit, sql
from exposure.ledger import parts, reader, writer
from exposure.ledger.reader import find_ledger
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


@pytest.mark.parametrize("memory", [0, 1 << 20])
def test_a_running_job_is_audited_across_sealed_parts_and_the_journal(run, monkeypatch, memory):
    monkeypatch.setattr(writer, "SEAL_BYTES", 4000)
    monkeypatch.setattr(reader, "MEMORY_BYTES", memory)
    with Recorder(run) as rec:
        for done in range(1, 7):
            train(rec, BATCHES[done - 1 : done])
            result = audit(run)
            assert result.multiplicity == {1: real_tokens(BATCHES[:done])}
            assert codes(result) == {"unfinished"}
        assert (
            sql([run, run], "SELECT sum(length) FROM segments")[0][0].as_py() == 2 * result.D_total
        )
    assert len(list((run / "steps").iterdir())) > 1
    assert not list((run / "journal").iterdir())


def test_a_reader_that_races_the_writer_sees_whole_steps_and_no_damage(run, monkeypatch):
    monkeypatch.setattr(writer, "SEAL_BYTES", 8000)

    def work():
        with rec:
            train(rec, BATCHES * 25)

    rec, thread = Recorder(run), threading.Thread(target=work)
    thread.start()
    running = True
    while running:
        running = thread.is_alive()
        found = find_ledger(run)
        tables = [
            found.in_memory["steps"],
            *(pq.ParquetFile(p).read() for p in found.sealed["steps"]),
        ]
        steps = sorted(step for table in tables for step in table["step"].to_pylist())
        assert (found.lost_since(None), steps) == ([], list(range(1, len(steps) + 1)))
    assert len(steps) == 150


def test_steps_reach_the_disk_while_a_seal_is_stuck(run, monkeypatch):
    go_on, plain = threading.Event(), writer.seal
    monkeypatch.setattr(writer, "SEAL_BYTES", 1)
    monkeypatch.setattr(writer, "seal", lambda *arguments: go_on.wait() and plain(*arguments))
    with Recorder(run) as rec:
        train(rec, BATCHES)
        try:
            assert (audit(run).steps, list((run / "steps").iterdir())) == (6, [])
        finally:
            go_on.set()
    assert audit(run).multiplicity == {1: real_tokens(BATCHES)}


def test_a_seal_holds_one_row_group_at_a_time(run, monkeypatch):
    monkeypatch.setattr(parts, "GROUP_ROWS", 8)
    with Recorder(run) as rec:
        train(rec, BATCHES)
    assert pq.read_metadata(next((run / "segments").iterdir())).num_row_groups == 3


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A closed attempt, then one that was killed with a part sealed and a journal open."""
    folder = tmp_path_factory.mktemp("killed")
    with pytest.MonkeyPatch.context() as patch:
        for attempt, start in (("a", 0), ("b", 3)):
            with Recorder(folder / "run", attempt=attempt, resume_step=start) as rec:
                patch.setattr(writer, "SEAL_BYTES", 1)
                rec.log_eval(1.0)
                train(rec, BATCHES[start : start + 1])
                patch.undo()
                train(rec, BATCHES[start + 1 : start + 3])
                rec._log.writer._sealer.join()
                if attempt == "b":
                    shutil.copytree(folder / "run", folder / "killed")
    assert codes(audit(folder / "killed")) == {"unfinished"}
    return folder / "killed"


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 1 << place % 8
    path.write_bytes(data)


DAMAGE = {
    "deleted": os.remove,
    "emptied": lambda path: os.truncate(path, 0),
    "cut": lambda path: os.truncate(path, path.stat().st_size - 1),
    "flipped": lambda path: flip(path, path.stat().st_size // 9),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "name",
    [
        "manifest/0001-a-rank0.parquet",
        "manifest/0002-b-rank0.parquet",
        "steps/0001-a-rank0-part00001.parquet",
        "steps/0002-b-rank0-part00000.parquet",
        "segments/0001-a-rank0-part00001.parquet",
        "journal/0002-b-rank0-part00001.journal",
    ],
)
def test_a_damaged_file_is_a_gap_and_never_a_smaller_run(killed, run, name, damage):
    DAMAGE[damage](shutil.copytree(killed, run) / name)
    result = audit(run)
    assert (result.findings[0]["code"], result.findings[0]["files"]) == ("ledger_gap", [name])
    assert result.failed
    if name.startswith("manifest"):  # its copy stands in
        assert result.multiplicity == {1: real_tokens(BATCHES)}


def test_any_bit_of_any_file_is_watched(killed, run):
    rng = random.Random(0)
    paths = sorted(shutil.copytree(killed, run).glob("*/*"))
    assert {path.parent.name for path in paths} == {*TABLES, "manifest", "journal"}
    for path in paths:
        data = path.read_bytes()
        marked = data.rfind(b"exposure-crc32")
        edges = [0, 9, 26, 30, 38, -1, -7, marked + 2, marked + 17]
        for place in (*edges, *rng.sample(range(len(data)), 4)):
            flip(path, place)
            assert find_ledger(run).damaged == [str(path.relative_to(run))], place
            path.write_bytes(data)


@pytest.mark.parametrize("damage", ["deleted", "cut"])
def test_the_next_launch_does_not_hide_a_damaged_journal(killed, run, damage):
    DAMAGE[damage](next((shutil.copytree(killed, run) / "journal").iterdir()))
    Recorder(run).close()
    assert "ledger_gap" in codes(audit(run), "error")
    with pytest.warns(ExposureWarning, match="too low"):
        sql(run, "FROM steps")


def test_the_only_manifest_is_lost(run):
    record(run, BATCHES)
    shutil.rmtree(run / "manifest")
    result = audit(run)
    assert (result.D_total, codes(result, "error")) == (real_tokens(BATCHES), {"ledger_gap"})


def test_a_whole_attempt_is_lost_before_a_resume_by_number(run):
    for start, batches in ((0, BATCHES[:4]), (1, BATCHES[3:]), (3, BATCHES[:1])):
        record(run, batches, resume_step=start)
    for path in run.glob("*/0002-*"):
        path.unlink()
    assert audit(run).findings[0]["files"] == ["manifest/0002-*"]


def test_a_journal_that_is_deleted_under_a_running_job(run):
    with Recorder(run) as rec:
        train(rec, BATCHES[:2])
        # At one stroke: the recorder would begin a new journal in a half-deleted folder.
        (run / "journal").rename(run.parent / "trash")
        train(rec, BATCHES[2:])
    result = audit(run)
    assert (result.D_total, codes(result, "error")) == (real_tokens(BATCHES[2:]), {"ledger_gap"})


def test_the_next_launch_seals_a_killed_one_for_plain_duckdb(killed, run, monkeypatch):
    record(shutil.copytree(killed, run), BATCHES[:1], resume_step=6)
    monkeypatch.chdir(run)
    with duckdb.connect() as db:
        db.execute((run / "views.sql").read_text())
        [(tokens,)] = db.sql("SELECT sum(tokens) FROM steps").fetchall()
    assert tokens == real_tokens(BATCHES + BATCHES[:1])
    assert (list(run.glob(".*")), list(run.glob("journal/*"))) == ([], [])
    assert codes(audit(run)) == {"resume_replay"}  # the first batch came again


def test_a_launch_leaves_the_journal_of_a_living_one_alone(run):
    with Recorder(run) as rec:
        train(rec, BATCHES[:1])
        Recorder(run).close()
        assert len(list(run.glob("journal/*"))) == 1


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
