"""How a run's rows are read: the size of a passage, and which row edges are document edges."""

from typing import Any

import numpy as np

from ..corpus.formats.guessing import DELIMITERS
from ..kernels import Array
from ..lineage.rows import Rows
from ..lineage.wholeness import CUT, WHOLE
from .design import ROW_WINDOWS, SMALL_VOCABULARY_WINDOW, WINDOW

_SMALL_VOCABULARY = 384  # bytes, and room for special tokens
_ALIKE = 0.025  # the chance that two tokens are equal, above which 32 of them say too little
_NO_ID = -(1 << 31)  # not -1, which some models use as a placeholder
(
    CUT_EDGES,
    OWN_IF_DELIMITED,  # its end is a document's if a delimiter stands there
    OWN_END,
    OWN_IF_ALONE,  # its start too, if it holds one document
    OWN_EDGES,
) = range(5)


def choose_window(rows: Rows, shape: tuple[int, ...]) -> int:
    """From what every rank's first batch has in common."""
    tokens = rows.tokens
    if not 0 <= tokens.min() <= tokens.max() < _SMALL_VOCABULARY:
        return WINDOW
    counts = np.bincount(tokens)
    if np.dot(counts, counts - 1) <= _ALIKE * len(tokens) * (len(tokens) - 1):
        return WINDOW
    window, is_stream = SMALL_VOCABULARY_WINDOW, shape[0] > 1 and len(rows.tokens) == np.prod(shape)
    while is_stream and window > WINDOW and ROW_WINDOWS * window > shape[1] + 1:
        window //= 2
    return window


def delimiters(eos_id: int, bos_id: int) -> tuple[Any, Any, Any, Any]:
    """The EOS, the BOS, well-known end-of-text ids, and the last ids of their vocabularies.

    Beside a known EOS, only the id of its own vocabulary is tried: a chat model names the end of a
    turn. A wrong guess does no harm, because it cuts every copy of a text at the same place.
    """
    own = [_NO_ID if known < 0 else known for known in (eos_id, bos_id)]
    guesses = [
        guess if guess != bos_id and (eos_id < 0 or guess < eos_id <= last_id) else _NO_ID
        for guess, last_id in DELIMITERS.items()
    ]
    eos, bos, *guessed = np.array([*own, *guesses]).astype(np.int32)
    last_ids = np.array(list(DELIMITERS.values()), np.int32)
    return eos, np.int32(_NO_ID) if bos == eos else bos, tuple(guessed), tuple(last_ids)


class EdgeJudge:
    """Stricter than the judge of identity: each cut that passes for an end makes a new passage."""

    def __init__(self, identity: str | None) -> None:
        self._identity = identity
        self._widest = self._rows = self._ended = 0

    def memory(self) -> list[int]:
        return [self._widest, self._rows, self._ended]

    def recall(self, memory: list[int]) -> None:
        self._widest, self._rows, self._ended = memory

    def judge(self, rows: Rows, width: int, verdicts: Array) -> Array:
        ended = rows.row_edges[1:] - rows.row_edges[:-1] < width
        if self._identity == "document":
            return np.full(len(ended), OWN_EDGES, np.int8)
        if self._identity == "passage":
            return np.asarray(ended.view(np.int8) * np.int8(OWN_IF_DELIMITED))
        self._widest = max(self._widest, width)
        if width < self._widest:  # the row that set this batch's width was not truncated
            ended |= verdicts == WHOLE
        self._rows += len(ended)
        # A full row with a document running over its edge speaks against examples.
        self._ended += int(ended.sum()) - int((~ended & (verdicts == CUT)).sum())
        # A stream's last row is padded too, and begins in the middle of a document.
        quarters = 4 * max(self._ended, 0) // max(self._rows, 1)
        kind = OWN_EDGES if quarters >= 3 else OWN_IF_ALONE if quarters else OWN_END
        return np.asarray(ended.view(np.int8) * np.int8(kind))
