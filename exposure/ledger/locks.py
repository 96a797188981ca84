"""Tells a writer that is alive from one that was killed: the system frees a dead one's lock."""

import os
from contextlib import suppress
from pathlib import Path

from .layout import WriterId

_held: set["WriterLock"] = set()


class WriterLock:
    """`held` is False if another has it (`busy`), or if the file system has no locks."""

    def __init__(self, root: Path, writer: WriterId) -> None:
        self._path = root / f".{writer.stem}.lock"
        self.busy = False
        self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            import fcntl

            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.stat(self._path)  # gone if its last holder has just finished
            _held.add(self)
        except (ImportError, OSError) as error:
            os.close(self._file)
            self.busy = isinstance(error, BlockingIOError | FileNotFoundError)
            if not self.busy:
                self._path.unlink(missing_ok=True)

    @property
    def held(self) -> bool:
        return self in _held

    def release(self) -> None:
        if self.held:
            with suppress(OSError):
                self._path.unlink()
            self._forget()

    def _forget(self) -> None:
        _held.remove(self)
        os.close(self._file)

    def __enter__(self) -> "WriterLock":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _forget_all() -> None:
    """A loader's worker may outlive its parent, and must not keep the parent's lock alive."""
    for lock in list(_held):
        lock._forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
