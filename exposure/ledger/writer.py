"""One rank's files: journalled as they come, sealed into Parquet from time to time."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from ..errors import ExposureError, warn
from .files import replacing
from .journal import JournalWriter, encode_frame, encode_manifest
from .layout import FOLDERS, VIEWS_FILE, list_parts
from .locks import WriterLock
from .manifests import to_copy, utc_now, write_manifest
from .schema import FORMAT_VERSION
from .sealing import seal, seal_abandoned
from .store import Store
from .uploader import Uploader
from .views import portable_sql

# A seal leaves a file for each table with rows.
SEAL_SECONDS = 2 * 60 * 60
SEAL_BYTES = 2 << 30
SEAL_RETRY_SECONDS = 5 * 60
RETRY_BYTES = 64 << 20  # held in memory while the disk refuses writes


class LedgerWriter:
    """Set-up errors raise. Later disk errors warn and are retried on the next call."""

    def __init__(self, store: Store, manifest: Mapping[str, Any]) -> None:
        self.root = store.local
        self._unwritten: list[bytes] = []
        self._unwritten_bytes = self._sealed = 0
        self._part = -1
        self._parts: int | None = None
        self._failing: set[str] = set()
        self._sealer: threading.Thread | None = None
        self._seal_tried = 0.0
        self._uploader: Uploader | None = None
        try:
            self.id, is_first = store.claim(manifest["attempt"], manifest["rank"])
            self.manifest = {
                **manifest,
                "format_version": FORMAT_VERSION,
                "ordinal": self.id.ordinal,
                "started": utc_now(),
            }
            if self.manifest["start_step"] is None:
                self.manifest["start_step"] = 0
                self.manifest["counted_from"] = None if is_first else self.id.attempt
            self._create_files()
        except OSError as error:
            raise ExposureError(
                f"Cannot write a ledger in {self.root}: {error}. Choose a writable folder."
            ) from error
        if store.bucket is not None:
            self._uploader = Uploader(store, store.bucket, self.id, self._lock)
        elif list_parts(self.root, "journal").keys() - {self.id}:
            self._in_background(self._seal_abandoned)

    def amend_manifest(self, **columns: Any) -> None:
        self.manifest.update(columns)
        self._manifest_stale = True
        self._queue(encode_manifest(to_copy(self.manifest)))
        self.commit({}, durable=True)

    def commit(self, batches: Mapping[str, pa.RecordBatch], *, durable: bool = False) -> None:
        if self._parts is not None:  # closed, but the worker's timer may fire once more
            return
        if batches:
            if self._unwritten_bytes < RETRY_BYTES:
                self._queue(encode_frame(batches))
                self._has_rows = True
            else:
                self._journal.mark_incomplete(for_good=True)
        with self._outliving_disk_errors("journal"):
            self._append(durable)
            overdue = time.monotonic() - self._part_began > SEAL_SECONDS
            if self._has_rows and (overdue or self._journal.size > SEAL_BYTES):
                self._next_part()
        if self._unwritten:
            self._journal.mark_incomplete(for_good=False)
        if durable and self._uploader is not None:
            self._uploader.hurry()
        waiting = time.monotonic() - self._seal_tried < SEAL_RETRY_SECONDS
        if self._sealed < self._part and not ("seal" in self._failing and waiting):
            self._in_background(lambda: self._seal_before(self._part))

    def close(self, last_step: int) -> None:
        if self._parts is not None:
            return
        with self._outliving_disk_errors("journal"):
            self._append(durable=True)
        if self._sealer is not None:
            self._sealer.join()
        self.manifest.update(ended=utc_now(), last_step=last_step)
        self._parts = self._part + 1
        with self._outliving_disk_errors("journal"):
            # The manifest goes first: with `last_step` on disk, lost steps show as a gap.
            self._write_manifest()
            self._seal_before(self._parts)
        if self._unwritten:
            warn(f"The last steps could not be written to {self.root}, and are lost.")
        if self._uploader is None:
            self._lock.release()
        else:
            self._uploader.finish()

    def _create_files(self) -> None:
        for folder in FOLDERS:
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        self._lock = WriterLock(self.root, self.id)
        # The journal comes first, so that a manifest without one shows that it was lost.
        self._next_part()
        self._write_manifest()
        if self.id.rank == 0:
            with replacing(self.root / VIEWS_FILE) as file:
                file.write(portable_sql().encode())

    def _write_manifest(self) -> None:
        write_manifest(self.root / self.id.manifest, self.manifest, self._parts)
        self._manifest_stale = False

    def _queue(self, frame: bytes) -> None:
        self._unwritten.append(frame)
        self._unwritten_bytes += len(frame)

    def _append(self, durable: bool) -> None:
        if not self._journal.is_whole():  # deleted or cut, which the audit reports
            self._next_part()
            self._manifest_stale = self._has_rows = True
        if self._manifest_stale:  # Steps must not be seen without their cursor.
            self._write_manifest()
        self._journal.append(self._unwritten, durable)
        self._unwritten, self._unwritten_bytes = [], 0

    def _next_part(self) -> None:
        if self._part >= 0 and self._journal.is_whole():
            self._journal.append([], durable=True)  # a later cursor will sync only the new one
        first_frame = encode_manifest(to_copy(self.manifest))
        path = self.root / self.id.journal(self._part + 1)
        self._journal: JournalWriter = JournalWriter(path, first_frame)
        self._part += 1
        self._part_began, self._has_rows = time.monotonic(), False

    def _in_background(self, work: Callable[[], None]) -> None:
        """A seal takes seconds, in which new steps must still reach the journal."""
        if self._sealer is None or not self._sealer.is_alive():
            thread = threading.Thread(target=work, name="exposure-seal", daemon=True)
            with suppress(RuntimeError):  # Python is exiting, and `close` will seal
                thread.start()
                self._sealer = thread

    def _seal_before(self, part: int) -> None:
        self._seal_tried = time.monotonic()
        with self._outliving_disk_errors("seal"):
            while self._sealed < part:
                seal(self.root, self.id, self._sealed)
                self._sealed += 1

    def _seal_abandoned(self) -> None:
        for writer in list_parts(self.root, "journal"):
            is_mine = writer.rank % self.manifest["world_size"] == self.id.rank
            if is_mine and writer.attempt != self.id.attempt:
                # Nothing is lost on failure: audits read the journal where it lies.
                with suppress(OSError, ExposureError), WriterLock(self.root, writer) as lock:
                    if lock.held:
                        seal_abandoned(self.root, writer)

    @contextmanager
    def _outliving_disk_errors(self, task: str) -> Iterator[None]:
        try:
            yield
            self._failing.discard(task)
        except OSError as error:
            if not self._failing:
                warn(
                    f"Cannot write to {self.root}: {error}. Training goes on and writes are "
                    "retried; the audit will report any steps that are lost."
                )
            self._failing.add(task)
