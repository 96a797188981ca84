"""Finds the rows of a ledger, also while it is being written or after a crash."""

import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..checks import is_url, local_folder, shown
from ..errors import ExposureError
from .bucket import Bucket
from .layout import FIRST_TIMED_ORDINAL, WriterId, list_parts
from .mirror import mirror
from .schema import MANIFEST, TABLES
from .writer_files import WriterFiles, read_writer

# Journals beyond this, which unpack to several times as much, go through temporary Parquet.
MEMORY_BYTES = 16 << 20


@dataclass
class LedgerFiles:
    """One consistent moment of each writer: a part is either sealed or journalled, never both."""

    root: Path | str  # a folder, or a URL without its credentials
    writers: dict[WriterId, WriterFiles] = field(default_factory=dict)
    sealed: dict[str, list[Path]] = field(default_factory=dict)
    in_memory: dict[str, pa.Table] = field(default_factory=dict)  # the manifest and journal rows
    damaged: list[str] = field(default_factory=list)  # unreadable or missing

    @cached_property
    def scratch(self) -> Path:
        """A folder that lasts as long as this object."""
        folder = tempfile.mkdtemp(prefix="exposure-")
        weakref.finalize(self, _remove, folder, os.getpid())
        return Path(folder)

    def lost_since(self, attempt: str | None) -> list[str]:
        """What is damaged, and what lacks rows that the newest live attempt did not roll back."""
        newest = min((w.ordinal for w in self.writers if w.attempt == attempt), default=0)
        late = (files for writer, files in self.writers.items() if writer.ordinal >= newest)
        return self.damaged + [name for files in late for name in files.cut_short]


def find_ledger(path: str | os.PathLike[str], memory: int | None = None) -> LedgerFiles:
    if is_url(path):
        bucket = Bucket(os.fspath(path))
        ledger = LedgerFiles(bucket.url)
        mirror(bucket, folder := ledger.scratch)
    else:
        ledger = LedgerFiles(folder := local_folder(path))
    try:
        _read_writers(ledger, folder, MEMORY_BYTES if memory is None else memory)
    except OSError as error:
        raise ExposureError(
            f"Cannot read {ledger.root}: {error}. Check its permissions, and that TMPDIR has room."
        ) from None
    if not ledger.writers:
        raise ExposureError(_why_no_ledger(shown(path), folder))
    found = ledger.writers.values()
    rows = [files.manifest for files in found if files.manifest]
    if not rows:
        raise ExposureError(
            f"No file in {ledger.root}/manifest can be read. Restore that folder from a copy."
        )
    ledger.in_memory["manifest"] = pa.Table.from_pylist(rows, MANIFEST)
    for name, schema in TABLES.items():
        ledger.sealed[name] = [path for files in found for path in files.sealed[name]]
        batches = [batch for files in found for batch in files.batches.pop(name, ())]
        ledger.in_memory[name] = pa.Table.from_batches(batches, schema).combine_chunks()
    ledger.damaged = [name for files in found for name in files.damaged]
    ledger.damaged += _lost_attempts(rows, {writer.ordinal for writer in ledger.writers})
    return ledger


def _read_writers(ledger: LedgerFiles, folder: Path, memory: int) -> None:
    def place_for(size: int) -> Path | None:
        nonlocal memory
        if size > memory:
            return ledger.scratch / "unsealed"
        memory -= size
        return None

    is_mirror = isinstance(ledger.root, str)
    for writer, parts in list_parts(folder, "journal", "steps", "manifest").items():
        files = read_writer(folder, writer, max(parts), place_for, ledger.root, is_mirror)
        ledger.writers[writer] = files


def _lost_attempts(manifests: list[dict[str, Any]], ordinals: set[int]) -> list[str]:
    """A resume by step number continues the attempt before it, so that one must be here."""
    before = {
        row["ordinal"] - 1
        for row in manifests
        if row["start_step"] and not row["parent_attempt"]
        if 1 < row["ordinal"] < FIRST_TIMED_ORDINAL
    }
    return [f"manifest/{ordinal:04d}-*" for ordinal in sorted(before - ordinals)]


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _why_no_ledger(given: str, root: Path) -> str:
    if not root.exists():
        cause = "it does not exist"
    elif not root.is_dir():
        cause = "it is a file"
    else:
        cause = "it has no manifest"
        inner = [child for child in sorted(root.iterdir()) if list_parts(child, "manifest")]
        if inner:
            return f"{given} is not a ledger, but it holds one. Pass that instead: {inner[0]}"
    return f"{given} is not a ledger: {cause}. Pass the folder that was given to Recorder."
