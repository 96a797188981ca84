"""Evidence on whether rows are whole examples, or cuts from a stream.

Only whole examples may be identified by content hash. The audit weighs the evidence over the run.
"""

from typing import Any

import numpy as np

from ..kernels import Array, kernel
from .rows import Rows

UNKNOWN, WHOLE, TRUSTED, CUT = range(4)  # TRUSTED: packed, with no delimiter to check it by

_HEAD = 4  # rows that share this many leading tokens come from a template
_STREAK = 3  # boundaries in a row that must share a token before it passes for a delimiter
# Slots of a delimiter's state.
_TOKEN, _RUN, _SEEN = range(3)


class RowJudge:
    def __init__(self, eos_id: int, bos_id: int) -> None:
        self._known = np.array([eos_id, bos_id], np.int64)
        self._delimiters = np.zeros((2, 3), np.int64)  # how documents end, and how they begin
        self._head = np.full(_HEAD, -1, np.int32)
        self._width: int | None = None

    def memory(self) -> list[Any]:
        return [self._width, self._delimiters.tolist()]

    def recall(self, memory: list[Any]) -> None:
        self._width, self._delimiters[:] = memory

    def judge(self, rows: Rows, width: int, positions: Array, causal: bool) -> Array:
        resized = self._width not in (None, width)
        self._width = width
        return _judge(
            rows, width, positions, resized, causal, self._known, self._delimiters, self._head
        )


@kernel
def _judge(
    rows: Rows,
    width: int,
    positions: Array,
    resized: bool,
    causal: bool,
    known: Array,
    delimiters: Array,
    head: Array,
) -> Array:
    tokens, count = rows.tokens, len(rows.row_edges) - 1
    boundaries = np.zeros(count, np.int64)
    for segment in range(1, len(rows.segment_rows)):
        if rows.segment_rows[segment] == rows.segment_rows[segment - 1]:
            boundaries[rows.segment_rows[segment]] += 1
            _follow(delimiters[0], tokens[rows.segment_edges[segment] - 1])
            _follow(delimiters[1], tokens[rows.segment_edges[segment]])
    closer, opener = _delimiter(delimiters[0], known[0]), _delimiter(delimiters[1], known[1])
    # Streams keep one width. A batch that is padded, or a lone row, takes its examples' width.
    fitted = resized and (count == 1 or len(tokens) < count * width)

    verdicts = np.empty(count, np.int8)
    segment = 0
    for row in range(count):
        text = tokens[rows.row_edges[row] : rows.row_edges[row + 1]]
        if not len(text):
            verdicts[row] = UNKNOWN
            continue
        segment += boundaries[row] + 1
        predicted = rows.next_tokens[segment - 1]
        if len(text) < width or fitted:
            verdicts[row] = WHOLE
        elif positions.size and positions[row, 0] > 0 and text[0] != head[0]:
            verdicts[row] = CUT
        elif boundaries[row] and closer >= 0:
            verdicts[row] = WHOLE if closer in (text[-1], predicted) else CUT
        elif boundaries[row] and opener >= 0:
            verdicts[row] = WHOLE if text[0] == opener else CUT
        elif boundaries[row]:
            verdicts[row] = TRUSTED
        elif (len(text) >= _HEAD and (text[:_HEAD] == head).all()) or (
            causal and known[0] >= 0 and known[0] in (text[-1], predicted)
        ):
            verdicts[row] = WHOLE
        elif causal and text[0] != head[0] and head[0] >= 0 and (text[1:-1] == known[0]).any():
            verdicts[row] = CUT
        else:
            verdicts[row] = UNKNOWN
        if len(text) >= _HEAD:
            head[:] = text[:_HEAD]
    return verdicts


@kernel
def _follow(state: Array, token: int) -> None:
    state[_RUN] = state[_RUN] + 1 if state[_TOKEN] == token else 1
    state[_TOKEN] = token
    state[_SEEN] += 1


@kernel
def _delimiter(state: Array, known: int) -> int:
    """The token that the latest boundaries share, or -1."""
    settled = state[_RUN] >= _STREAK or state[_RUN] == state[_SEEN] > 1
    return int(state[_TOKEN]) if settled or (state[_SEEN] and state[_TOKEN] == known) else -1
