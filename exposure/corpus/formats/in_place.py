"""What the readers share when a file's tokens can be used where they lie."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...errors import ExposureError
from ...kernels import Array
from ...memory import map_file
from ..collector import Documents

RUN_DOCUMENTS = 1 << 16


def file_bytes(path: Path) -> Array:
    if not path.stat().st_size:
        raise ExposureError(f"{path} is empty. Copy it again, or leave it out.")
    return np.frombuffer(map_file(path), np.uint8)


def cut_short(path: Path, size: int, expected: int, promised_by: object) -> ExposureError:
    cause = "cut short" if size < expected else "not the file described"
    return ExposureError(
        f"{path} has {size:,} bytes where {promised_by} says {expected:,}, so it is {cause}. "
        "Copy it again."
    )


@dataclass
class TokenFile:
    path: Path
    tokens: Array
    offset: int = 0  # in bytes

    def runs(
        self,
        ends: Array,
        start: int = 0,
        *,
        is_stream: bool = False,
        names: pa.Array | None = None,
        listed_by: Path | None = None,
    ) -> Iterator[Documents]:
        """The documents from token `start` on. `ends` count from the file's first token."""
        for first in range(0, len(ends), RUN_DOCUMENTS):
            part = ends[first : first + RUN_DOCUMENTS].astype(np.int64)
            if (np.diff(part, prepend=start) < 0).any():
                raise ExposureError(f"{listed_by} has documents out of order. Copy it again.")
            stop = int(part[-1])
            if stop > len(self.tokens):
                self.require_end(int(ends[-1]), listed_by)
            offset = self.offset + start * self.tokens.itemsize
            named = None if names is None else names[first : first + RUN_DOCUMENTS]
            yield Documents(
                self.tokens[start:stop], part - start, self.path, offset, is_stream, named
            )
            start = stop

    def require_end(self, end: int, listed_by: Path | None) -> None:
        if end != len(self.tokens):
            raise cut_short(self.path, self.tokens.nbytes, end * self.tokens.itemsize, listed_by)
