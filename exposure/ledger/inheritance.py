"""What a fork takes from its parent: the live path up to a step, as a ledger of its own."""

import json
import os
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ExposureError, warn
from .journal import Loss
from .layout import INHERITED, WriterId
from .manifests import to_copy, utc_now, write_manifest
from .parts import GROUP_ROWS, write_part
from .reader import LedgerFiles, find_ledger
from .schema import TABLES
from .views import add_attempts
from .writer_files import WriterFiles

# A running parent's newest steps may not have reached its journal or its bucket.
WAIT_SECONDS, POLL_SECONDS = 5.0, 0.5


class _Link(NamedTuple):
    attempt: str
    start_step: int
    last_step: int


class Inheritance:
    def __init__(self, parent: str | os.PathLike[str], step: int, own_attempt: str) -> None:
        self._step, self._own_attempt = step, own_attempt
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            self._ledger = find_ledger(parent, memory=0)
            path, is_running, missing = _live_path(self._ledger, step)
            end = path[-1].last_step if path else 0
            if (step <= end and not missing) or not is_running or time.monotonic() > deadline:
                break
            time.sleep(POLL_SECONDS)
        if step > end:
            raise ExposureError(
                f"parent is step {step:,} of {self._ledger.root}, but that run ends at step "
                f"{end:,}. Pass the step of the checkpoint that this run loads."
            )
        self._is_damaged = bool(self._ledger.lost_since(path[-1].attempt if path else None))
        if missing or self._is_damaged:
            warn(f"{self._ledger.root} has a gap, which its audit names. This fork inherits it.")
        clipped = (link._replace(last_step=min(link.last_step, step)) for link in path)
        self._links = [link for link in clipped if link.start_step <= link.last_step]
        self.tip = self._links[-1].attempt if self._links else None

    def write(self, folder: Path, ledger: Path) -> list[str]:
        """Returns the files in the order written. `ledger` is where they will be read from.

        The newest attempt goes first, so that a copy that stops halfway reads as a gap.
        """
        names: list[str] = []
        for age, link in enumerate(reversed(self._links)):
            older = self._links[: len(self._links) - age - 1]
            for writer, files in self._ledger.writers.items():
                if writer.attempt != link.attempt:
                    continue
                copy = WriterId(INHERITED, self._renamed(link.attempt), writer.rank)
                if files.manifest is None:
                    continue  # its steps then count as missing
                row = files.manifest | {
                    "attempt": copy.attempt,
                    "ordinal": INHERITED - age,
                    "parent_attempt": self._renamed(older[-1].attempt) if older else None,
                    "start_step": link.start_step,
                    "last_step": link.last_step,
                    "counted_from": None,
                    "ended": files.manifest["ended"] or utc_now(),
                    "corpus": self._corpus(files.manifest["corpus"], ledger),
                }
                loss = Loss.DAMAGE if self._is_damaged and not names else Loss.NONE
                rows = _Rows(files, copy.attempt, link.last_step, self._step, loss, to_copy(row))
                write_manifest(folder / copy.manifest, row, parts=1)
                write_part(folder, copy, 0, rows)
                names += [copy.manifest, *copy.part_files(0)]
        return [name for name in names if (folder / name).exists()]

    def _renamed(self, attempt: str) -> str:
        """Ids are kept, so that the parent's cursors hold, unless this launch has the same one."""
        if attempt != self._own_attempt:
            return attempt
        taken = {link.attempt for link in self._links}
        names = (f"{attempt[:85]}.parent{number or ''}" for number in range(len(taken) + 1))
        return next(name for name in names if name not in taken)

    def _corpus(self, described: str | None, ledger: Path) -> str | None:
        summary = json.loads(described or "{}")
        if "relative_path" not in summary:
            return described
        beside = os.path.normpath(os.path.join(self._ledger.root, summary["relative_path"]))
        place = beside if isinstance(self._ledger.root, Path) and os.path.isdir(beside) else None
        if place is not None and not os.path.isdir(summary["path"]):
            summary["path"] = place
        summary["relative_path"] = os.path.relpath(place or summary["path"], ledger)
        return json.dumps(summary)


@dataclass
class _Rows:
    files: WriterFiles
    attempt: str
    last_step: int
    fork_step: int
    loss: Loss
    manifest: dict[str, Any] | None

    def batches(self, tables: Collection[str]) -> Iterator[tuple[str, pa.RecordBatch]]:
        for table in tables:
            for path in self.files.sealed[table]:
                with pq.ParquetFile(path) as file:
                    for batch in file.iter_batches(GROUP_ROWS, use_threads=False):
                        yield table, self._kept(batch, TABLES[table])

    def _kept(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        if "step" in schema.names:
            steps = batch["step"].to_numpy()
            kept = steps <= self.last_step
            if "status" in schema.names:  # as in the parent's audit, whichever step they precede
                unstepped = batch["status"].to_numpy(zero_copy_only=False) == "unstepped"
                kept |= unstepped & (steps <= self.fork_step)
            batch = batch.filter(pa.array(kept))
        columns = {name: batch[name] for name in schema.names}
        columns["attempt"] = pa.repeat(self.attempt, len(batch))
        return pa.RecordBatch.from_arrays(list(columns.values()), schema=schema)


def _live_path(ledger: LedgerFiles, step: int) -> tuple[list[_Link], bool, bool]:
    """Oldest first; whether the newest may be running; whether steps up to `step` are missing."""
    import duckdb

    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        add_attempts(db, ledger, "parent")
        path = db.sql(
            "SELECT attempt, start_step, last_step, closed, counted_from, world_size "
            "FROM ancestry ORDER BY number"
        ).fetchall()
        if unknown := [row[4] for row in path if row[1] is None]:
            raise ExposureError(
                f"Attempt {unknown[0]} of {ledger.root} did not say which step it began from, so "
                f"its step {step:,} is unknown. Leave `parent` out and pass resume_step={step}: "
                "the audit then reports the earlier steps as a gap."
            )
        [(present,)] = db.sql(
            "SELECT count(DISTINCT (step, rank)) FROM raw_steps JOIN ancestry USING (attempt) "
            f"WHERE status <> 'unstepped' AND step <= least(last_step, {step})"
        ).fetchall()
    expected = sum(max(min(last, step) - start, 0) * ranks for _, start, last, *_, ranks in path)
    missing = present < expected or bool(path and path[0][1] and step)
    return [_Link(*row[:3]) for row in path], not path or not path[-1][3], missing
