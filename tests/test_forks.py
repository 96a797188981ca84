"""Runs that begin at a step of another. The oracle is the parent's own audit of that step."""

import dataclasses
import shutil
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
import torch
from helpers import REPOSITORY, codes, collate, column, documents, record
from test_attempts import launch, path, train

from exposure import Corpus, ExposureError, ExposureWarning, Recorder
from exposure.analysis import audit, sql
from exposure.analysis.audits.database import RunDatabase, Scope, connection
from exposure.ledger import inheritance
from exposure.ledger.schema import TABLES


@pytest.fixture
def parent(tmp_path, monkeypatch):
    monkeypatch.setattr(inheritance, "WAIT_SECONDS", 0)
    return tmp_path / "parent"


def contents(run, until_step):
    with connection() as db:
        ledger = RunDatabase(db, run, Scope(until_step))
        query = "FROM {} WHERE attempt IN (SELECT attempt FROM steps) ORDER BY ALL"
        return {table: ledger.rows(query.format(table)) for table in TABLES}


def test_a_fork_equals_its_parent_in_every_table_after_everything_has_moved(tmp_path):
    texts, old = documents(24, 70, 90), tmp_path / "old"
    corpus = Corpus.build(texts, old / "corpus", eos_id=1)
    options = {"corpus": corpus, "heldout": texts[:6]}
    batches = [collate(texts[first : first + 2]) for first in range(0, 24, 2)]
    for start, stop in ((0, 4), (2, 8)):
        with Recorder(old / "a", resume_step=start, **options) as rec:
            for batch in rec.wrap(batches[start:stop]):
                rec.observe(batch)
                rec.step()
                rec.log_eval(2.0)
    before, tables = audit(old / "a", until_step=5), contents(old / "a", 5)
    assert all(tables.values())
    record(old / "deeper" / "b", batches[:3], parent=(old / "a", 5), **options)
    shutil.rmtree(old / "a")
    fork = old.rename(tmp_path / "new") / "deeper" / "b"

    assert contents(fork, 5) == tables
    own = {"run": "", "manifest": {}, "rolled_back_tokens": 0}
    assert dataclasses.replace(audit(fork, until_step=5), **own) == dataclasses.replace(
        before, **own
    )
    result, again = audit(fork), sum(map(len, texts[:6]))
    assert result.multiplicity == {1: before.D_total - again, 2: again}
    assert (result.steps, result.rolled_back_tokens) == (8, 0)
    assert "ledger_gap" not in codes(result)
    assert result.manifest["forked_from"] == {"path": str(old / "a"), "step": 5}

    # A fork of the moved fork has only the relative path to find the corpus by.
    Recorder(tmp_path / "c", parent=(fork, 2)).close()
    assert column(tmp_path / "c", "SELECT copies FROM units") == [1] * 4


@pytest.mark.parametrize("step", range(6))
def test_a_fork_at_every_step_of_a_parent_that_branched(parent, run, step):
    trunk = launch(parent, [1, 2, 3, 90])
    launch(parent, [91], trunk[0])
    launch(parent, [], trunk[2])
    launch(parent, [4, 92], resume_step=3)
    launch(parent, [5], resume_step=4)
    launch(run, [10], parent=(parent, step))
    assert path(run) == [*range(1, step + 1), 10]
    result = audit(run)
    assert (result.rolled_back_tokens, result.failed) == (0, False)


def test_a_running_parent_and_a_fork_of_its_fork(parent, run, tmp_path, monkeypatch):
    with Recorder(parent) as rec:
        train(rec, [1, 2, 3])
        launch(tmp_path / "middle", [4, 5], parent=(parent, 2))
        train(rec, [6])
    launch(run, [7], parent=(tmp_path / "middle", 3))
    assert (path(parent), path(run)) == ([1, 2, 3, 6], [1, 2, 4, 7])
    monkeypatch.chdir(run)
    with duckdb.connect() as db:
        db.execute((run / "views.sql").read_text())
        assert db.sql("SELECT list(unit ORDER BY step) FROM spans").fetchall() == [([1, 2, 4, 7],)]


def test_a_fork_waits_for_steps_that_its_parent_has_not_written_yet(tmp_path, run, monkeypatch):
    monkeypatch.setattr(inheritance, "WAIT_SECONDS", 60)
    with Recorder(tmp_path / "parent") as rec:
        rec.observe(torch.arange(10))
        rec.step()
        assert record(run, [], parent=(tmp_path / "parent", 1)).D_total == 10


