"""The content hash of a run of tokens. Ledgers and corpus indexes store it."""

import numpy as np

from .kernels import Array, inner, kernel

# Changing anything in this file needs a new CANONICALISATION.
CANONICALISATION = "token-ids/padding-stripped/masks-restored/v1"


@inner
def mix(value: np.uint64) -> np.uint64:
    """One output of the SplitMix64 generator."""
    value += np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inner
def token_term(token: int, position: int) -> np.uint64:
    return mix(np.uint64(np.uint32(token)) | np.uint64(position) << np.uint64(32))


@kernel
def content_hash(tokens: Array) -> np.uint64:
    """A sum of terms, so that the loop vectorises and one more token is one more term."""
    total = np.uint64(0)
    for position in range(len(tokens)):
        total += token_term(tokens[position], position)
    return total
