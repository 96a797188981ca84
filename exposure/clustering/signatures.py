"""MinHash signatures, equal bit for bit to those of datasketch's `affine32` scheme."""

import numpy as np

from ..hashing import mix
from ..kernels import Array, inner, kernel
from .shingles import BLOCK, hash_block, shingle_count

SKETCH_BITS = 4  # kept of each value, to rank candidates before their tokens are read
_PER_WORD = 64 // SKETCH_BITS
_LOWEST_BITS = np.uint64(0x1111111111111111)
_AT_ONCE = 8  # shingles for each load and store of the signature


@inner
def _premixed(hashed: np.uint64) -> np.uint32:
    """MurmurHash3's finaliser, which datasketch applies to what its `hashfunc` returns."""
    value = np.uint32(hashed >> np.uint64(32))
    value = np.uint32(np.uint32(value ^ value >> np.uint32(16)) * np.uint32(0x85EBCA6B))
    value = np.uint32(np.uint32(value ^ value >> np.uint32(13)) * np.uint32(0xC2B2AE35))
    return np.uint32(value ^ value >> np.uint32(16))


@inner
def _lesser(a: np.uint32, b: np.uint32, one: np.uint32, other: np.uint32) -> np.uint32:
    # Numba widens to 64 bits. The casts let LLVM keep 32-bit lanes.
    return min(np.uint32(a * one + b), np.uint32(a * other + b))


@kernel
def sign(contents: Array, shingle: int, permutations: Array) -> Array:
    """A row for each content. `permutations` are those of a datasketch `MinHash`."""
    factors, offsets = permutations[0], permutations[1]
    signatures = np.full((len(contents), len(factors)), 0xFFFFFFFF, np.uint32)
    hashes, values = np.empty(BLOCK, np.uint64), np.empty(BLOCK + _AT_ONCE, np.uint32)
    for row in range(len(contents)):
        content, least = (contents[row, 0], contents[row, 1], contents[row, 2]), signatures[row]
        for first in range(0, shingle_count(content[2], shingle), BLOCK):
            count = hash_block(content, shingle, first, hashes)
            for i in range(count):
                values[i] = _premixed(hashes[i])
            for i in range(_AT_ONCE):
                values[count + i] = values[0]  # a repeat changes no minimum
            for i in range(0, count, _AT_ONCE):
                p, q, r, s = values[i], values[i + 1], values[i + 2], values[i + 3]
                t, u, v, w = values[i + 4], values[i + 5], values[i + 6], values[i + 7]
                for k in range(len(factors)):
                    a, b = factors[k], offsets[k]
                    early = min(_lesser(a, b, p, q), _lesser(a, b, r, s))
                    late = min(_lesser(a, b, t, u), _lesser(a, b, v, w))
                    least[k] = min(least[k], min(early, late))
    return signatures


def sketch_words(permutations: int) -> int:
    return -(-permutations // _PER_WORD)


@kernel
def condense(signatures: Array, rows: int, keys: Array, sketches: Array) -> None:
    """Fills in each signature's key in each band, and its sketch.

    Keys have only 32 bits: a chance collision adds a candidate, which its sketch then rules out.
    """
    for i in range(len(signatures)):
        signature = signatures[i]
        for band in range(len(keys)):
            key = np.uint64(0)
            for k in range(band * rows, (band + 1) * rows):
                key = (key + signature[k]) * np.uint64(0x9E3779B97F4A7C15)
            keys[band, i] = mix(key) >> np.uint64(32)
        for word in range(sketches.shape[1]):
            packed = np.uint64(0)
            for k in range(word * _PER_WORD, min((word + 1) * _PER_WORD, len(signature))):
                # A value's own low bits follow from only a few bits of its shingle's hash.
                spread = np.uint32(signature[k] * np.uint32(0x9E3779B1))
                packed = packed << np.uint64(SKETCH_BITS) | spread >> np.uint32(32 - SKETCH_BITS)
            sketches[i, word] = packed


@inner
def differences(sketches: Array, one: int, other: int) -> int:
    """In how many values two documents' sketches differ."""
    count = 0
    for word in range(sketches.shape[1]):
        bits = sketches[one, word] ^ sketches[other, word]
        bits |= bits >> np.uint64(2)
        bits = (bits | bits >> np.uint64(1)) & _LOWEST_BITS
        pairs = (bits + (bits >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
        count += int(np.int64(pairs * np.uint64(0x0101010101010101) >> np.uint64(56)))
    return count
