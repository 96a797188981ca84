"""Notices a delimiter that nobody named: a token after which repeated text goes on differently.

A model's config often names another id than its data uses, and that id may be a common token. The
rows then seem to have boundaries, while every repacking makes new passages across the real ones.
"""

import numpy as np

from ..kernels import Array, kernel, touched_zeros

_CONTEXTS, _TOKENS = 1 << 16, 1 << 16
_LEAST_CONTEXTS, _LEAST_SHARE = 8, 0.9  # that diverged when they first came again
_MATERIAL = 0.02  # of the passages
_HASH, _WAYS, _PLACE, _RECURRED = range(4)
_FIRST_SAME, _FIRST_DIVERGED, _JOINS, _TOKEN = range(4)


class JoinWatch:
    def __init__(self) -> None:
        self.delimiter: int | None = None
        self._contexts = touched_zeros((_CONTEXTS, 4), np.uint64)
        self._by_token = touched_zeros((_TOKENS, 4), np.int64)
        self._held = 0

    def add(self, passages: Array, window: int) -> None:
        self._held += _follow(passages, self._contexts, self._by_token)
        token, joins = _likeliest(self._by_token)
        self.delimiter = token if joins * window > _MATERIAL * self._held else None


@kernel
def _follow(passages: Array, contexts: Array, by_token: Array) -> int:
    """Returns how many more contexts are held."""
    added = 0
    for i in range(len(passages)):
        passage = passages[i]
        if not passage.follows:
            continue
        place = passage.hash & np.uint64(_CONTEXTS - 1)
        known = contexts[place, _HASH]
        # One bit for each way of going on, so that the same join is not counted in every epoch.
        way = np.uint64(1) << np.uint64(passage.follows & 63)
        if not known or passage.hash < known:  # the least stays, so that it is there to recur
            added += int(not known)
            contexts[place, _HASH], contexts[place, _WAYS] = passage.hash, way
            contexts[place, _PLACE], contexts[place, _RECURRED] = passage.place, 0
        # A prompt with several answers diverges too, but always stands at one place.
        elif passage.hash == known and np.int64(contexts[place, _PLACE]) != passage.place:
            slot, diverged = passage.last & (_TOKENS - 1), int(not contexts[place, _WAYS] & way)
            by_token[slot, _FIRST_SAME + diverged] += int(not contexts[place, _RECURRED])
            contexts[place, _WAYS] |= way
            contexts[place, _RECURRED] = 1
            if diverged:
                by_token[slot, _JOINS] += 1
                by_token[slot, _TOKEN] = passage.last
    return added


@kernel
def _likeliest(by_token: Array) -> tuple[int, int]:
    token = joins = 0
    for slot in range(_TOKENS):
        same, diverged = by_token[slot, _FIRST_SAME], by_token[slot, _FIRST_DIVERGED]
        divides = diverged >= _LEAST_CONTEXTS and diverged >= _LEAST_SHARE * (same + diverged)
        if divides and by_token[slot, _JOINS] > joins:
            token, joins = by_token[slot, _TOKEN], by_token[slot, _JOINS]
    return token, joins
