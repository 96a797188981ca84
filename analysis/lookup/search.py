"""Kernels that find where stretches of some tokens stand in a corpus, in first copies only.

A match is a row of: the document, where it starts there, and its range in the tokens sought.
"""

import numpy as np

from exposure.alignment.search import seed_at, seed_place
from exposure.corpus.keys import ROLL, WINDOW, seed_span
from exposure.corpus.layout import Record
from exposure.corpus.texts import Text, agreement, stored_token, text_of, token_of
from exposure.kernels import Array, inner, kernel
from exposure.memory import int32_at

_GRAM, _SLOT_BITS = 4, 16
_MOST_VISITS = 1 << 22


@kernel
def seeded(index: Record, tokens: Array, first: int, stop: int, most: int) -> tuple[Array, bool]:
    """Every match that is long enough to hold a seed, and whether there was room for them all.

    Those of the rarest window between `first` and `stop` come first, so that boilerplate in the
    tokens cannot crowd out a copy of them all. A match may be listed twice.
    """
    address, span = int(np.int64(tokens.ctypes.data)), seed_span(index)
    rarest = seed_at(index, address, first)
    for window in range(first + 1, stop - span + 1):
        seed = seed_at(index, address, window)
        rarest = seed if seed.visits < rarest.visits else rarest
    found, count, visits = np.empty((most, 4), np.int64), 0, 0
    for window in range(-1, len(tokens) - span + 1):
        seed = rarest if window < 0 else seed_at(index, address, window)
        for entry in range(seed.first, seed.stop):
            document, place = seed_place(index, entry)
            text = text_of(index, document)
            for offset in range(min(WINDOW, place + 1)):
                if not seed.ties >> offset & 1:
                    continue
                visits += 1
                if count == most or visits > _MOST_VISITS:
                    return found[:count], False
                at, here = seed.window, place - offset
                if window > 0 and here and token_of(text, here - 1) == tokens[at - 1]:
                    continue  # an earlier window has it
                ahead = agreement(address, at, len(tokens), text, here)
                if ahead >= span:
                    _put(found, count, document, here, at, _behind(tokens, at, text, here), ahead)
                    count += 1
    return found[:count], True


@kernel
def scanned(
    index: Record,
    documents: tuple[int, int],
    tokens: Array,
    sought: tuple[int, int, int],
    most: int,
) -> tuple[Array, bool]:
    """The same by reading the documents. `sought` is a range, and how much of it must match.

    Any such match holds one of the grams that are read, which lie a stride apart.
    """
    address, (first, stop, shortest) = int(np.int64(tokens.ctypes.data)), sought
    gram = min(_GRAM, shortest)
    stride = shortest - gram + 1
    latest, earlier = np.full(1 << _SLOT_BITS, -1, np.int32), np.empty(stop, np.int32)
    for at in range(first, stop - gram + 1):
        slot = _slot(address, 4, at, gram)
        earlier[at], latest[slot] = latest[slot], at
    found, count = np.empty((most, 4), np.int64), 0
    for document in range(documents[0], documents[1]):
        if int32_at(index.origins, document) >= 0:
            continue
        text = text_of(index, document)
        for here in range(0, text.stored - gram + 1, stride):
            at = latest[_slot(text.address, text.width, here, gram)]
            while at >= 0:
                ahead = agreement(address, at, len(tokens), text, here)
                if ahead >= gram:
                    behind = _behind(tokens, at, text, here)
                    inside = min(behind, at - first)
                    if inside < stride and inside + min(ahead, stop - at) >= shortest:
                        if count == most:
                            return found, False
                        _put(found, count, document, here, at, behind, ahead)
                        count += 1
                at = earlier[at]
    return found[:count], True


@inner
def _slot(address: int, width: int, start: int, gram: int) -> np.uint64:
    rolled = np.uint64(0)
    for position in range(start, start + gram):
        rolled = (rolled + np.uint64(stored_token(address, width, position))) * ROLL
    return rolled >> np.uint64(64 - _SLOT_BITS)


@inner
def _behind(tokens: Array, at: int, text: Text, here: int) -> int:
    agreed = 0
    while agreed < min(at, here) and tokens[at - agreed - 1] == token_of(text, here - agreed - 1):
        agreed += 1
    return agreed


@inner
def _put(
    found: Array, row: int, document: int, here: int, at: int, behind: int, ahead: int
) -> None:
    found[row, 0], found[row, 1] = document, here - behind
    found[row, 2], found[row, 3] = at - behind, at + ahead
