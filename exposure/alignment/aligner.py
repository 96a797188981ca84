"""Aligns one run's batches to its corpus."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..corpus.corpus import Corpus
from ..kernels import Array
from ..ledger.schema import PLACEMENT_CODES
from ..lineage.pieces import Pieces, measure
from ..lineage.rows import Rows
from .insertions import Insertions
from .mismatch import MismatchWatch
from .neighbours import expect_corpus_start, initial_trust
from .outcome import ECHO, EDGE, KIND, ROW, SETTLES, START, UNIT, conclude
from .placement import (
    CERTAIN,
    FIRST_PIECE,
    INSERTED,
    PARTIAL,
    PIECE,
    PLACEMENTS,
    PREVIOUS,
    WORK,
)
from .review import review
from .splitting import split_rows

_CODES = np.array([PLACEMENT_CODES[placement] for placement in PLACEMENTS], np.int8)
_RELEARNINGS = 3
_PROGRESS = ("draws", "abuts", "document", "position")


class Aligner:
    def __init__(self, corpus: Corpus, special_ids: Iterable[int]) -> None:
        self.corpus = corpus
        self._insertions = Insertions(special_ids)
        self._works = np.zeros(1, WORK)
        self._met = np.zeros(len(corpus), np.uint8)
        self._works["met"] = self._met.ctypes.data
        self._pieces = np.zeros(FIRST_PIECE, PIECE)
        expect_corpus_start(self._pieces[PREVIOUS])
        self._trust = initial_trust()
        self._works["document"] = -1
        self._watch = MismatchWatch(corpus)

    def spans(self, rows: Rows, width: int, certain: bool) -> Pieces:
        """Targets that turn out not to be the source's are taken out of `rows.flags`."""
        columns, by_kind, matched = self.align(rows, width)
        self._watch.add(by_kind.tolist(), matched, len(rows.row_edges) - 1)
        lengths, target_counts, targets = measure(rows.flags, columns[EDGE])
        columns = columns[:, :-1]
        kinds = columns[KIND] if certain else np.minimum(columns[KIND], PARTIAL)
        return Pieces(
            columns[ROW],
            columns[UNIT],
            columns[START],
            lengths,
            (kinds == CERTAIN) | ((kinds == INSERTED) & (columns[ECHO] == 0)),
            target_counts,
            targets,
            _CODES[kinds],
            echoes=columns[ECHO : SETTLES + 1] * certain,
        )

    def memory(self) -> list[Any]:
        """What the next batch's alignment depends on, in plain numbers."""
        progress = [int(self._works[0][name]) for name in _PROGRESS]
        previous = self._pieces[PREVIOUS].tolist()
        return [previous, progress, self._trust.tolist(), self._insertions.memory()]

    def recall(self, memory: list[Any]) -> None:
        previous, progress, trust, insertions = memory
        self._pieces[PREVIOUS], self._trust[:] = tuple(previous), trust
        for name, value in zip(_PROGRESS, progress, strict=True):
            self._works[name] = value
        self._insertions.recall(insertions)

    def align(self, rows: Rows, width: int) -> tuple[Array, Array, int]:
        """The columns of the pieces, their tokens by kind, and the tokens that matched at all."""
        if len(self._pieces) <= FIRST_PIECE + len(rows.tokens):
            # Room for a piece a token, of which only the pages written to take memory.
            grown = np.zeros(FIRST_PIECE + 2 * len(rows.tokens) + 1, PIECE)
            grown[PREVIOUS], self._pieces = self._pieces[PREVIOUS], grown
        state = self.corpus.index.records, self._works, self._pieces
        edges = rows.segment_edges
        for _ in range(_RELEARNINGS):
            texts = rows.tokens, self._insertions.strings
            split_rows(*state, *texts, rows.flags, rows.row_edges, edges, rows.segment_rows, width)
            gaps, pieces, tokens = review(*state)
            if not self._insertions.learn(rows.tokens, gaps, pieces):
                break
        found = conclude(*state, self._trust, self._met, rows.flags, edges, rows.next_tokens)
        return *found, tokens
