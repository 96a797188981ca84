"""Finds padding in batches that have no attention mask."""

import numpy as np

from ..kernels import Array, kernel

# A closing run of one token this long looks like padding: with loss terms, and without.
_SUSPECT_RUN = 16
_SUSPECT_UNLABELLED_RUN = 4


@kernel
def mask_from_pad_id(
    ids: Array, labels: Array, positions: Array, pad_id: int, is_delimiter: bool
) -> Array:
    """0 on each row's leading and trailing run of unlabelled `pad_id`."""
    mask = np.ones(ids.shape, np.int32)
    rows, width = ids.shape
    for row in range(rows):
        first, stop = 0, width
        while stop and ids[row, stop - 1] == pad_id and _unlabelled(labels, row, stop - 1):
            stop -= 1
        while first < stop and ids[row, first] == pad_id and _unlabelled(labels, row, first):
            first += 1
        if is_delimiter and not labels.size and stop:
            # No labels tell the text's own delimiter from padding, and a stream must stay whole.
            stop = min(stop + 1, width)
            first = 0 if first == 1 else first
        elif is_delimiter and positions.size and stop and (positions[row, 1:stop] == 0).any():
            # In a packed row, a delimiter that is numbered with a document belongs to it.
            goes_on = stop < width and positions[row, stop] == positions[row, stop - 1] + 1
            stop += goes_on and ids[row, stop - 1] != pad_id
            first -= first > 0 and positions[row, first - 1] == 0 and positions[row, first] == 1
        mask[row, :first] = 0
        mask[row, stop:] = 0
    return mask


@kernel
def looks_padded(ids: Array, labels: Array, pad_id: int) -> bool:
    """Whether rows in which no padding was found end as padded rows do."""
    rows, width = ids.shape
    suspects = 0
    for row in range(rows):
        run = unlabelled = 0
        while run < min(width, _SUSPECT_RUN) and ids[row, width - 1 - run] == ids[row, width - 1]:
            unlabelled += labels.size > 0 and labels[row, width - 1 - run] < 0
            run += 1
        if run >= 2 and ids[row, width - 1] == pad_id:
            return True
        suspects += run >= _SUSPECT_RUN or unlabelled >= _SUSPECT_UNLABELLED_RUN
    return suspects > 0 and 2 * suspects >= rows


@kernel
def _unlabelled(labels: Array, row: int, column: int) -> bool:
    return bool(not labels.size or labels[row, column] < 0)
