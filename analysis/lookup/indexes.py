"""The corpus index behind each attempt of a run, where it can be found."""

import json
import os
from typing import TYPE_CHECKING, Any, Union

from exposure.errors import ExposureError

from ..audits.corpora import Summary, open_index
from ..audits.database import RunDatabase

if TYPE_CHECKING:
    from exposure import Corpus

GivenCorpus = Union["Corpus", str, os.PathLike[str], None]

_CORPORA = "SELECT DISTINCT attempt, corpus, corpus_hash FROM raw_manifest WHERE corpus IS NOT NULL"


class Indexes:
    """Each index numbers its own documents, so a unit means nothing without its attempt."""

    def __init__(self, run: RunDatabase, given: GivenCorpus = None) -> None:
        self._run = run
        self._summaries: dict[str, Summary] = {
            row["attempt"]: json.loads(row["corpus"]) | {"hash": row["corpus_hash"]}
            for row in run.rows(_CORPORA)
        }
        self._opened: dict[str, Corpus | None] = {}
        if given is not None:
            self._adopt(given)

    def of(self, attempt: str) -> "Corpus | None":
        if (summary := self._summaries.get(attempt)) is None:
            return None
        if summary["hash"] not in self._opened:
            self._opened[summary["hash"]] = open_index(self._run, summary)
        return self._opened[summary["hash"]]

    def aligned_attempts(self) -> list[str]:
        """Those that gave the model aligned steps, the newest last."""
        aligned = "attempt IN (SELECT attempt FROM steps WHERE aligned_rows > 0)"
        rows = self._run.rows(f"SELECT attempt FROM live_path WHERE {aligned} ORDER BY number")
        return [row["attempt"] for row in rows]

    def required(self, attempt: str) -> "Corpus":
        if (corpus := self.of(attempt)) is None:
            raise ExposureError(
                f"The index {self._summaries[attempt]['path']} is gone or has changed. Put it "
                "back, or give `show` and `find` its new place as --corpus."
            )
        return corpus

    def readable(self, attempt: str) -> "Corpus":
        """With its tokens, which may lie in other files."""
        corpus = self.required(attempt)
        corpus.mapped()
        return corpus

    def label(self, pieces: list[dict[str, Any]]) -> None:
        """Give each piece that was aligned its document's `name` and `hash`."""
        aligned = [piece for piece in pieces if piece["source"] is not None]
        for attempt in {piece["attempt"] for piece in aligned}:
            if (corpus := self.of(attempt)) is not None:
                own = [piece for piece in aligned if piece["attempt"] == attempt]
                labels = corpus.labels([piece["unit"] for piece in own])
                found = labels.select(["name", "hash"]).to_pylist()
                for piece, label in zip(own, found, strict=True):
                    piece.update(label)

    def _adopt(self, given: Any) -> None:
        from exposure import Corpus

        corpus = given if isinstance(given, Corpus) else Corpus(given, check_files=False)
        if corpus.hash not in {summary["hash"] for summary in self._summaries.values()}:
            cause = "another corpus" if self._summaries else "no corpus"
            raise ExposureError(
                f"{self._run.name} was recorded with {cause}, so its spans do not refer to "
                f"{corpus.path}. Pass the index that the Recorder was given, or none."
            )
        self._opened[corpus.hash] = corpus
