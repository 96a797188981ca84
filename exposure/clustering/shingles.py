"""A document as a set of token n-grams, and the exact Jaccard similarity of two such sets.

Kernels take a document as its content: the address, width and number of its tokens, EOS left out.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from ..corpus.layout import Record
from ..corpus.texts import stored_token, text_of
from ..kernels import Array, inner, kernel

Content = tuple[int, int, int]

LONGEST_SHINGLE = 256
BLOCK = 1024  # shingles hashed at a time, so that they stay in the first-level cache
# A shingle's hash is a weighted sum of its tokens, which vectorises where a rolling hash does not.
# Signatures that users have kept depend on these weights.
_WEIGHTS = np.frombuffer(
    hashlib.shake_128(b"exposure shingles").digest(8 * LONGEST_SHINGLE), "<u8"
) | np.uint64(1)


def shingle_hash(shingle: Iterable[int]) -> int:
    """The `hashfunc` with which a datasketch `MinHash` of token n-grams equals ours."""
    terms = ((int(token) + 1) * int(_WEIGHTS[place]) for place, token in enumerate(shingle))
    return sum(terms) % (1 << 64) >> 32


@inner
def content_of(index: Record, document: int) -> Content:
    text = text_of(index, document)
    # Some formats put the delimiter first.
    opened = text.body > 0 and stored_token(text.address, text.width, 0) == text.eos_id
    return text.address + opened * text.width, text.width, text.body - opened


@kernel
def contents_of(index: Record, documents: Array) -> tuple[Array, Array]:
    """The documents' contents, and their sizes with the EOS."""
    contents, sizes = np.empty((len(documents), 3), np.int64), np.empty(len(documents), np.int64)
    for i, document in enumerate(documents):
        contents[i, 0], contents[i, 1], contents[i, 2] = content_of(index, document)
        sizes[i] = text_of(index, document).size
    return contents, sizes


@inner
def shingle_count(size: int, shingle: int) -> int:
    """A document that is shorter than a shingle is one shingle, and so is like no other."""
    return max(size - shingle + 1, min(size, 1))


@inner
def hash_block(content: Content, shingle: int, first: int, hashes: Array) -> int:
    """Fills in the 64-bit hashes of a block of shingles from `first` on. Returns how many."""
    address, width, size = content
    count = min(BLOCK, shingle_count(size, shingle) - first)
    span = min(shingle, size)
    ones = np.uint64(0)  # one is added to each token, so that a token 0 differs from none
    for place in range(span):
        ones += _WEIGHTS[place]
    for i in range(count):
        hashes[i] = ones
    for place in range(span):
        weight, start = _WEIGHTS[place], address + (first + place) * width
        # With the width a constant, each of these loops vectorises.
        if width == 2:
            for i in range(count):
                hashes[i] += np.uint64(stored_token(start, 2, i)) * weight
        elif width == 4:
            for i in range(count):
                hashes[i] += np.uint64(stored_token(start, 4, i)) * weight
        elif width == 1:
            for i in range(count):
                hashes[i] += np.uint64(stored_token(start, 1, i)) * weight
        else:
            for i in range(count):
                hashes[i] += np.uint64(stored_token(start, 8, i)) * weight
    return count


@kernel
def jaccard(one: Content, other: Content, shingle: int) -> float:
    """On 64-bit hashes: at 32, thousands of ten million short documents would be equal."""
    bits = 4
    while 1 << bits < 2 * (one[2] + other[2]):
        bits += 1
    # An open-addressed set. A slot's two low bits say which documents hold its shingle.
    slots, hashes = np.zeros(1 << bits, np.uint64), np.empty(BLOCK, np.uint64)
    last, shift, sides = np.uint64(len(slots) - 1), np.uint64(64 - bits), np.uint64(3)
    either = both = 0
    for content, side in ((one, np.uint64(1)), (other, np.uint64(2))):
        for first in range(0, shingle_count(content[2], shingle), BLOCK):
            for i in range(hash_block(content, shingle, first, hashes)):
                key, place = hashes[i] | sides, hashes[i] >> shift
                while slots[place] and slots[place] | sides != key:
                    place = (place + np.uint64(1)) & last
                held = slots[place] & sides
                either += held == 0
                both += held == sides ^ side
                slots[place] = key ^ sides | held | side
    return both / max(either, 1)
