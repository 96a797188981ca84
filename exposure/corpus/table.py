"""A sorted table from 64-bit keys to numbers, in four to seven bytes an entry.

A key's top bits choose a bucket and are not stored, the next few are, and the rest are dropped: a
look-up returns every true entry and a few others. It is sorted in up to 256 parts, to bound memory.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path

import numpy as np

from ..kernels import Array, inner, kernel
from ..memory import int64_at, map_file
from .layout import Record
from .parallel import in_order

_ENTRIES_A_BUCKET = 8
_ENTRIES_A_PART, _MOST_PART_BITS = 1 << 16, 8


class TableBuilder:
    """While it is sorted, an entry is its key without the bits of its part, above its value."""

    def __init__(
        self, folder: Path, name: str, values_below: int, kept_bits: int, about: int
    ) -> None:
        self._folder, self._name = folder, name
        self.value_bits = max(values_below - 1, 1).bit_length()
        self._entry_bytes = -(-(self.value_bits + kept_bits) // 8)
        self._part_bits = min(max((about // _ENTRIES_A_PART).bit_length(), 1), _MOST_PART_BITS)
        self._spill = folder / f"{name}.spill"
        self._spill.write_bytes(bytes(8))  # an empty file cannot be mapped
        self._edges: list[Array] = []  # for each call of `add`, where its parts lie in the spill
        self._count = 0
        self._adding = threading.Lock()

    def add(self, keys: Array, values: Array) -> None:
        entries, edges = _partition(keys, values, self.value_bits, self._part_bits)
        with self._adding, open(self._spill, "ab") as spill:
            spill.write(entries.data)
            self._edges.append(edges + self._count + 1)
            self._count += len(entries)

    def write(self, pool: Executor, keep: Callable[[Array], Array] | None = None) -> dict[str, int]:
        """`keep` may thin out each sorted part. Returns the sizes that a look-up needs."""
        spare, wanted = 64 - self.value_bits, (self._count // _ENTRIES_A_BUCKET).bit_length() - 1
        bits = min(max(wanted - self._part_bits, _MOST_PART_BITS - self._part_bits), spare)
        rest_bits = min(8 * self._entry_bytes - self.value_bits, spare - bits)
        spill = np.frombuffer(map_file(self._spill), np.uint64)

        def pack(part: int) -> tuple[Array, Array]:
            entries = np.concatenate([spill[e[part] : e[part + 1]] for e in self._edges])
            entries.sort()
            kept = entries if keep is None else keep(entries)
            return _pack(kept, bits, rest_bits, self.value_bits, self._entry_bytes)

        written = 0
        with (
            open(self._folder / f"{self._name}.entries", "wb") as entries,
            open(self._folder / f"{self._name}.buckets", "wb") as buckets,
        ):
            buckets.write(bytes(8))
            for packed, ends in in_order(pool, pack, range(1 << self._part_bits)):
                entries.write(packed.data)
                buckets.write((ends + written).data)
                written += int(ends[-1])
            entries.write(bytes(8))  # entries are read eight bytes at a time
        self._spill.unlink()
        return {
            "part_bits": self._part_bits,
            "bucket_bits": bits + self._part_bits,
            "rest_bits": rest_bits,
            "value_bits": self.value_bits,
            "entry_bytes": self._entry_bytes,
        }


@inner
def find(table: Record, least: np.uint64, most: np.uint64) -> tuple[int, int]:
    """The range of entries whose keys may lie from `least` to `most`."""
    first, bucket_stop = _bound(table, least, 0)
    if least == most:  # Most keys have an entry or none, so a second search would be wasted.
        rest = _kept(table, most) & ((1 << table.rest_bits) - 1)
        for stop in range(first, min(first + 3, bucket_stop)):
            if _entry(table, stop) >> table.value_bits != rest:
                return first, stop
        if first + 3 >= bucket_stop:
            return first, bucket_stop
    return first, _bound(table, most, 1)[0]


@inner
def stored_bits(table: Record) -> int:
    return int(table.bucket_bits + table.rest_bits)


@inner
def sorted_bits(table: Record) -> int:
    return int(min(64 + table.part_bits - table.value_bits, 64))


@inner
def value_at(table: Record, entry: int) -> int:
    return int(_entry(table, entry) & ((1 << table.value_bits) - 1))


@inner
def _entry(table: Record, entry: int) -> int:
    word = int64_at(table.entries + entry * table.entry_bytes, 0)
    return int(word & ((1 << (table.value_bits + table.rest_bits)) - 1))


@inner
def _kept(table: Record, key: np.uint64) -> int:
    return int(np.int64(key >> np.uint64(64 - stored_bits(table))))


@inner
def _bound(table: Record, key: np.uint64, past: int) -> tuple[int, int]:
    """The first entry at `key`, or past it, and where its bucket ends."""
    kept = _kept(table, key)
    bucket = kept >> table.rest_bits
    wanted = (kept - (bucket << table.rest_bits) + past) << table.value_bits
    low, high = int64_at(table.buckets, bucket), int64_at(table.buckets, bucket + 1)
    stop = high
    while high - low > 4 * _ENTRIES_A_BUCKET:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if _entry(table, middle) < wanted else (low, middle)
    below = 0  # counted, because a search's branches cannot be predicted
    for entry in range(low, high):
        below += _entry(table, entry) < wanted
    return low + below, stop


@kernel
def _partition(keys: Array, values: Array, value_bits: int, part_bits: int) -> tuple[Array, Array]:
    edges = np.zeros((1 << part_bits) + 2, np.int64)
    for i in range(len(keys)):
        edges[np.int64(keys[i] >> np.uint64(64 - part_bits)) + 2] += 1
    for part in range(2, len(edges)):
        edges[part] += edges[part - 1]
    entries, shift = np.empty(len(keys), np.uint64), np.uint64(value_bits)
    for i in range(len(keys)):
        slot = np.int64(keys[i] >> np.uint64(64 - part_bits)) + 1
        kept = keys[i] << np.uint64(part_bits) >> shift << shift
        entries[edges[slot]] = kept | np.uint64(values[i])
        edges[slot] += 1
    return entries, edges[:-1]


@kernel
def _pack(
    entries: Array, bucket_bits: int, rest_bits: int, value_bits: int, entry_bytes: int
) -> tuple[Array, Array]:
    packed = np.empty(len(entries) * entry_bytes, np.uint8)
    ends = np.zeros(1 << bucket_bits, np.int64)
    filled = 0
    for i in range(len(entries)):
        if i and entries[i] == entries[i - 1]:
            continue  # tasks overlap, and a seed listed twice would pass for two copies
        kept = np.int64(entries[i] >> np.uint64(64 - bucket_bits - rest_bits))
        value = np.int64(entries[i]) & ((1 << value_bits) - 1)
        word = (kept & ((1 << rest_bits) - 1)) << value_bits | value
        for byte in range(entry_bytes):
            packed[filled + byte] = word >> 8 * byte
        filled += entry_bytes
        ends[kept >> rest_bits] += 1
    for bucket in range(1, len(ends)):
        ends[bucket] += ends[bucket - 1]
    return packed[:filled], ends
