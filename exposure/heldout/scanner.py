"""Cuts the matches in a text into its rows, drops the trifling, and notes what surrounds them."""

import numpy as np

from ..corpus.keys import gram_order
from ..kernels import Array, inner, kernel
from ..ledger.heldout_columns import MATCH_COLUMNS
from .matching import (
    AT,
    CHAIN,
    ITEM,
    PLACE,
    SIZE,
    follow,
    is_delimiter,
    is_uniform,
    sift,
    whole_documents,
)
from .seeds import Seeds, rolled_on

Matches = dict[str, Array]

_NAMES = ("row", *(name for name, _ in MATCH_COLUMNS[:-1]))
_ROW = 5  # a column more, on matches that have been cut into rows
_TEXT_BITS = 16  # of the hash of what surrounds a match: too few to give the text away


class Scanner:
    """For one thread."""

    def __init__(self, seeds: Seeds) -> None:
        self._seeds, self._clock = seeds, 0
        self._reached = np.zeros(len(seeds.edges), np.int64)

    def scan(self, text: Array, rows: Array, segments: Array, seen: int = 0) -> Matches | None:
        """`rows` and `segments` are edges in `text`. Matches run on from one row into the next.

        The first `seen` tokens were scanned before, and matter only for what runs on from them.
        """
        seeds = self._seeds
        first = max(seen - 32 * seeds.gram, 0)
        positions, keys = sift(text[first:], seeds.sieve, seeds.shift, seeds.gram)
        chains = [follow(seeds, text, positions + first, keys, self._reached, self._clock)]
        self._clock += len(text) + seeds.gram
        if seeds.has_short:
            chains.append(whole_documents(seeds, text, segments, first))
        parts = [_in_rows(seeds, text, found, rows, seen) for found in chains if len(found)]
        if not sum(map(len, parts)):
            return None
        columns = _described(seeds, text, np.concatenate(parts), rows, segments)
        return {
            name: column.astype(bool if name.startswith("cut") else np.int32)
            for name, column in zip(_NAMES, columns, strict=True)
        }


@kernel
def _in_rows(seeds: Seeds, text: Array, found: Array, rows: Array, seen: int) -> Array:
    starts = np.searchsorted(rows, found[:, AT].copy(), side="right") - 1
    room = 0
    for i in range(len(found)):
        row = starts[i]
        while rows[row] < found[i, AT] + found[i, SIZE]:
            room, row = room + 1, row + 1
    parts, count, first = np.empty((room, _ROW + 1), np.int64), 0, 0
    for i in range(len(found)):
        row, at, end = starts[i], found[i, AT], found[i, AT] + found[i, SIZE]
        while at < end:
            size = min(end, rows[row + 1]) - at
            if size:
                part = parts[count]
                part[ITEM], part[PLACE] = found[i, ITEM], found[i, PLACE] + at - found[i, AT]
                part[AT], part[SIZE], part[_ROW] = at, size, row
                count += 1
            at, row = at + size, row + 1
        if i + 1 == len(found) or found[i + 1, CHAIN] != found[i, CHAIN]:
            low = first + _strays(seeds, text, parts, rows, first, count, 1)
            high = count - _strays(seeds, text, parts, rows, count - 1, low - 1, -1)
            # Only the next token shows that a short item was a whole document.
            is_short = seeds.edges[found[i, ITEM] + 1] - seeds.edges[found[i, ITEM]] < seeds.gram
            is_new = parts[high - 1, AT] + parts[high - 1, SIZE] + is_short > seen
            if is_new and _matters(seeds, parts[low:high], rows):
                for kept in range(low, high):
                    for column in range(_ROW + 1):
                        parts[first, column] = parts[kept, column]
                    first += 1
            count = first
    return parts[:count]


@inner
def _strays(
    seeds: Seeds, text: Array, parts: Array, rows: Array, outer: int, end: int, step: int
) -> int:
    """1 if a chain's outermost part is alone in its row, and may have matched there by chance."""
    if outer + step == end or parts[outer + step, _ROW] == parts[outer, _ROW]:
        return 0
    item, at, place = parts[outer, ITEM], parts[outer, AT], parts[outer, PLACE]
    size, row = parts[outer, SIZE], parts[outer, _ROW]
    if step > 0:
        completes = place == seeds.edges[item] and at + size == rows[row + 1]
    else:
        completes = place + size == seeds.edges[item + 1] and at == rows[row]
    is_slight = size < seeds.gram // 2 or (size < seeds.gram and is_uniform(text, at, 1, size))
    return int(is_slight and not completes)


@inner
def _matters(seeds: Seeds, parts: Array, rows: Array) -> bool:
    """Common phrases would fill the ledger. One at a row's edge may be all that the cut left."""
    item, last, slack = parts[0, ITEM], len(parts) - 1, seeds.gram // 2
    first, stop, telling = seeds.edges[item], seeds.edges[item + 1], 0
    for i in range(len(parts)):
        telling += seeds.telling[parts[i, PLACE] + parts[i, SIZE]] - seeds.telling[parts[i, PLACE]]
    return bool(
        2 * telling >= min(4 * seeds.gram, seeds.telling[stop] - seeds.telling[first])
        or parts[0, _ROW] != parts[last, _ROW]
        or parts[0, AT] - rows[parts[0, _ROW]] <= slack
        or rows[parts[last, _ROW] + 1] - parts[last, AT] - parts[last, SIZE] <= slack
    )


@kernel
def _described(seeds: Seeds, text: Array, parts: Array, rows: Array, segments: Array) -> Array:
    """The columns in `_NAMES`."""
    columns = np.empty((11, len(parts)), np.int64)
    heads = np.searchsorted(segments, parts[:, AT].copy(), side="right") - 1
    for i in range(len(parts)):
        item, at, size, row = parts[i, ITEM], parts[i, AT], parts[i, SIZE], parts[i, _ROW]
        start, tail = parts[i, PLACE] - seeds.edges[item], heads[i] + 1
        while segments[tail] < at + size:
            tail += 1
        is_last = parts[i, PLACE] + size == seeds.edges[item + 1]
        columns[0, i], columns[1, i], columns[2, i] = row, at - rows[row], item
        columns[3, i], columns[4, i] = start, start + size
        columns[5, i], columns[7, i], columns[9, i] = _beside(
            seeds, text, at - 1, -1, segments[heads[i]] - 1, rows[row] - 1, start == 0
        )
        columns[6, i], columns[8, i], columns[10, i] = _beside(
            seeds, text, at + size, 1, segments[tail], rows[row + 1], is_last
        )
        if is_last and is_delimiter(seeds.delimiters, text[at + size - 1]):
            columns[6, i] = columns[8, i] = 0
    return columns


@inner
def _beside(
    seeds: Seeds, text: Array, at: int, step: int, edge: int, row_edge: int, is_outer: bool
) -> tuple[int, int, int]:
    """The tokens up to a boundary, two grams at most; whether a row ends there; and their hash."""
    room, rolled = 0, np.uint64(0)
    while room < 2 * seeds.gram and at != edge and not is_delimiter(seeds.delimiters, text[at]):
        room, rolled, at = room + 1, rolled_on(rolled, text[at]), at + step
    is_cut = at == row_edge and room < 2 * seeds.gram
    if is_cut and is_outer and not room and 0 <= at < len(text):
        is_cut = not is_delimiter(seeds.delimiters, text[at])  # the delimiter fell over the edge
    return room, int(is_cut), int(np.int64(gram_order(rolled) >> np.uint64(64 - _TEXT_BITS)))
