"""Finds the rows of a ledger, also while it is being written or after a crash."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..checks import local_folder
from ..errors import ExposureError
from .journal import decode_frames
from .layout import WriterId, list_files
from .schema import MANIFEST, TABLES, require_readable


@dataclass
class LedgerFiles:
    """One consistent moment of a ledger: each part is either sealed or journalled."""

    root: Path
    sealed: dict[str, list[Path]] = field(default_factory=lambda: {name: [] for name in TABLES})
    in_memory: dict[str, pa.Table] = field(default_factory=dict)  # the manifest and journal rows
    damaged: list[Path] = field(default_factory=list)  # unreadable or missing


def find_ledger(path: str | os.PathLike[str]) -> LedgerFiles:
    ledger = LedgerFiles(local_folder(path))
    if not list_files(ledger.root / "manifest"):
        raise ExposureError(_why_no_ledger(path, ledger.root))
    # Journals come first: one that vanishes meanwhile has been sealed, and is found below.
    journalled = _read_journals(ledger)
    committed = list_files(ledger.root / "steps")
    for (writer, part), steps in committed.items():
        if (writer, part) not in journalled:
            _add_part(ledger, writer, part, steps)
    _read_manifests(ledger, {writer for writer, _ in (*committed, *journalled)})
    return ledger


def _read_journals(ledger: LedgerFiles) -> set[tuple[WriterId, int]]:
    rows = {name: [schema.empty_table()] for name, schema in TABLES.items()}
    journalled = set()
    for part, path in list_files(ledger.root / "journal").items():
        try:
            tables, damaged = decode_frames(path.read_bytes())
        except FileNotFoundError:
            continue
        journalled.add(part)
        if damaged:
            ledger.damaged.append(path)
        for name, table in tables.items():
            rows[name].append(table)
    for name, pieces in rows.items():
        ledger.in_memory[name] = pa.concat_tables(pieces).combine_chunks()
    return journalled


def _add_part(ledger: LedgerFiles, writer: WriterId, part: int, steps: Path) -> None:
    footer = _footer(ledger, steps)
    if footer is None:
        return
    ledger.sealed["steps"].append(steps)
    for name in json.loads(footer.metadata[b"tables"]):
        path = writer.sealed(ledger.root, name, part)
        # Empty files are left out: format 1 has one for `passages`, with other columns.
        if name in TABLES and (found := _footer(ledger, path)) is not None and found.num_rows:
            ledger.sealed[name].append(path)


def _footer(ledger: LedgerFiles, path: Path) -> pq.FileMetaData | None:
    try:
        return pq.read_metadata(path)
    except (OSError, pa.ArrowException):
        ledger.damaged.append(path)
        return None


def _read_manifests(ledger: LedgerFiles, writers: set[WriterId]) -> None:
    paths = {writer.manifest(ledger.root) for writer in writers}
    rows = []
    for path in sorted(paths | set(list_files(ledger.root / "manifest").values())):
        try:
            rows += pq.ParquetFile(path).read(use_threads=False).to_pylist()
        except (OSError, pa.ArrowException):
            ledger.damaged.append(path)
    if not rows:
        raise ExposureError(
            f"No file in {ledger.root / 'manifest'} can be read. Restore that folder from a copy."
        )
    require_readable(max(row["format_version"] for row in rows), ledger.root)
    ledger.in_memory["manifest"] = pa.Table.from_pylist(rows, MANIFEST)


def _why_no_ledger(given: object, root: Path) -> str:
    if not root.exists():
        cause = "it does not exist"
    elif not root.is_dir():
        cause = "it is a file"
    else:
        cause = "it has no manifest"
        inner = [child for child in sorted(root.iterdir()) if list_files(child / "manifest")]
        if inner:
            return f"{given} is not a ledger, but it holds one. Pass that instead: {inner[0]}"
    return f"{given} is not a ledger: {cause}. Pass the folder that was given to Recorder."
