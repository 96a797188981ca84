"""The append-only file in which a writer keeps rows until it seals them into Parquet.

A frame is one commit: a header, then an Arrow record batch for each table with rows. A frame
counts whole or not at all, so a crash never leaves a step without its spans.
"""

import struct
import zlib
from collections.abc import Mapping

import pyarrow as pa

from .schema import TABLES

_FRAME = struct.Struct("<QI")  # payload bytes, CRC-32 of the payload
_BATCH = struct.Struct("<QQ")  # table number, batch bytes
_NAMES = list(TABLES)


def encode_frame(batches: Mapping[str, pa.RecordBatch]) -> bytes:
    pieces = []
    for name, batch in batches.items():
        body = batch.serialize()
        pieces += [_BATCH.pack(_NAMES.index(name), body.size), body]
    payload = b"".join(pieces)
    return _FRAME.pack(len(payload), zlib.crc32(payload)) + payload


def decode_frames(data: bytes) -> tuple[dict[str, pa.Table], bool]:
    """Every table's rows, and whether a frame was damaged. An unfinished last frame is normal."""
    batches: dict[str, list[pa.RecordBatch]] = {name: [] for name in TABLES}
    rest, damaged = memoryview(data), False
    while len(rest) >= _FRAME.size:
        size, checksum = _FRAME.unpack_from(rest)
        payload, rest = rest[_FRAME.size : _FRAME.size + size], rest[_FRAME.size + size :]
        if len(payload) < size:
            break
        if zlib.crc32(payload) != checksum:
            damaged = True
            continue
        while payload:
            number, size = _BATCH.unpack_from(payload)
            body, payload = payload[_BATCH.size : _BATCH.size + size], payload[_BATCH.size + size :]
            name = _NAMES[number]
            # Copied, because Arrow wants its buffers aligned.
            batches[name].append(pa.ipc.read_record_batch(pa.py_buffer(bytes(body)), TABLES[name]))
    tables = {name: pa.Table.from_batches(batches[name], TABLES[name]) for name in TABLES}
    return tables, damaged
