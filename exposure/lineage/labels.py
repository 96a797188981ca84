"""Tells from the values whether labels are unshifted, shifted or masked-LM.

Field names cannot: `labels` is unshifted for Hugging Face and shifted for Megatron.
"""

from dataclasses import dataclass

import numpy as np

from ..kernels import ABSENT, Array, kernel
from .batch import Layout, TokenBatch

DECISIVE_LABELS = 16  # fewer can match a wrong layout by chance


@dataclass(frozen=True)
class Reading:
    layout: Layout
    related: bool  # the labels are tokens of this text, not tags
    seamless: bool  # shifted after packing, so that a document's last label is the next one's token


class LabelReader:
    """Remembers what clear batches showed, for batches too small to tell."""

    def __init__(self, pad_id: int) -> None:
        self._pad_id = pad_id
        self._learned: Layout | None = None

    def read(self, batch: TokenBatch, labels: Array) -> Reading:
        mask = ABSENT if batch.attention_mask is None else batch.attention_mask
        labelled, same, checkable, follows = _compare(batch.ids, labels, mask, self._pad_id)
        seamless = follows == checkable
        mostly_follows = 2 * follows > checkable or not checkable
        expected = batch.layout if batch.layout_known or self._learned is None else self._learned

        def fits(layout: Layout) -> bool:
            if layout == Layout.SHIFTED:
                return mostly_follows and (seamless or same < labelled)
            return same == labelled or (layout == Layout.MASKED and _masked(batch, labels))

        if batch.layout_known:
            return Reading(expected, expected == Layout.MASKED or fits(expected), seamless)
        if expected == Layout.MASKED and labelled < DECISIVE_LABELS:
            return Reading(expected, True, seamless)
        for layout in (expected, *Layout):
            if fits(layout):
                if labelled >= DECISIVE_LABELS or layout == Layout.MASKED:
                    self._learned = layout
                return Reading(layout, True, seamless)
        return Reading(batch.layout, False, seamless)


def _masked(batch: TokenBatch, labels: Array) -> bool:
    """Most altered inputs are one token, which stands nowhere else."""
    altered = (labels >= 0) & (labels != batch.ids)
    tokens, counts = np.unique(batch.ids[altered], return_counts=True)
    most = counts.max()
    if 2 * most < counts.sum() or (most == 1 and batch.layout == Layout.SHIFTED):
        return False
    return bool(np.count_nonzero(batch.ids == tokens[counts.argmax()]) == most)


@kernel
def _compare(ids: Array, labels: Array, mask: Array, pad_id: int) -> tuple[int, int, int, int]:
    """Count labels, those equal to their input, those with a next input, and those equal to it."""
    labelled = same = checkable = follows = 0
    rows, width = ids.shape
    for row in range(rows):
        for column in range(width):
            counts = labels[row, column] >= 0
            labelled += counts
            same += counts & (labels[row, column] == ids[row, column])
        for column in range(width - 1):
            counts = (labels[row, column] >= 0) & (ids[row, column + 1] != pad_id)
            if mask.size:
                counts &= mask[row, column + 1] != 0
            checkable += counts
            follows += counts & (labels[row, column] == ids[row, column + 1])
    return labelled, same, checkable, follows
