"""Turns journals into Parquet: a writer's own, and those that a killed launch left."""

import glob
from pathlib import Path

from .journal import JournalReader, open_journal
from .layout import WriterId, list_parts
from .manifests import from_copy, read_manifest, write_manifest
from .parts import write_part


def seal(root: Path, writer: WriterId, part: int) -> None:
    """Safe to repeat after a crash at any point: the journal goes last."""
    journal = root / writer.journal(part)
    if (file := open_journal(journal)) is None:
        return  # The audit reports a part that is neither journalled nor sealed.
    with file:
        write_part(root, writer, part, JournalReader(file))
    journal.unlink(missing_ok=True)


def seal_abandoned(root: Path, writer: WriterId) -> None:
    """The caller holds the writer's lock. Without this, other readers would never see its rows."""
    for partial in root.glob(f"*/.{glob.escape(writer.stem)}[-.]*.partial"):
        partial.unlink(missing_ok=True)
    parts = sorted(list_parts(root, "journal").get(writer, ()))
    if not parts:
        return
    path = root / writer.manifest
    manifest = read_manifest(path, root)
    if manifest is not None and manifest.parts is None:
        if manifest.checked:
            # One that is sealed is never the last of a writer that did not close.
            sealed = list_parts(root, "steps").get(writer, {-1})
            write_manifest(path, manifest.row, max(parts[-1] + 1, max(sealed) + 2))
    elif parts == [0] and not path.exists():
        with open(root / writer.journal(0), "rb") as file:
            journal = JournalReader(file)
            list(journal.batches(()))
        if journal.manifest and not journal.has_rows:  # killed during set-up
            write_manifest(path, from_copy(journal.manifest), 1)
    for part in parts:
        seal(root, writer, part)
