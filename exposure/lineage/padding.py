"""Finds padding in batches that have no attention mask."""

from collections import Counter

import numpy as np

from ..kernels import Array, kernel

# A closing run of one token this long looks like padding: with loss terms, and without.
_SUSPECT_RUN = 8
_SUSPECT_UNLABELLED_RUN = 4
# For `pad_id` and for any other token: the shortest inner run that speaks for text, and the number
# and share of rows that the token must close.
_NAMED, _UNNAMED = (2, 3, 0.02), (4, 8, 0.2)
_CLOSING_PER_INNER = 4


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


class PaddingWatch:
    """Judges over a whole run whether the runs of one token that end its rows are padding.

    Text has such runs too, of spaces say, but then also in the midst of rows.
    """

    def __init__(self, pad_id: int) -> None:
        self._pad_id = pad_id
        self._rows = 0
        self._closing: Counter[int] = Counter()
        self._inner: Counter[int] = Counter()

    def looks_padded(self, ids: Array, labels: Array) -> bool:
        """For a batch in which no padding was found."""
        self._rows += len(ids)
        closing = Counter(_closing_tokens(ids, labels, self._pad_id).tolist())
        self._closing.update(closing)
        is_padded = False
        for token in closing:
            run, rows, share = _NAMED if token == self._pad_id else _UNNAMED
            self._inner[token] += _inner_runs(ids, token, run)
            is_padded |= self._closing[token] >= max(
                rows, share * self._rows, _CLOSING_PER_INNER * self._inner[token]
            )
        return is_padded


@kernel
def _closing_tokens(ids: Array, labels: Array, pad_id: int) -> Array:
    """The token of each row that ends as padded rows do."""
    rows, width = ids.shape
    tokens, count = np.empty(rows, np.int32), 0
    for row in range(rows if width else 0):
        token, run, unlabelled = ids[row, width - 1], 0, 0
        while run < width and ids[row, width - 1 - run] == token:
            unlabelled += labels.size > 0 and labels[row, width - 1 - run] < 0
            run += 1
        is_long = run >= _SUSPECT_RUN or unlabelled >= _SUSPECT_UNLABELLED_RUN
        if (run >= 2 and token == pad_id) or (is_long and run < width):
            tokens[count] = token
            count += 1
    return tokens[:count]


@kernel
def _inner_runs(ids: Array, token: int, shortest: int) -> int:
    """Runs of `token` that another token follows."""
    count = 0
    for row in range(len(ids)):
        run = 0
        for column in range(ids.shape[1]):
            is_token = ids[row, column] == token
            count += run >= shortest and not is_token
            run = run + 1 if is_token else 0
    return count


@kernel
def _unlabelled(labels: Array, row: int, column: int) -> bool:
    return bool(not labels.size or labels[row, column] < 0)
