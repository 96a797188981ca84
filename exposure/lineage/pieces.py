"""Pieces of rows, each with its unit and its loss targets: the rows of `spans` and `segments`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..hashing import content_hash, token_term
from ..kernels import Array, kernel
from .rows import FED, PREDICTS_BEYOND, TARGET, Rows


@dataclass
class Pieces:
    row: Array
    unit: Array
    start: Array
    length: Array
    certain: Array
    target_counts: Array  # how many of `targets` belong to each piece
    targets: Array  # [start, stop) pairs, as offsets from the piece's start
    placements: Array | None = None  # of spans, as in schema.PLACEMENT_CODES
    names: pa.Array | None = None
    # Of aligned spans: a row each for `echo`, `places` and `settles`, with 0 for null.
    echoes: Array | None = None


def segment_pieces(rows: Rows, certain: Array, with_next_tokens: bool) -> Pieces:
    hashes = _content_hashes(rows.tokens, rows.segment_edges, rows.next_tokens, with_next_tokens)
    lengths, counts, targets = measure(rows.flags, rows.segment_edges)
    starts = np.zeros(len(hashes), np.int64)
    return Pieces(
        rows.segment_rows, hashes, starts, lengths, certain[rows.segment_rows], counts, targets
    )


@kernel
def measure(flags: Array, edges: Array) -> tuple[Array, Array, Array]:
    """For the pieces between `edges`: their input lengths, and their runs of targets."""
    pieces = len(edges) - 1
    lengths = np.zeros(pieces, np.int64)
    counts = np.zeros(pieces, np.int32)
    runs = np.empty(len(flags) + 2 * pieces, np.int32)
    filled = 0
    for piece in range(pieces):
        first, size = edges[piece], edges[piece + 1] - edges[piece]
        before, fed = filled, 0
        inside = predicted = False
        for offset in range(size + 2):
            flag = flags[first + offset] if offset < size else 0
            if (predicted or flag & TARGET != 0) != inside:
                inside = not inside
                runs[filled] = offset
                filled += 1
            predicted = flag & PREDICTS_BEYOND != 0
            fed += flag & FED
        lengths[piece], counts[piece] = fed, (filled - before) // 2
    return lengths, counts, runs[:filled].copy().reshape(-1, 2)


@kernel
def _content_hashes(
    tokens: Array, edges: Array, next_tokens: Array, with_next_tokens: bool
) -> Array:
    hashes = np.empty(len(edges) - 1, np.uint64)
    for piece in range(len(hashes)):
        text = tokens[edges[piece] : edges[piece + 1]]
        hashes[piece] = content_hash(text)
        # Shifting moves an example's last token out of the inputs, but it is still the example's.
        if with_next_tokens and next_tokens[piece] >= 0:
            hashes[piece] += token_term(next_tokens[piece], len(text))
    return hashes.view(np.int64)
