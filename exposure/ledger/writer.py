"""One rank's files: journalled as they come, sealed into Parquet from time to time."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ExposureError, warn
from .journal import decode_frames, encode_frame
from .layout import WriterId, list_files
from .schema import FORMAT_VERSION, MANIFEST, TABLES, require_readable
from .views import portable_sql

SEAL_SECONDS = 30 * 60
SEAL_BYTES = 64 << 20
RETRY_BYTES = 64 << 20  # held in memory while the disk refuses writes


def utc_now() -> datetime:
    return datetime.now(timezone.utc).replace(tzinfo=None)


class LedgerWriter:
    """Set-up errors raise. Later disk errors warn and are retried on the next call."""

    def __init__(self, root: Path, manifest: Mapping[str, Any]) -> None:
        self.root = root
        self._unwritten: list[bytes] = []
        self._journal_bytes = self._part = 0
        self._sealed_at = time.monotonic()
        self._failing = self._manifest_stale = False
        try:
            self.id = _claim(root, manifest["attempt"], manifest["rank"])
            self.manifest = {
                **manifest,
                "format_version": FORMAT_VERSION,
                "ordinal": self.id.ordinal,
                "started": utc_now(),
            }
            if self.manifest["start_step"] is None:
                self.manifest["start_step"] = 0
                self.manifest["counted_from"] = self.id.attempt if self.id.ordinal > 1 else None
            for folder in ("manifest", "journal", *TABLES):
                (root / folder).mkdir(parents=True, exist_ok=True)
            self._write_manifest()
            if self.id.rank == 0 and not (root / "views.sql").exists():
                (root / "views.sql").write_text(portable_sql(), encoding="utf-8")
        except OSError as error:
            raise ExposureError(
                f"Cannot write a ledger in {root}: {error}. Choose a writable folder."
            ) from error

    def amend_manifest(self, **columns: Any) -> None:
        self.manifest.update(columns)
        self._manifest_stale = True
        self.commit({})

    def commit(self, batches: Mapping[str, pa.RecordBatch], *, durable: bool = False) -> None:
        if batches and sum(map(len, self._unwritten)) < RETRY_BYTES:
            self._unwritten.append(encode_frame(batches))
        with self._outliving_disk_errors():
            if self._manifest_stale:
                self._write_manifest()
            self._append(durable)
            overdue = time.monotonic() - self._sealed_at > SEAL_SECONDS
            if self._journal_bytes > SEAL_BYTES or (overdue and self._journal_bytes):
                self._seal()

    def close(self, last_step: int) -> None:
        # The manifest goes first: with `last_step` on disk, lost steps show as a gap.
        self.amend_manifest(ended=utc_now(), last_step=last_step)
        with self._outliving_disk_errors():
            self._append(durable=True)
            if self._journal_bytes or not self._part:
                self._seal()

    def _write_manifest(self) -> None:
        _write_parquet(pa.Table.from_pylist([self.manifest], MANIFEST), self.id.manifest(self.root))
        self._manifest_stale = False

    def _append(self, durable: bool) -> None:
        if not self._unwritten and not (durable and self._journal_bytes):
            return
        with open(self.id.journal(self.root, self._part), "ab") as journal:
            journal.truncate(self._journal_bytes)  # drops what a failed write left
            journal.writelines(self._unwritten)
            journal.flush()
            if durable:
                os.fsync(journal.fileno())
        self._journal_bytes += sum(map(len, self._unwritten))
        self._unwritten.clear()

    def _seal(self) -> None:
        journal = self.id.journal(self.root, self._part)
        tables, _ = decode_frames(journal.read_bytes() if self._journal_bytes else b"")
        # The first part has every table, so that `spans/*.parquet` always matches a file.
        kept = {name: rows for name, rows in tables.items() if len(rows) or not self._part}
        kept.pop("steps", None)
        for name, rows in kept.items():
            _write_parquet(rows, self.id.sealed(self.root, name, self._part))
        # `steps` is written last and names the others: it commits the part.
        steps = tables["steps"].replace_schema_metadata({"tables": json.dumps(list(kept))})
        _write_parquet(steps, self.id.sealed(self.root, "steps", self._part))
        self._part += 1
        self._journal_bytes = 0
        self._sealed_at = time.monotonic()
        journal.unlink(missing_ok=True)

    @contextmanager
    def _outliving_disk_errors(self) -> Iterator[None]:
        try:
            yield
            self._failing = False
        except OSError as error:
            if not self._failing:
                warn(
                    f"Cannot write to {self.root}: {error}. Training goes on and writes are "
                    "retried; the audit will report any steps that are lost."
                )
            self._failing = True


def _claim(root: Path, attempt: str, rank: int) -> WriterId:
    """Join the other ranks of this attempt, or come after every earlier attempt."""
    manifests = {writer: path for (writer, _), path in list_files(root / "manifest").items()}
    if manifests:
        _require_known_format(root, manifests[max(manifests, key=lambda w: w.ordinal)])
    peers = [writer for writer in manifests if writer.attempt == attempt]
    if any(peer.rank == rank for peer in peers):
        raise ExposureError(
            f"{root} already holds rank {rank} of attempt {attempt!r}. "
            "Give each launch its own attempt id, or leave `attempt` out."
        )
    latest = max((writer.ordinal for writer in manifests), default=0)
    return WriterId(peers[0].ordinal if peers else latest + 1, attempt, rank)


def _require_known_format(root: Path, manifest: Path) -> None:
    try:
        version = pq.ParquetFile(manifest).read(["format_version"])[0][0].as_py()
    except (pa.ArrowException, IndexError):
        return  # A damaged file must not block a resume. The audit reports it.
    require_readable(version, root)


def _write_parquet(table: pa.Table, path: Path) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb") as file:
            coded = [name for name in table.column_names if name != "hash"]  # too many to list
            pq.write_table(table, file, compression="zstd", use_dictionary=coded)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
