"""What a run covered of each unit, beside what the corpus holds of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from exposure.errors import ExposureError
from exposure.kernels import Array

from ..audits.corpora import Summary, open_index
from ..audits.coverage import Coverage
from ..audits.database import RunDatabase

# A loader may leave out a document's EOS, and shifted labels its last token.
_END_TOKENS = 2


class Holdings:
    """The corpus's side. What needs the index is None once that is gone."""

    def __init__(self, run: RunDatabase, corpora: Sequence[Summary]) -> None:
        self.summary = corpora[0] if len(corpora) == 1 else None
        self.sources = list(dict.fromkeys(name for known in corpora for name in known["sources"]))
        self._index = None if self.summary is None else open_index(run, self.summary)
        self.has_copies = any(known["documents"] > known["units"] for known in corpora)
        self.knows_copies = self._index is not None or not self.has_copies

    def copies(self, units: Array) -> Array:
        if self._index is None or not self.has_copies:
            return np.ones(len(units), np.int64)
        return self._index.copies(units)

    def source_starts(self) -> Array:
        """The number of each source's first document, where sources follow one another."""
        sources = self.summary["sources"].values() if self.summary else ()
        return np.cumsum([source["documents"] for source in sources])[:-1]

    def lengths(self, units: Array) -> Array | None:
        try:
            return None if self._index is None else self._index.lengths(units)
        except ExposureError:  # its token files have moved
            return None


@dataclass
class Seen:
    """By unit, in the order of the coverage's pieces."""

    coverage: Coverage
    holdings: Holdings

    def pieces(self, name: str) -> Array:
        return np.asarray(self.coverage.pieces[name].to_numpy())

    def units(self, name: str) -> Array:
        return np.asarray(self.coverage.units[name].to_numpy())[self._trained]

    @cached_property
    def _trained(self) -> Array:
        return np.asarray(self.coverage.units["tokens"].to_numpy() > 0)

    @cached_property
    def first_pieces(self) -> Array:
        units = self.pieces("unit")
        return np.flatnonzero(np.concatenate([[True], units[1:] != units[:-1]]))

    @cached_property
    def copies(self) -> Array:
        return self.holdings.copies(self.units("unit"))

    @cached_property
    def lengths(self) -> Array | None:
        return self.holdings.lengths(self.units("unit"))

    @cached_property
    def rounds(self) -> Array:
        """By piece: in how many passes a healthy loader would have given it so often."""
        times = self.pieces("multiplicity")
        if self.copies.max() == 1:
            return times
        copies = np.repeat(self.copies, np.diff(self.first_pieces, append=len(times)))
        return np.asarray(-(-times // copies))

    @cached_property
    def sizes(self) -> Array:
        return np.asarray(self.pieces("stop") - self.pieces("start"))

    @cached_property
    def missing(self) -> Array:
        """Tokens of each unit that were never trained on. This needs `lengths`."""
        return np.asarray(self.lengths - self.units("unique_tokens"))

    @cached_property
    def cuts(self) -> tuple[Array, Array, Array]:
        """The units of which only a head was seen, only a tail, and both without the middle."""
        starts = self.pieces("start")[self.first_pieces]
        stops = self.pieces("stop")[np.append(self.first_pieces[1:], 0) - 1]
        unique, is_cut = self.units("unique_tokens"), self.missing > _END_TOKENS
        has_head = is_cut & (starts == 0)
        has_tail = is_cut & (stops >= unique + self.missing - _END_TOKENS)
        is_one_piece = unique == stops - starts
        return has_head & is_one_piece, has_tail & is_one_piece, has_head & has_tail

    @cached_property
    def end_tokens(self) -> Array:
        return np.where(self.missing <= _END_TOKENS, self.missing, 0)

    def by_source(self, values: Array) -> Array:
        sums = np.bincount(self.units("label"), values, max(len(self.holdings.sources), 1))
        return sums.astype(np.int64)
