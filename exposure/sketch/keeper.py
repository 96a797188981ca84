"""One sample's memory: decides which sightings are worth a row in the ledger.

It keeps the least hashes that this attempt has seen, and so lowers its threshold with the number
of distinct passages, never with the length of the run. A sighting is written when it first tells
something, so any prefix of the steps is itself a whole sample.
"""

from typing import Any, NamedTuple

import numpy as np

from ..kernels import Array, inner, kernel, touched_zeros
from .design import EVERY_HASH, OFFSETS

# Counts are written at every sighting up to 32, and then whenever they have grown by a sixteenth.
_GROWTH = 16
_GATE_SLOTS, _GATE_SIGHTINGS = 1 << 17, 8
_NO_OFFSET = -2
_SLOT = np.dtype([("offsets", "i4", OFFSETS), ("seen", "i8"), ("written", "i8")])


class Kept(NamedTuple):
    records: Array
    steps: Array
    times: Array  # sightings since the last row, or 0 where they are not counted
    threshold: int


class Keeper:
    def __init__(
        self, size: int, dtype: np.dtype[Any], counts: bool = False, gated: bool = False
    ) -> None:
        self.threshold = EVERY_HASH
        self._size, self._counts = size, counts
        self._hashes = touched_zeros(2 * size, np.uint64)  # 0 is an empty slot
        self._slots = touched_zeros(2 * size, _SLOT)
        self._firsts = touched_zeros(2 * size * counts, dtype)
        self._filled = 0
        self._gate = touched_zeros((_GATE_SLOTS * gated, 2), np.uint64)

    def admit(self, records: Array, steps: Array) -> list[Kept]:
        kept, done = [], 0
        hashes, offsets = (np.ascontiguousarray(records[name]) for name in ("hash", "row_offset"))
        most = self._size + self._size // 4
        while done < len(records):
            table = self._hashes, self._slots, self._gate, np.uint64(self.threshold)
            found, passed, room = _admit(
                *table, hashes[done:], offsets[done:], most - self._filled, self._counts
            )
            numbers, slots, times = found[:, 0] + done, found[:, 1], found[:, 2]
            if len(found):
                kept.append(Kept(records.take(numbers), steps[numbers], times, self.threshold))
                if self._counts:
                    self._firsts.put(slots, kept[-1].records)
            done, self._filled = done + passed, most - room
            if not room:
                self._prune()
        return kept

    def settle(self, step: int) -> list[Kept]:
        """The sightings that no row holds yet."""
        if not self._counts:
            return []
        owed = self._slots["seen"] - self._slots["written"]
        slots = np.flatnonzero((owed > 0) & (self._hashes > 0))
        self._slots["written"][slots] += owed[slots]
        rows = Kept(self._firsts[slots], np.full(len(slots), step), owed[slots], self.threshold)
        return [rows] if len(slots) else []

    def held(self) -> tuple[Array, Array, Array]:
        """For each passage that is counted: one sighting, and how many offsets and sightings."""
        used = np.flatnonzero(self._hashes)
        slots = self._slots.take(used)
        return self._firsts.take(used), (slots["offsets"] != _NO_OFFSET).sum(1), slots["seen"]

    def _prune(self) -> None:
        used = np.flatnonzero(self._hashes)
        # One more than the size: the audit reads the sampling rate from it.
        staying = used[np.argpartition(self._hashes[used], self._size)[: self._size + 1]]
        hashes, slots = self._hashes[staying], self._slots.take(staying)
        self.threshold = min(self.threshold, int(hashes[-1]))
        self._hashes[:], self._filled = 0, len(hashes)
        places = _refill(self._hashes, hashes)
        self._slots.put(places, slots)
        if self._counts:
            self._firsts.put(places, self._firsts.take(staying))


def load_pruning() -> None:
    _refill(np.zeros(2, np.uint64), np.ones(1, np.uint64))


@inner
def _find(hashes: Array, key: np.uint64) -> np.uint64:
    mask = np.uint64(len(hashes) - 1)
    place = key & mask
    while hashes[place] and hashes[place] != key:
        place = (place + np.uint64(1)) & mask
    return np.uint64(place)


@kernel
def _refill(hashes: Array, keys: Array) -> Array:
    places = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        places[i] = _find(hashes, keys[i])
        hashes[places[i]] = keys[i]
    return places


@kernel
def _admit(
    hashes: Array,
    slots: Array,
    gate: Array,
    threshold: np.uint64,
    keys: Array,
    offsets: Array,
    room: int,
    counts: bool,
) -> tuple[Array, int, int]:
    """Runs until the table is full. Returns the sightings to write, those passed, and the room."""
    found = np.empty((len(keys), 3), np.int64)
    written = passed = 0
    while passed < len(keys) and room:
        key, offset, passed = keys[passed], offsets[passed], passed + 1
        if key > threshold or not key:
            continue
        place = _find(hashes, key)
        slot = slots[place]
        if not hashes[place]:
            if len(gate) and not _recurs(gate, key):
                continue
            hashes[place], room = key, room - 1
            slot.seen, slot.written = _GATE_SIGHTINGS - 1 if len(gate) else 0, 0
            for i in range(OFFSETS):
                slot.offsets[i] = _NO_OFFSET
        known = 0
        while (
            known < OFFSETS and slot.offsets[known] != offset and slot.offsets[known] != _NO_OFFSET
        ):
            known += 1
        is_new = known < OFFSETS and slot.offsets[known] != offset
        if is_new:
            slot.offsets[known] = offset
        slot.seen += counts
        owed = (slot.seen - slot.written) * counts
        if is_new or (counts and owed >= slot.written // _GROWTH):
            found[written, 0], found[written, 1], found[written, 2] = passed - 1, place, owed
            slot.written, written = slot.seen, written + 1
    return found[:written], passed, room


@inner
def _recurs(gate: Array, key: np.uint64) -> bool:
    """A majority vote in each slot, which only a passage that soon comes again can win."""
    place, one = key & np.uint64(_GATE_SLOTS - 1), np.uint64(1)
    if gate[place, 0] == key:
        gate[place, 1] += one
    elif gate[place, 1] > one:
        gate[place, 1] -= one
    else:
        gate[place, 0], gate[place, 1] = key, one
    if gate[place, 1] < _GATE_SIGHTINGS:
        return False
    gate[place, 1] = 0
    return True
