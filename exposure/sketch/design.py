"""What the recorder and the audit must agree on. Stored ledgers depend on all of it."""

from enum import Enum

import numpy as np

from ..kernels import Array

WINDOW, SMALL_VOCABULARY_WINDOW = 32, 128
ROW_WINDOWS = 4  # rows that are cut shorter than this many windows give only bounds
MOST_ODDS = 0.36  # that an edge cuts a passage: a little over those in such a row
OFFSETS = 4  # row offsets kept for a passage: one seen at more is all but sure to be seen
EVERY_HASH = (1 << 64) - 1


class Sample(str, Enum):
    DISTINCT = "distinct"  # for the unique count: a row for each new offset
    COUNTED = "counted"  # for the histogram: a part of the above, with how often each was seen
    HOT = "hot"  # counted too, and drawn more densely, from passages that recur quickly
    EDGE = "edge"  # a few tokens at a row's edge, which show rows that overlap


# Each keeps the passages with the least hashes. 65,536 give a standard error of 0.4%.
SIZES = {
    Sample.DISTINCT: 1 << 16,
    Sample.COUNTED: 1 << 14,
    Sample.HOT: 1 << 14,
    Sample.EDGE: 1 << 14,
}
SAMPLED_ROWS = 1 << 13


def credit(odds: Array, offsets: Array) -> Array:
    """How many passages each one stands for, with those like it that edges always cut.

    Over all that the edges might have done, this has mean 1 however often the passage was trained
    on. It is Good and Toulmin's estimator of unseen species.
    """
    return np.asarray(1 - (-odds) ** np.maximum(offsets, 1))


def is_short(cut: Array, lengths: Array, window: int | Array) -> Array:
    return np.asarray(cut & (lengths < ROW_WINDOWS * window - 1))  # shifting takes one token


def edge_gram(window: int) -> int:
    return max(window // 8, 1)
