"""The file in which a writer keeps rows until they are sealed into Parquet.

A frame is one commit: an Arrow record batch for each table with rows. It counts whole or not at
all, so a crash never leaves a step without its spans. Frames are only appended. The header is
rewritten in place to say how far they reach, which tells a crash from a file that was cut later.
"""

import json
import os
import struct
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from .files import replacing
from .schema import TABLES

_MAGIC = b"EXPJRNL2"
_FIELDS = struct.Struct("<8sQQ?")
HEADER_BYTES = _FIELDS.size + 4
_FRAME = struct.Struct("<QI")  # payload bytes, CRC-32 of the payload
_ENTRY = struct.Struct("<IIQ")  # table number, bytes before zstd (0: not compressed), bytes stored
_NAMES = list(TABLES)
_MANIFEST_COPY = 0xFFFF  # in place of a table number


class Loss(IntEnum):
    NONE = 0
    # Rows that no cursor promised, as after a power cut or on a full disk. A resume may roll
    # them back, and then nothing is missing.
    UNPROMISED = 1
    DAMAGE = 2


class Header(NamedTuple):
    synced: int  # bytes
    written: int
    incomplete: bool = False  # the writer had rows that it could not write

    def encode(self) -> bytes:
        fields = _FIELDS.pack(_MAGIC, *self)
        return fields + zlib.crc32(fields).to_bytes(4, "little")


def open_journal(path: Path) -> IO[bytes] | None:
    """None if it is gone. Once open, it stays readable though a seal deletes it."""
    try:
        return open(path, "rb", buffering=0)  # unbuffered, because it may be changing
    except FileNotFoundError:
        return None


def read_header(file: IO[bytes]) -> Header | None:
    for _ in range(3):  # a read may overlap the writer's update
        file.seek(0)
        data = file.read(HEADER_BYTES)
        if len(data) == HEADER_BYTES:
            header = Header(*_FIELDS.unpack_from(data)[1:])
            if header.encode() == data:
                return header
    return None


def encode_frame(batches: Mapping[str, pa.RecordBatch]) -> bytes:
    pieces = []
    for name, batch in batches.items():
        plain = batch.serialize()
        body = pa.compress(plain, "zstd")
        pieces += [_ENTRY.pack(_NAMES.index(name), plain.size, body.size), body]
    return _framed(b"".join(pieces))


def encode_manifest(copy: Mapping[str, Any]) -> bytes:
    body = json.dumps(copy).encode()
    return _framed(_ENTRY.pack(_MANIFEST_COPY, 0, len(body)) + body)


def _framed(payload: bytes) -> bytes:
    return _FRAME.pack(len(payload), zlib.crc32(payload)) + payload


class JournalWriter:
    def __init__(self, path: Path, first_frame: bytes) -> None:
        self._path = path
        self.size = self._synced = HEADER_BYTES + len(first_frame)
        self._dropped = False
        with replacing(path) as file:
            file.write(Header(self.size, self.size).encode() + first_frame)

    def is_whole(self) -> bool:
        try:
            return self._path.stat().st_size >= self.size
        except FileNotFoundError:
            return False

    def append(self, frames: Sequence[bytes], durable: bool) -> None:
        """After an error, call again with the same frames first: they overwrite what it left."""
        if not frames and not (durable and self._synced < self.size):
            return
        size = self.size + sum(map(len, frames))
        with open(self._path, "r+b") as file:
            file.seek(self.size)
            file.writelines(frames)
            file.flush()
            if durable:
                os.fsync(file.fileno())
                self._synced = size
            file.seek(0)
            file.write(Header(self._synced, size, self._dropped).encode())
        self.size = size

    def mark_incomplete(self, for_good: bool) -> None:
        """This needs no new space, so it works on a full disk."""
        self._dropped |= for_good
        with suppress(OSError), open(self._path, "r+b") as file:
            file.write(Header(min(self._synced, self.size), self.size, True).encode())


class JournalReader:
    """Holds one frame at a time. `loss`, `manifest` and `has_rows` are known after a pass."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._header = read_header(file)
        self.size = os.fstat(file.fileno()).st_size
        self.loss = Loss.NONE
        self.manifest: dict[str, Any] | None = None
        self.has_rows = False

    def batches(self, tables: Collection[str]) -> Iterator[tuple[str, pa.RecordBatch]]:
        for payload in self._payloads():
            while payload:
                number, plain_size, size = _ENTRY.unpack_from(payload)
                end = _ENTRY.size + size
                body, payload = payload[_ENTRY.size : end], payload[end:]
                if number == _MANIFEST_COPY:
                    self.manifest = json.loads(bytes(body))
                    continue
                self.has_rows = True
                if (name := _NAMES[number]) in tables:
                    # Either way a copy, because Arrow wants its buffers aligned.
                    plain = pa.decompress(body, plain_size, "zstd") if plain_size else bytes(body)
                    yield name, pa.ipc.read_record_batch(pa.py_buffer(plain), TABLES[name])

    def _payloads(self) -> Iterator[memoryview]:
        header, place = self._header, HEADER_BYTES
        if header is None:
            if self._frame_at(0)[0] is not None:  # format 1 has no header
                header, place = Header(0, 0), 0
            else:
                header, self.loss = Header(0, 0), Loss.DAMAGE
        if header.incomplete:
            self.loss = max(self.loss, Loss.UNPROMISED)
        while place < max(self.size, header.written):
            payload, end = self._frame_at(place)
            if payload is not None:
                yield payload
            elif place < header.synced or (self._header is None and end):
                self.loss = Loss.DAMAGE
            elif place < header.written:
                self.loss = max(self.loss, Loss.UNPROMISED)
            if not end:  # past `written`, an unfinished frame is what any crash may leave
                return
            place = end

    def _frame_at(self, place: int) -> tuple[memoryview | None, int]:
        """Its payload if that is sound, and where it ends, or 0 if the file does not hold it."""
        self._file.seek(place)
        size, checksum = _FRAME.unpack(self._file.read(_FRAME.size).ljust(_FRAME.size, b"\xff"))
        end = place + _FRAME.size + size
        if not size or end > self.size:
            return None, 0
        payload = self._file.read(size)
        return memoryview(payload) if zlib.crc32(payload) == checksum else None, end
