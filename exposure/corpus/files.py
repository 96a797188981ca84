"""Tells whether a file that an index depends on is still the one it was built from."""

import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ExposureError
from ..hashing import content_hash
from ..memory import map_file

_SAMPLES, _SAMPLE_BYTES = 16, 4096
_BLOCK_WORDS = 1 << 22


def require_utf8(path: str | Path) -> None:
    try:
        str(path).encode()
    except UnicodeError:
        raise ExposureError(f"The name {str(path)!r} is not UTF-8. Rename it.") from None


def stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def describe(path: Path, folder: Path) -> dict[str, Any]:
    """A token file that stays where it is, as index.json records it."""
    modified = path.stat().st_mtime_ns
    places = {"path": str(path), "relative": os.path.relpath(path, folder)}
    return places | glance(path) | {"modified": modified, "crc": checksum(path)}


def glance(path: Path) -> dict[str, int]:
    """What can be checked on every opening, whatever the file's size."""
    size, crc = path.stat().st_size, 0
    with open(path, "rb", buffering=0) as file:
        for sample in range(_SAMPLES + 1):
            file.seek(max(size - _SAMPLE_BYTES, 0) * sample // _SAMPLES)
            crc = zlib.crc32(file.read(_SAMPLE_BYTES), crc)
    return {"bytes": size, "sampled_crc": crc}


def checksum(path: Path) -> int:
    """A CRC of the content hashes of blocks, which are several times faster than a CRC of all."""
    data, crc = np.frombuffer(map_file(path), np.uint8), 0
    words = data[: len(data) // 4 * 4].view(np.int32)
    for first in range(0, len(words), _BLOCK_WORDS):
        block_hash = int(content_hash(words[first : first + _BLOCK_WORDS]))
        crc = zlib.crc32(block_hash.to_bytes(8, "little"), crc)
    return zlib.crc32(data[4 * len(words) :].data, crc)


def locate(known: dict[str, Any], folder: Path) -> Path:
    """The file, beside an index that has moved with it or in its old place."""
    places = [Path(os.path.normpath(folder / known["relative"])), Path(known["path"])]
    present = [path for path in dict.fromkeys(places) if path.is_file()]
    for path in present:
        # A copy has a new date, and only its whole content can show that it is the same.
        if glance(path).items() <= known.items() and (
            path.stat().st_mtime_ns == known["modified"] or checksum(path) == known["crc"]
        ):
            return path
    cause = f"{present[0]} has changed" if present else f"{known['path']} has gone"
    raise ExposureError(
        f"{cause} since {folder} was built, and the index reads its tokens from there. "
        "Restore the file, or index again with --overwrite."
    )
