"""Reads one writer's parts, and notes every file that should be there and is not."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from .journal import JournalReader, Loss, open_journal
from .layout import WriterId
from .manifests import Manifest, from_copy, read_manifest
from .parts import Part, read_part, write_part
from .schema import TABLES

# Given a journal's size: a folder to unpack it into, or None to keep its rows in memory.
PlaceFor = Callable[[int], Path | None]


@dataclass
class WriterFiles:
    manifest: dict[str, Any] | None = None
    sealed: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    batches: dict[str, list[pa.RecordBatch]] = field(default_factory=lambda: defaultdict(list))
    damaged: list[str] = field(default_factory=list)
    cut_short: list[str] = field(default_factory=list)  # see Loss.UNPROMISED

    def add(self, name: str, part: Part) -> None:
        for table, path in part.files.items():
            self.sealed[table].append(path)
        self.damaged += part.damaged
        if part.loss:
            (self.damaged if part.loss == Loss.DAMAGE else self.cut_short).append(name)
        if part.manifest:
            self.manifest = from_copy(part.manifest)


def read_writer(
    root: Path, writer: WriterId, listed: int, place_for: PlaceFor, ledger: object, is_mirror: bool
) -> WriterFiles:
    """`listed` is the last part that a listing showed. The writer may have gone on since."""
    manifest = read_manifest(root / writer.manifest, ledger)
    while True:
        files = _read_parts(root, writer, listed, manifest, place_for, is_mirror)
        if manifest is not None and manifest.parts is not None:
            break
        before, manifest = manifest, read_manifest(root / writer.manifest, ledger)
        if repr(manifest) == repr(before):  # else it resumed or closed meanwhile; NaN is not NaN
            break
    if manifest is not None:
        files.manifest = manifest.row
    elif files.sealed or files.batches or not _is_starting(root, writer):
        files.damaged.insert(0, writer.manifest)
    return files


def _is_starting(root: Path, writer: WriterId) -> bool:
    return (root / writer.journal(0)).exists() and not (root / writer.manifest).exists()


def _read_parts(
    root: Path,
    writer: WriterId,
    listed: int,
    manifest: Manifest | None,
    place_for: PlaceFor,
    is_mirror: bool,
) -> WriterFiles:
    files = WriterFiles()
    checked = manifest is not None and manifest.checked
    is_open = manifest is not None and checked and manifest.parts is None
    last = max(listed, (manifest.parts or 0) - 1 if manifest else 0)
    for part in count():
        steps, journal = writer.sealed("steps", part), writer.journal(part)
        following = (writer.journal(part + 1), writer.sealed("steps", part + 1))
        # Asked first: only if the next part had begun by now is this one read whole.
        goes_on = part < last or any((root / name).exists() for name in following)
        if not (root / steps).exists() and _add_journal(files, root, writer, part, place_for):
            pass
        elif (root / steps).exists():
            files.add(steps, read_part(root, writer, part, checked))
            # An open writer begins its next journal before it seals one. A bucket keeps the old
            # journal until the new one has arrived.
            goes_on |= is_open and not (is_mirror and (root / journal).exists())
        elif checked or goes_on:
            files.damaged.append(journal if is_open and not goes_on else steps)
        if not goes_on:
            break
    return files


def _add_journal(
    files: WriterFiles, root: Path, writer: WriterId, part: int, place_for: PlaceFor
) -> bool:
    if (file := open_journal(root / writer.journal(part))) is None:
        return False
    with file:
        journal = JournalReader(file)
        if folder := place_for(journal.size):
            write_part(folder, writer, part, journal)
            found = read_part(folder, writer, part, checked=True)
        else:
            for table, batch in journal.batches(TABLES):
                files.batches[table].append(batch)
            found = Part({}, [], journal.loss, journal.manifest)
    files.add(writer.journal(part), found)
    return True
