"""Tokens that the loader adds: those that the model names, and those that the gaps reveal."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from ..corpus.layout import Record
from ..corpus.texts import Text, agreement
from ..kernels import Array, inner
from ..memory import int32_at

LONGEST = 64
_MOST = 32
_SIGHTINGS = 4
_PIECES_REMEMBERED = 2048
# The share of pieces that a gap must stand beside. A long one could be a much-repeated document.
_MARK_SHARE, _TEMPLATE_SHARE, _LONGEST_MARK = 0.05, 0.25, 2


class Insertions:
    def __init__(self, special_ids: Iterable[int]) -> None:
        self._known: list[tuple[int, ...]] = [(t,) for t in dict.fromkeys(special_ids) if t >= 0]
        self._seen: Counter[tuple[int, ...]] = Counter()
        self._pieces = 0
        self.strings = self._packed()

    def learn(self, tokens: Array, gaps: Array, matched: int) -> bool:
        """Whether `gaps`, beside `matched` pieces, showed anything new."""
        if self._pieces > _PIECES_REMEMBERED:
            self._seen, self._pieces = Counter(), 0
        self._pieces += matched
        if not len(gaps) or len(self._known) >= _MOST:
            return False
        found = [tuple(tokens[first:stop].tolist()) for first, stop in gaps.tolist()]
        self._seen.update(found)
        new = [gap for gap in dict.fromkeys(found) if gap not in self._known and self._recurs(gap)]
        if new:
            self._add(new)
        return bool(new)

    def memory(self) -> list[tuple[int, ...]]:
        return self._known

    def recall(self, known: list[list[int]]) -> None:
        self._add([string for string in map(tuple, known) if string not in self._known])

    def _add(self, new: list[tuple[int, ...]]) -> None:
        self._known = sorted(self._known + new, key=len, reverse=True)
        self.strings = self._packed()

    def _recurs(self, gap: tuple[int, ...]) -> bool:
        share = _MARK_SHARE if len(gap) <= _LONGEST_MARK else _TEMPLATE_SHARE
        return self._seen[gap] >= max(_SIGHTINGS, share * self._pieces)

    def _packed(self) -> Array:
        return np.array([n for known in self._known for n in (len(known), *known)] + [0], np.int32)


@inner
def inserted_at(work: Record, first: int, stop: int, cut_before: bool, cut_after: bool) -> int:
    """The length of the insertion at `first`, or of as much of one as the row's edges have left."""
    at = 0
    while int32_at(work.inserted, at) > 0:
        size = int32_at(work.inserted, at)
        known = Text(work.inserted + 4 * (at + 1), 4, size, size, size, -1)
        for skipped in range(size if cut_before else 1):
            agreed = agreement(work.tokens, first, stop, known, skipped)
            if skipped + agreed == size or (cut_after and first + agreed == stop):
                return agreed
        at += size + 1
    return 0


@inner
def is_inserted(work: Record, piece: Record) -> bool:
    first = piece.first
    while first < piece.stop:
        cut_before = piece.leads != 0 and first == piece.first
        length = inserted_at(work, first, piece.stop, cut_before, piece.trails != 0)
        if not length:
            return False
        first += length
    return True
