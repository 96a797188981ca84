"""Hands a corpus's signatures to datasketch, and finds similar documents through its index."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ..corpus.collector import MAX_TOKEN_ID
from ..errors import ExposureError
from ..kernels import Array
from .settings import SCHEME, Settings
from .shingles import contents_of, jaccard, shingle_hash
from .signatures import sign

if TYPE_CHECKING:
    from datasketch import LeanMinHash, MinHashLSH

    from ..corpus.corpus import Corpus

_DOCUMENTS_AT_ONCE = 1 << 12


class Lookup:
    """A `document` is its number in the corpus, or any sequence of token ids."""

    hashfunc = staticmethod(shingle_hash)

    def __init__(self, corpus: "Corpus", settings: Settings) -> None:
        self.settings, self._corpus = settings, corpus
        self._permutations = settings.permutation_table()

    def signatures(self, numbers: Any = None) -> Array:
        """A row of uint32 for each document, or each of `numbers`."""
        return self._sign(self._contents(numbers))

    def minhash(self, document: Any) -> "LeanMinHash":
        content, _tokens = self._content(document)
        return self._lean(self._sign(content)[0])

    @cached_property
    def lsh(self) -> "MinHashLSH":
        """Holds every unit under its number, in memory."""
        from datasketch import MinHashLSH

        settings = self.settings
        lsh = MinHashLSH(num_perm=settings.permutations, params=(settings.bands, settings.rows))
        units = np.flatnonzero(self._corpus.index.array("origins") < 0)
        for first in range(0, len(units), _DOCUMENTS_AT_ONCE):
            part = units[first : first + _DOCUMENTS_AT_ONCE]
            for unit, signature in zip(part.tolist(), self.signatures(part), strict=True):
                lsh.insert(unit, self._lean(signature), check_duplication=False)
        return lsh

    def similar(self, document: Any) -> pa.Table:
        """The units at the threshold or above, nearest first, with their exact `similarity`."""
        content, _tokens = self._content(document)
        units = np.sort(np.array(self.lsh.query(self._lean(self._sign(content)[0])), np.int64))
        one, shingle = tuple(content[0]), self.settings.shingle
        found = np.array([jaccard(one, tuple(other), shingle) for other in self._contents(units)])
        order = np.argsort(-found, kind="stable")
        order = order[found[order] >= self.settings.threshold]
        return self._corpus.documents(units[order]).append_column("similarity", [found[order]])

    def _sign(self, contents: Array) -> Array:
        return sign(contents, self.settings.shingle, self._permutations)

    def _lean(self, signature: Array) -> "LeanMinHash":
        from datasketch import LeanMinHash

        return LeanMinHash(seed=self.settings.seed, hashvalues=signature, scheme=SCHEME)

    def _contents(self, numbers: Any) -> Array:
        return contents_of(self._corpus.index.record, self._corpus.checked_numbers(numbers))[0]

    def _content(self, document: Any) -> tuple[Array, Array | None]:
        """Also the tokens that the content points into, which the caller must hold on to."""
        tokens = _as_integers(document)
        if tokens.ndim == 0:
            return self._contents(tokens.reshape(1)), None
        index = self._corpus.index.record
        tokens = tokens[: len(tokens) - int(index["closer"] in tokens[-1:])]
        tokens = np.ascontiguousarray(tokens[int(index["eos_id"] in tokens[:1]) :], np.int32)
        return np.array([[tokens.ctypes.data, tokens.itemsize, len(tokens)]], np.int64), tokens


def _as_integers(document: Any) -> Array:
    try:
        tokens = np.asarray(bytearray(document) if isinstance(document, bytes) else document)
    except (ValueError, TypeError):
        tokens = np.asarray(None)
    is_whole = tokens.dtype.kind in "iu"
    if tokens.shape == (0,) or (is_whole and tokens.ndim == 0):
        return tokens
    if is_whole and tokens.ndim == 1 and 0 <= tokens.min() <= tokens.max() <= MAX_TOKEN_ID:
        return tokens
    raise ExposureError(
        f"This {type(document).__name__} is not a document. Pass a document's number, or one "
        f"sequence of token ids from 0 to {MAX_TOKEN_ID:,}."
    )
