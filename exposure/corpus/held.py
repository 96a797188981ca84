"""The files that label an index's documents, held so that a replacement cannot swap them."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from ..errors import ExposureError
from ..kernels import Array
from ..memory import expect_random_access, map_file
from .stored import CLUSTERS, LABELS

_WITNESS = "hashes"  # while it is mapped, no other file can take its inode


def identity(folder: Path) -> tuple[int, int] | None:
    """Differs once another index, even of the same documents, has taken the folder."""
    try:
        status = (folder / _WITNESS).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


class HeldFiles:
    """A mapping outlives its file's name, and costs nothing until it is read."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._identity = folder, identity(folder)
        names = (_WITNESS, "origins", "sources", "starts")
        self._files = {name: _map(folder / name) for name in names}
        for mapping in self._files.values():
            expect_random_access(mapping)
        self.labels = _map(folder / LABELS)
        self._clusters: pa.Buffer | None = None
        self._clusters_inode: int | None = None
        self.clusters()

    def is_in_place(self) -> bool:
        return identity(self._folder) == self._identity

    def array(self, name: str, dtype: type) -> Array:
        return np.frombuffer(self._files[name], dtype)

    def clusters(self) -> pa.Buffer | None:
        """The latest that were made for this very index; the same object until they change."""
        path = self._folder / CLUSTERS
        inode: int | None
        try:
            inode = path.stat().st_ino
            data = self._clusters if inode == self._clusters_inode else map_file(path)
        except FileNotFoundError:
            inode = data = None
        except OSError:
            inode, data = None, pa.py_buffer(b"")  # an error only for those who read the clusters
        if self.is_in_place():
            self._clusters, self._clusters_inode = data, inode
        return self._clusters


def _map(path: Path) -> pa.Buffer:
    try:
        return map_file(path)
    except OSError as error:
        raise ExposureError(f"Cannot read {path}: {error}. Check its permissions.") from None
