"""What a next-token loss was never shown: the EOS, or any token of an example."""

from ..kernels import ABSENT, Array, kernel
from .batch import Layout, TokenBatch
from .pieces import Pieces
from .wholeness import CUT


class LabelCounter:
    """Serves one run, whose batches may show another EOS than the one that was named."""

    def __init__(self, eos_id: int) -> None:
        self._named = self._eos_id = eos_id
        self._padded = self._closed = 0  # rows, and those whose text ends in their padding's id

    def count(
        self, batch: TokenBatch, labels: Array, layout: Layout, segments: Pieces, verdicts: Array
    ) -> tuple[int, ...]:
        """In the order of schema.LABEL_COUNTS."""
        mask = ABSENT if batch.attention_mask is None else batch.attention_mask
        padded, closed, padding_id = _closed_by_padding(batch.ids, mask)
        self._padded, self._closed = self._padded + padded, self._closed + closed
        # An id that pads may also be a word, as 0 often is, and end a few texts by chance.
        if 2 * self._closed < self._padded:
            self._eos_id = self._named
        elif closed:
            self._eos_id = padding_id
        first = int(layout == Layout.UNSHIFTED)
        eos = _eos(batch.ids, labels, first, batch.fed + first, self._eos_id)
        return eos + _untargeted(segments.row, segments.length, segments.target_counts, verdicts)


@kernel
def _closed_by_padding(ids: Array, mask: Array) -> tuple[int, int, int]:
    """Rows with text and padding, those whose text ends in the padding's id, and that id."""
    padded, closed, padding_id = 0, 0, -1
    rows, width = mask.shape
    for row in range(rows):
        stop = width
        while stop and not mask[row, stop - 1]:
            stop -= 1
        if stop and (stop < width or not mask[row, 0]):
            padded += 1
            if ids[row, stop - 1] == ids[row, stop % width]:
                closed, padding_id = closed + 1, ids[row, stop - 1]
    return padded, closed, padding_id


@kernel
def _eos(ids: Array, labels: Array, first: int, stop: int, eos_id: int) -> tuple[int, int]:
    """Rows that hold the EOS past column 0, and labels in columns [first, stop) that are it."""
    rows = targets = 0
    for row in range(len(ids) if eos_id >= 0 else 0):
        rows += _occurrences(ids[row, 1:], eos_id) > 0
        targets += _occurrences(labels[row, first:stop], eos_id)
    return rows, targets


@kernel
def _occurrences(values: Array, wanted: int) -> int:
    count = 0
    for at in range(len(values)):
        count += values[at] == wanted
    return count


@kernel
def _untargeted(rows: Array, lengths: Array, runs: Array, verdicts: Array) -> tuple[int, int, int]:
    examples = untargeted = tokens = 0
    for segment in range(len(rows)):
        if lengths[segment] >= 2 and verdicts[rows[segment]] != CUT:
            examples += 1
            if not runs[segment]:
                untargeted, tokens = untargeted + 1, tokens + lengths[segment]
    return examples, untargeted, tokens
