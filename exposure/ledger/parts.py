"""A sealed part: one Parquet file for each table with rows, committed by its `steps` file."""

from collections.abc import Collection, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from .files import footer_notes, is_intact, parquet_writer
from .journal import Loss
from .layout import WriterId
from .schema import TABLES

# With these, the memory that a seal needs does not depend on the size of the journal.
GROUP_ROWS = 1 << 17
_LOOSE_BATCHES = 64


class Rows(Protocol):
    """Can be read more than once. The two attributes need be right only after the first pass."""

    loss: Loss
    manifest: dict[str, Any] | None

    def batches(self, tables: Collection[str]) -> Iterable[tuple[str, pa.RecordBatch]]: ...


class Part(NamedTuple):
    files: dict[str, Path]  # those that are sound and have rows
    damaged: list[str]
    loss: Loss = Loss.NONE
    manifest: dict[str, Any] | None = None


def write_part(root: Path, writer: WriterId, part: int, rows: Rows) -> None:
    others = [name for name in TABLES if name != "steps"]
    # One part of an attempt has every table, so that `spans/*.parquet` always matches a file.
    always = others if writer.rank == part == 0 else []
    written = _write_tables(root, writer, part, rows.batches(others), always, {})
    notes = {"tables": written, "loss": rows.loss, "manifest": rows.manifest}
    _write_tables(root, writer, part, rows.batches(["steps"]), ["steps"], notes)


def read_part(root: Path, writer: WriterId, part: int, checked: bool) -> Part:
    """`checked` says that its files must have checksums."""
    files, damaged = {}, []

    def add(table: str) -> dict[str, Any]:
        name = writer.sealed(table, part)
        try:
            with open(root / name, "rb") as file:
                intact = is_intact(file)
                if intact or (intact is None and not checked):
                    footer = pq.read_metadata(file)
                    # Empty files are left out: format 1 has one for `passages`, with other columns.
                    if footer.num_rows:
                        files[table] = root / name
                    return footer_notes(footer, "tables", "loss", "manifest")
        except (OSError, ValueError, pa.ArrowException):
            pass
        damaged.append(name)
        return {}

    notes = add("steps")
    for table in notes.get("tables", []):
        if table in TABLES:
            add(table)
    return Part(files, damaged, Loss(notes.get("loss", 0)), notes.get("manifest"))


def _write_tables(
    root: Path,
    writer: WriterId,
    part: int,
    batches: Iterable[tuple[str, pa.RecordBatch]],
    always: Iterable[str],
    notes: dict[str, Any],
) -> list[str]:
    groups: dict[str, _RowGroups] = {}
    with ExitStack() as files:

        def table(name: str) -> _RowGroups:
            if name not in groups:
                file = parquet_writer(root / writer.sealed(name, part), TABLES[name], notes)
                groups[name] = _RowGroups(files.enter_context(file))
            return groups[name]

        for name in always:
            table(name)
        for name, batch in batches:
            if len(batch):
                table(name).add(batch)
        for group in groups.values():
            group.flush()
    return list(groups)


class _RowGroups:
    def __init__(self, file: pq.ParquetWriter) -> None:
        self._file = file
        self._joined: list[pa.RecordBatch] = []
        self._loose: list[pa.RecordBatch] = []
        self._rows = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self._loose.append(batch)
        self._rows += len(batch)
        if self._rows >= GROUP_ROWS:
            self.flush()
        elif len(self._loose) >= _LOOSE_BATCHES:  # a batch of one row takes kilobytes
            self._joined += pa.Table.from_batches(self._loose).combine_chunks().to_batches()
            self._loose = []

    def flush(self) -> None:
        if self._rows:
            self._file.write_table(pa.Table.from_batches(self._joined + self._loose))
        self._joined, self._loose, self._rows = [], [], 0
