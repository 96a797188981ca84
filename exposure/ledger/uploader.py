"""The thread that uploads a ledger, so that a slow or dead store never holds training up."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from ..errors import ExposureError, warn
from .bucket import Bucket
from .layout import FOLDERS, WriterId, list_parts
from .locks import WriterLock
from .sealing import seal_abandoned
from .shipment import Shipment
from .staging import staging_folders
from .store import Store

UPLOAD_SECONDS = 60.0
PAUSE_SECONDS = 2.0  # between rounds, however often a checkpoint asks; doubled by each failure
CLOSE_SECONDS = 30.0
_LAST_TRIES = 3


class Uploader:
    """Takes over the writer's lock, and frees it when it stops."""

    def __init__(self, store: Store, bucket: Bucket, writer: WriterId, lock: WriterLock) -> None:
        self._root, self._bucket, self._writer, self._lock = store.local, bucket, writer, lock
        self._own = Shipment(bucket, store.local, writer)
        self._wanted, self._closing = threading.Event(), threading.Event()
        self._cause, self._done = "", False
        self._deadline = float("inf")
        if store.may_wait:
            self._announce(store)
        self._warned, store.may_wait = not store.may_wait, False
        self._thread = threading.Thread(target=self._work, name="exposure-upload", daemon=True)
        self._thread.start()

    def hurry(self) -> None:
        """A checkpoint was made, and may be resumed on another machine."""
        self._wanted.set()

    def finish(self) -> None:
        self._deadline = time.monotonic() + CLOSE_SECONDS
        self._closing.set()
        self._wanted.set()
        self._thread.join(CLOSE_SECONDS)
        if self._done:
            return
        sizes = []
        for path in (path for folder in FOLDERS for path in (self._root / folder).glob("[0-9]*")):
            with suppress(OSError):
                sizes.append(path.stat().st_size)
        warn(
            f"The upload to {self._bucket.url} is unfinished ({self._cause or 'it is too slow'}). "
            f"{len(sizes)} file(s), {sum(sizes):,} bytes, wait in {self._root}. Audits on "
            "this machine read them, and the next Recorder for that URL here uploads them."
        )

    def _announce(self, store: Store) -> None:
        """Shows at once whether the keys may write, and lets the next launch see this one."""
        try:
            try:
                self._own.announce()
            except OSError as error:
                store.failed_in_set_up(error)
        except ExposureError:
            self._own.withdraw()
            self._lock.release()
            raise

    def _work(self) -> None:
        pause, tries = PAUSE_SECONDS, _LAST_TRIES
        with self._lock:
            while tries and time.monotonic() < self._deadline:
                self._wanted.clear()
                is_last = self._closing.is_set()
                sent = self._round(is_last)
                if is_last and sent:
                    self._done = True
                    return
                if is_last:
                    tries -= 1
                    time.sleep(PAUSE_SECONDS / 2 * bool(tries))
                    continue
                pause = PAUSE_SECONDS if sent else min(2 * pause, UPLOAD_SECONDS)
                self._closing.wait(pause)
                if sent and not self._closing.is_set():
                    self._wanted.wait(UPLOAD_SECONDS - pause)

    def _round(self, is_last: bool) -> bool:
        errors = []
        # Trouble with what others left must not keep this launch's own files back.
        for send in (self._send_abandoned, lambda: self._own.send(is_last)):
            try:
                send()
            except Exception as error:  # The thread must outlive anything.
                errors.append(error)
        self._cause = self._bucket.cause(errors[-1]) if errors else ""
        if errors and not self._warned and not self._closing.is_set():
            warn(
                f"Cannot upload to {self._bucket.url} ({self._cause}). Training goes on, uploads "
                f"are retried, and the ledger waits in {self._root}."
            )
        self._warned = bool(errors)
        return not errors

    def _send_abandoned(self) -> None:
        for root in sorted({self._root.resolve(), *staging_folders(self._bucket)}):
            for writer in list_parts(root, "journal", "steps", "manifest"):
                if writer.attempt != self._writer.attempt:
                    self._adopt(root, writer)

    def _adopt(self, root: Path, writer: WriterId) -> None:
        with WriterLock(root, writer) as lock:
            if lock.held:
                with suppress(OSError):  # on a full disk, its journal goes as it is
                    seal_abandoned(root, writer)
                Shipment(self._bucket, root, writer).send(is_over=True)
