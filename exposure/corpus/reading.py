"""Reads documents back out of an index."""

import numpy as np

from ..kernels import Array, kernel
from .layout import Record
from .texts import text_of, token_of


@kernel
def document_tokens(index: Record, document: int, start: int, stop: int) -> Array:
    text = text_of(index, document)
    tokens = np.empty(max(min(stop, text.size) - start, 0), np.int32)
    for i in range(len(tokens)):
        tokens[i] = token_of(text, start + i)
    return tokens


@kernel
def document_lengths(index: Record, documents: Array) -> Array:
    lengths = np.empty(len(documents), np.int64)
    for i, document in enumerate(documents):
        lengths[i] = text_of(index, document).size
    return lengths
