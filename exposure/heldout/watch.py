"""The Recorder's `heldout`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..corpus.corpus import Corpus
from ..errors import ExposureError
from ..kernels import Array
from ..ledger.heldout_columns import WATCHED
from ..lineage.pieces import segment_pieces
from ..lineage.rows import FED, Rows
from .items import BREAK, given_items
from .scanner import Matches, Scanner
from .seeds import plant


class _LastRow(NamedTuple):
    """Of the batch before. An item may run on from it."""

    tokens: Array
    segment_starts: Array
    number: int
    batch: Rows | None


class HeldOutWatch:
    def __init__(
        self, given: Any, corpus: Corpus | None, special_ids: tuple[int, int, int]
    ) -> None:
        """`special_ids` are EOS, BOS and pad, with -1 for one that is not known."""
        sets = given.values() if isinstance(given, Mapping) else [given]
        if any(isinstance(one, Iterator) for one in sets):
            raise ExposureError(
                "heldout is an iterator, which reading would use up before any evaluation. "
                "Pass a list or a dataset."
            )
        items = given_items(given, corpus, special_ids)
        self.hash = WATCHED + items.hash
        self._seeds, self._table = plant(items)
        self._scanner = Scanner(self._seeds)
        self._before = _LastRow(np.full(1, BREAK, np.int32), np.zeros(1, np.int64), 0, None)
        _load_kernels()

    def items(self) -> dict[str, Any]:
        """The columns of `heldout_items`, without attempt and rank."""
        return {name: self._table[name].combine_chunks() for name in self._table.column_names}

    def scan(self, rows: Rows) -> Matches | None:
        """The columns of `heldout_matches` from `row` on, as NumPy arrays; None for no match."""
        tokens, edges, segments = rows.tokens, rows.row_edges, rows.segment_edges
        if rows.fed_tokens < len(tokens):  # a last target is the next row's first input
            unfed = np.flatnonzero(rows.flags & FED == 0)
            tokens = np.delete(tokens, unfed)
            edges, segments = (e - np.searchsorted(unfed, e) for e in (edges, segments))
        if not len(tokens):
            return None
        before, last = self._before, int(edges.searchsorted(len(tokens))) - 1
        first, seen = edges[last], len(before.tokens)
        starts = segments[segments.searchsorted(first) : -1] - first
        self._before = _LastRow(tokens[first:], starts, last, rows)
        found = self._scanner.scan(
            np.concatenate([before.tokens, tokens]),
            np.concatenate([[0], edges + seen]),
            np.concatenate([before.segment_starts, segments + seen]),
            seen,
        )
        if found is None:
            return None
        found["row"] -= 1
        self._add_last_targets(found, rows, edges)
        found["earlier"] = np.zeros(len(found["row"]), np.int64)
        if before.batch is not None and (earlier := found["row"] < 0).any():
            # That batch may have been evaluated or dropped. The hash lets the audit tell.
            certain = np.ones(len(before.batch.row_edges), bool)
            found["earlier"][earlier] = segment_pieces(before.batch, certain, True).unit[-1]
            found["row"][earlier] = before.number
        return found

    def _add_last_targets(self, found: Matches, rows: Rows, fed_edges: Array) -> None:
        """Shifting moves an example's last token out of the inputs, but it is still trained on."""
        seeds = self._seeds
        ends = seeds.edges[found["item"] + 1]
        lacks_one = seeds.edges[found["item"]] + found["stop"] == ends - 1
        for i in np.flatnonzero(lacks_one & (found["room_after"] == 0) & (found["row"] >= 0)):
            row = found["row"][i]
            after = found["row_offset"][i] + found["stop"][i] - found["start"][i]
            at = rows.row_edges[row] + after
            segment = np.searchsorted(rows.segment_edges, at) - 1
            if at == rows.segment_edges[segment + 1]:
                target = rows.next_tokens[segment]
            else:
                target = rows.tokens[at] if fed_edges[row] + after == fed_edges[row + 1] else BREAK
            found["stop"][i] += target == seeds.tokens[ends[i] - 1]


def _load_kernels() -> None:
    """Compile or load them now. On the worker, that could race a DataLoader's fork."""
    text = np.arange(1000, 1020, dtype=np.int32)
    edges = np.array([0, len(text)])
    Scanner(plant(given_items([text, text[:2]], None, ()))[0]).scan(text, edges, edges)
