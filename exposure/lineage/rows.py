"""Strips padding from a batch, and marks each remaining token's part in the loss."""

from typing import NamedTuple

import numpy as np

from ..kernels import Array, kernel

# Flags on a token.
FED = 1  # an input of the model
TARGET = 2  # a loss term predicts it
PREDICTS_BEYOND = 4  # its loss term predicts a token that follows it in the source, not in the row

# Which loss terms a batch has. The first three are the values of `Layout`.
UNSHIFTED, SHIFTED, MASKED, NEXT_TOKEN, NO_TERMS = range(5)


class Rows(NamedTuple):
    """A batch's non-padding tokens, end to end. Edges are offsets into `tokens`."""

    tokens: Array
    flags: Array
    row_edges: Array
    segment_edges: Array
    segment_rows: Array
    next_tokens: Array  # by segment: the label that lies past its end, or -1
    fed_tokens: int
    loss_terms: int
    padding_terms: int  # the loss terms that predict padding


@kernel
def scan_rows(
    ids: Array,
    labels: Array,
    mask: Array,
    positions: Array,
    terms: int,
    fed: int,
    seamless: bool,
    pad_id: int,
) -> Rows:
    rows, width = ids.shape
    tokens = np.empty(ids.size, np.int32)
    flags = np.empty(ids.size, np.uint8)
    row_edges = np.zeros(rows + 1, np.int64)
    segment_edges = np.empty(ids.size + 1, np.int64)
    segment_rows = np.empty(ids.size, np.int32)
    next_tokens = np.empty(ids.size, np.int32)
    count = segments = fed_tokens = loss_terms = padding_terms = 0
    for row in range(rows):
        previous_mask = 0
        for column in range(width):
            real = mask[row, column] if mask.size else 1
            # Some packers number the documents of a row in the attention mask.
            opens = count == row_edges[row] or (previous_mask != 0 and real != previous_mask)
            opens |= positions.size > 0 and positions[row, column] == 0
            follows_real = column > 0 and (not mask.size or mask[row, column - 1] != 0)

            if terms == SHIFTED:
                label = labels[row, column - 1] if 0 < column <= fed else -1
                is_target = label == ids[row, column] and (
                    seamless or not opens or not follows_real
                )
                if is_target and real and follows_real:
                    flags[count - 1] &= ~PREDICTS_BEYOND
                    next_tokens[segments - 1] = -1
                padding_terms += label >= 0 and not follows_real and not (is_target and real != 0)
            else:
                if terms == NEXT_TOKEN:
                    is_target = follows_real and real != 0 and column <= fed
                elif terms == UNSHIFTED:
                    is_target = labels[row, column] >= 0 and 0 < column <= fed
                else:
                    is_target = terms == MASKED and labels[row, column] >= 0 and column < fed
                loss_terms += is_target
                padding_terms += is_target and not real

            if real:
                if opens:
                    segment_edges[segments], segment_rows[segments] = count, row
                    next_tokens[segments] = -1
                    segments += 1
                tokens[count] = ids[row, column]
                flags[count] = FED * (column < fed) + TARGET * is_target
                fed_tokens += column < fed
                previous_mask = real
                count += 1

            if terms == SHIFTED and column < fed and labels[row, column] >= 0:
                loss_terms += 1
                if not real:
                    padding_terms += column == width - 1
                elif _predicts_padding(ids, labels, mask, row, column, pad_id):
                    padding_terms += 1
                else:
                    flags[count - 1] |= PREDICTS_BEYOND  # until the next column claims it
                    next_tokens[segments - 1] = labels[row, column]
        row_edges[row + 1] = count
    segment_edges[segments] = count
    return Rows(
        tokens[:count],
        flags[:count],
        row_edges,
        segment_edges[: segments + 1],
        segment_rows[:segments].copy(),
        next_tokens[:segments],
        fed_tokens,
        loss_terms,
        padding_terms,
    )


@kernel
def _predicts_padding(
    ids: Array, labels: Array, mask: Array, row: int, column: int, pad_id: int
) -> bool:
    label, after = labels[row, column], column + 1
    if after == ids.shape[1]:
        return bool(label == pad_id)
    if not mask.size or mask[row, after]:
        return False
    # Padding that is itself labelled was not masked out of the loss.
    return bool(label == pad_id or (label == ids[row, after] and labels[row, after] >= 0))
