"""The keys of the look-up tables. A document and a row that hold the same tokens get the same key.

Stored indexes depend on every constant here.
"""

import numpy as np

from ..hashing import mix, token_term
from ..kernels import inner
from .layout import Record
from .texts import stored_token

# Of this many consecutive grams, the one with the least hash is a seed. So every copy of a passage
# of `seed_span` tokens is found by one look-up.
WINDOW = 21
ROLL = np.uint64(0x9E3779B97F4A7C15)
LONGEST_GRAM = 64
_POWERS = np.array([pow(int(ROLL), n, 1 << 64) for n in range(LONGEST_GRAM + 1)], np.uint64)
_SPREAD = np.uint64(0xD6E8FEB86659FD93)
# The bits that each token, from a document's edge inwards, adds to its key. They sum to 64.
_EDGE_BITS = np.array([8, 8, 6, 5, 4, 3, *[2] * 15])
_DROPPED_BITS = (64 - _EDGE_BITS).astype(np.uint64)
_FREE_BITS = (64 - np.cumsum([0, *_EDGE_BITS])).astype(np.uint64)


@inner
def seed_span(index: Record) -> int:
    return int(index.gram + WINDOW - 1)


@inner
def roll_power(gram: int) -> np.uint64:
    return np.uint64(_POWERS[gram])


@inner
def gram_order(rolled: np.uint64) -> np.uint64:
    return (rolled ^ (rolled >> np.uint64(32))) * _SPREAD + ROLL


@inner
def seed_key(order: np.uint64) -> np.uint64:
    """Least hashes are small, and a table needs its keys spread evenly."""
    return mix(order)


@inner
def content_key(address: int, width: int, size: int) -> np.uint64:
    total = np.uint64(0)
    for position in range(size):
        total += token_term(stored_token(address, width, position), position)
    return total


@inner
def edge_keys(address: int, width: int, size: int, from_tail: bool) -> tuple[np.uint64, np.uint64]:
    """The range of keys of all documents that begin, or end, with these tokens."""
    key = state = np.uint64(0)
    depth, first, step = min(size, len(_EDGE_BITS)), (size - 1) * from_tail, 1 - 2 * from_tail
    for i in range(depth):
        state = (state + np.uint64(stored_token(address, width, first + i * step) + 1)) * ROLL
        key |= state >> _DROPPED_BITS[np.uint64(i)] << _FREE_BITS[np.uint64(i + 1)]
    free = _FREE_BITS[depth]
    return key, key | (~np.uint64(0) >> (np.uint64(64) - free) if free else np.uint64(0))
