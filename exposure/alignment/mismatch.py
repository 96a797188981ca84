"""Says early in a run that its batches cannot be found in the corpus."""

from ..corpus.corpus import Corpus
from ..errors import warn
from ..ledger.notes import is_mismatch
from .placement import PARTIAL, UNEXPLAINED

_TOKENS, _BATCHES = 256, 3  # either is enough to judge by


class MismatchWatch:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._tokens = self._unexplained = self._partial = self._matched = 0
        self._rows = self._batches = 0
        self._warned = False

    def add(self, by_kind: list[int], matched: int, rows: int) -> None:
        latest = sum(by_kind), by_kind[UNEXPLAINED], by_kind[PARTIAL]
        self._tokens += latest[0]
        self._unexplained += latest[1]
        self._partial += latest[2]
        self._matched += matched
        self._rows += rows
        self._batches += 1
        if self._warned or not is_mismatch(*latest):
            return
        # Matches with much between them may only mean a template that is yet to be learned.
        is_plain = self._tokens >= _TOKENS and 10 * self._matched < self._tokens
        if (is_plain or self._batches >= _BATCHES) and is_mismatch(
            self._tokens, self._unexplained, self._partial
        ):
            self._warned = True
            warn(self._message())

    def _message(self) -> str:
        share = (self._unexplained + self._partial) / self._tokens
        shortest, tokenizer = self._corpus.shortest_piece, self._corpus.tokenizer
        made_with = f" ({tokenizer['name']})" if tokenizer else ""
        cause = (
            f"Was it made with another tokenizer{made_with}, "
            "or from other data? Stop now and index what this run reads"
        )
        if self._tokens < shortest * self._rows:
            cause = f"Rows of under {shortest} tokens are too short to place. Declare their spans"
        return (
            f"The batches do not match the corpus: {share:.0%} of the first {self._tokens:,} "
            f"tokens were found in no document of {self._corpus.path}. {cause}: the ledger keeps "
            "no text, so it cannot be aligned again later."
        )
