"""Files that appear whole or not at all, and Parquet files that carry their own checksum.

DuckDB does not verify Parquet's page checksums, and those leave out the footer. So the footer
holds a CRC-32 of the whole file, taken while that field was still blank.
"""

import json
import os
import secrets
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

_MARK, _BLANK = b"exposure-crc32:", b"--------"
_CHUNK = 1 << 20


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    # The dot hides it from Spark and pyarrow, and the suffix from a glob.
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(partial, "w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # some file systems cannot sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def parquet_writer(
    path: Path, schema: pa.Schema, notes: Mapping[str, Any] | None = None
) -> Iterator[pq.ParquetWriter]:
    """`notes` go into the footer, each as JSON."""
    footer = {key: json.dumps(value).encode() for key, value in (notes or {}).items()}
    schema = schema.with_metadata(footer | {"checksum": _MARK + _BLANK})
    coded = [name for name in schema.names if name != "hash"]  # too many to list
    with replacing(path) as file:
        with pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=coded) as writer:
            yield writer
        place = _checksum_place(file)
        assert place is not None
        checksum = _checksum(file, place)
        file.seek(place)
        file.write(checksum)


def footer_notes(footer: pq.FileMetaData, *keys: str) -> dict[str, Any]:
    stored = footer.metadata or {}
    return {key: json.loads(stored[key.encode()]) for key in keys if key.encode() in stored}


def is_intact(file: IO[bytes]) -> bool | None:
    """None if it has no checksum: it is of format 1, or another tool has rewritten it."""
    place = _checksum_place(file)
    if place is None:
        return None
    file.seek(place)
    stored = file.read(len(_BLANK))
    return None if stored == _BLANK else stored == _checksum(file, place)


def _checksum_place(file: IO[bytes]) -> int | None:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 8, 0))
    footer_start = max(size - 8 - int.from_bytes(file.read(4), "little"), 0)
    file.seek(footer_start)
    found = file.read().rfind(_MARK)
    return None if found < 0 else footer_start + found + len(_MARK)


def _checksum(file: IO[bytes], place: int) -> bytes:
    file.seek(0)
    checksum = 0
    for start in range(0, place, _CHUNK):
        checksum = zlib.crc32(file.read(min(_CHUNK, place - start)), checksum)
    file.seek(place + len(_BLANK))
    return b"%08x" % zlib.crc32(file.read(), checksum)