def test_ranks_start_at_once_from_a_parent_with_other_ranks(parent, run):
    for rank in range(2):
        launch(parent, [rank, 10 + rank, 90], rank=rank, world_size=2, attempt="job")

    def start(rank):
        launch(run, [20 + rank], parent=(parent, 2), rank=rank, world_size=3, attempt="job")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(start, (2, 1, 0)))
    units = column(run, "SELECT list(unit ORDER BY rank) FROM spans GROUP BY step ORDER BY step")
    assert (units, audit(run).failed) == ([[0, 1], [10, 11], [20, 21, 22]], False)


def test_the_forked_script_is_launched_again(parent, run):
    theirs, fork = launch(parent, [1, 2, 3]), {"parent": (parent, 2)}
    with Recorder(run, **fork) as rec:
        at_start = rec.state_dict()
    cursors = launch(run, [4, 5], **fork)
    shutil.rmtree(parent)
    for units, cursor, expected in (
        ([6], cursors[0], [1, 2, 4, 6]),
        ([7], theirs[1], [1, 2, 7]),
        ([8], at_start, [1, 2, 8]),
        ([], None, [1, 2, 8]),
    ):
        launch(run, units, cursor, **fork)
        assert path(run) == expected
    launch(run, [9], **fork)
    with pytest.raises(ExposureError, match="did not say which step"):
        audit(run)
    assert (path(run, resume_step=2), path(run, resume_step=3)) == ([1, 2, 9], [1, 2, 8, 9])
    launch(run, [10], resume_step=2, **fork)
    assert path(run, resume_step=3) == [1, 2, 10]


def test_a_cursor_from_a_branch_that_was_not_inherited_is_a_gap(parent, run):
    abandoned = launch(parent, [1, 90])
    launch(parent, [2], abandoned[0])
    launch(run, [3], abandoned[1], parent=(parent, 2))
    assert "ledger_gap" in codes(audit(run), "error")


def test_a_copy_that_was_cut_off_is_a_gap_and_is_made_again(parent, run, monkeypatch):
    launch(parent, [3], launch(parent, [1, 2])[1])
    plain, calls = inheritance.write_manifest, []

    def fail_second(*arguments, **options):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError("No space left on device")
        plain(*arguments, **options)

    monkeypatch.setattr(inheritance, "write_manifest", fail_second)
    with pytest.raises(ExposureError, match="No space left"):
        Recorder(run, parent=(parent, 3))
    assert "ledger_gap" in codes(audit(run), "error")
    launch(run, [4], parent=(parent, 3))
    assert path(run) == [1, 2, 3, 4]


@pytest.mark.parametrize("lost", ["*/*rank1*", "spans/*rank0*"])
def test_a_gap_in_the_parent_is_inherited(parent, run, lost):
    for rank in range(2):
        launch(parent, [1, 2], rank=rank, world_size=2, attempt="a")
    for file in parent.glob(lost):
        file.unlink()
    with pytest.warns(ExposureWarning, match="This fork inherits it"):
        launch(run, [3], parent=(parent, 1))
    assert "ledger_gap" in codes(audit(run), "error")


def test_a_parent_of_format_1(tmp_path, run):
    shutil.unpack_archive(REPOSITORY / "tests" / "samples" / "format1.zip", tmp_path)
    result = record(run, [], parent=(tmp_path / "run", 2))
    expected = audit(tmp_path / "run", until_step=2)
    assert (result.multiplicity, result.passages) == (expected.multiplicity, expected.passages)
    assert len(sql(run, "FROM units WHERE name IS NULL")) == 0


def test_mistakes_are_refused_and_change_nothing(parent, run, tmp_path):
    other, unknown = tmp_path / "other", tmp_path / "unknown"
    for folder in (parent, other, unknown, unknown):
        launch(folder, [1, 2])
    launch(run, [3], parent=(parent, 1))
    files = sorted(tmp_path.rglob("*"))
    for folder, given, message in (
        (tmp_path / "new", (parent, 3), "step 3 of .* ends at step 2"),
        (tmp_path / "new", (tmp_path / "none", 1), "does not exist"),
        (tmp_path / "new", (unknown, 1), "did not say which step"),
        (tmp_path / "new", (parent, -1), "whole number"),
        (tmp_path / "new", str(parent), "Pass a pair"),
        (parent, (parent, 1), "its own parent"),
        (other, (parent, 1), "not a fork"),
        (run, (parent, 2), "was forked from step 1"),
        (run, (other, 1), "was forked from step 1"),
    ):
        with pytest.raises(ExposureError, match=message):
            Recorder(folder, parent=given)
    assert sorted(tmp_path.rglob("*")) == files
    launch(run, [4], parent=(parent.rename(tmp_path / "moved"), 1), resume_step=2)
    assert path(run) == [1, 3, 4]
