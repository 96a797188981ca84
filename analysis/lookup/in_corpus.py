"""Looks for text or a document in the corpus, and then for those places in the run's spans."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pyarrow as pa

from exposure.corpus.corpus import Corpus
from exposure.corpus.formats.tokenizer import Tokenizer
from exposure.errors import ExposureError

from ..audits.database import RunDatabase, literal
from .evidence import Evidence
from .places import SCAN_LIMIT, search
from .sightings import STORED_SPANS, Place, sight
from .sought import Sought, from_tokens

# Each index that the model's steps were aligned to, with those steps' attempts.
Aligned = list[tuple[Corpus, list[str]]]

_MANY = 0.05  # of the tokens: so many short pieces may lie side by side
_UNSURE = f"""
SELECT placement, sum(stop - start) AS tokens, max(stop - start) AS longest
FROM ({STORED_SPANS}) WHERE placement NOT IN ('matched', 'inferred', 'declared') GROUP BY ALL
"""
_TOTALS = """
SELECT sum(tokens) AS tokens, sum(sequences - aligned_rows) AS unaligned FROM steps
"""
_WHAT_HIDES = {
    "unexplained": "are not in the corpus",
    "partial": "stand among text that is not in the corpus",
    "unplaced": "fit too many places to be given one",
    "guessed": "were placed by a guess",
    "inserted": "were added by the loader",
}


def text_in_corpus(
    run: RunDatabase, aligned: Aligned, sought: Sought, shortest: int | None, scan_limit: int
) -> Evidence:
    evidence = Evidence("corpus", len(sought.ids))

    def locate(corpus: Corpus) -> list[Place]:
        found = search(corpus, sought, shortest, scan_limit)
        evidence.shortest = max(found.shortest, evidence.shortest or 0)
        evidence.doubts += found.doubts
        if sought.tokenizer and not found.places and not _fits(sought.tokenizer, corpus):
            evidence.doubts.append(
                "The tokenizer does not give back the corpus's own tokens, so it may not be the "
                "one that made them."
            )
        return found.places

    if sought.forms[0].first >= sought.forms[0].stop:
        evidence.notes.append("So short a text is found as whole tokens, and not inside a word.")
    _follow(run, aligned, evidence, locate)
    evidence.doubts += _hiding_places(run, aligned, evidence, lambda: len(evidence.places) > 1)
    return evidence


def document_in_corpus(run: RunDatabase, aligned: Aligned, document: int | str) -> Evidence | None:
    """None if no corpus has it. A number is one of the newest corpus."""
    for corpus, _ in reversed(aligned):
        if (number := _number(corpus, document)) is not None:
            break
    else:
        return None
    unit, content = corpus.labels(number)["unit"][0].as_py(), corpus.hashes[number]
    [size] = corpus.lengths(number).tolist()
    if not size:
        raise ExposureError(f"Document {document!r} is empty. Pass one that has tokens.")

    def locate(other: Corpus) -> list[Place]:
        units = [unit] if other is corpus else np.flatnonzero(other.hashes == content)[:1].tolist()
        return [Place(same, 0, size, 0, size, 0) for same in units]

    def is_shared() -> bool:
        whole = from_tokens(corpus.read(number), [corpus.eos_id])
        found = (search(other, whole, evidence.shortest, SCAN_LIMIT) for other, _ in aligned)
        return any(len(each.places) > 1 or each.doubts for each in found)

    evidence = Evidence("corpus", size, shortest=min(size, corpus.shortest_piece), is_unit=True)
    _follow(run, aligned, evidence, locate)
    evidence.doubts += _hiding_places(run, aligned, evidence, is_shared)
    return evidence


def _number(corpus: Corpus, document: int | str) -> int | None:
    named = corpus.named(document).tolist() if isinstance(document, str) else []
    if len(set(corpus.labels(named)["unit"].to_pylist())) > 1:
        raise ExposureError(
            f"{len(named):,} documents are named {document!r}. Pass the number of one, such as "
            f"{named[0]} or {named[-1]}."
        )
    if named:
        return int(named[0])
    return int(document) if str(document).isdecimal() and int(document) < len(corpus) else None


def _follow(
    run: RunDatabase, aligned: Aligned, evidence: Evidence, locate: Callable[[Corpus], list[Place]]
) -> None:
    for corpus, attempts in aligned:
        places = locate(corpus)
        own = f"source IS NOT NULL AND attempt IN ({', '.join(map(literal, attempts))})"
        seen = sight(run, f"{STORED_SPANS} AND {own}", places, len(evidence.places))
        labels = corpus.labels([place.unit for place in places])
        evidence.sightings = pa.concat_tables([evidence.sightings, seen])
        evidence.places += places
        evidence.labels += labels.select(["name", "source", "copies"]).to_pylist()


def _hiding_places(
    run: RunDatabase, aligned: Aligned, evidence: Evidence, is_shared: Callable[[], bool]
) -> list[str]:
    """Trained tokens that could be it, although no span says so.

    `is_shared` says whether it, or a stretch of it, stands at several places in a corpus.
    """
    totals, doubts = run.row(_TOTALS), []
    if totals["unaligned"]:
        doubts.append(f"{totals['unaligned']:,} rows were not aligned to a corpus.")
    shortest, seeded = evidence.shortest or 1, min(corpus.shortest_piece for corpus, _ in aligned)

    def hides(placement: str, tokens: int, longest: int) -> bool:
        if placement == "inserted":
            return 2 * longest >= shortest and not evidence.is_unit
        if placement in ("unexplained", "partial") or tokens > _MANY * totals["tokens"]:
            return True
        if placement == "guessed":  # it has the tokens of its place, so text in it is counted
            return evidence.is_unit and longest >= shortest and is_shared()
        # A short piece that is unplaced stands at several places. A long one may stand at none.
        return longest >= seeded or (longest >= shortest and is_shared())

    unsure = run.rows(f"{_UNSURE} ORDER BY placement")
    return doubts + [
        f"{row['tokens']:,} trained tokens {_WHAT_HIDES[row['placement']]}, and may hold it."
        for row in unsure
        if hides(**row)
    ]


def _fits(tokenizer: Tokenizer, corpus: Corpus) -> bool:
    """Whether some documents come back much the same from being decoded and encoded again."""
    numbers = np.linspace(0, len(corpus) - 1, 8, dtype=np.int64)
    samples = [corpus.read(number, 0, 128)[:-1].tolist() for number in numbers]
    again = tokenizer.encode([tokenizer.decode(ids) for ids in samples]).to_pylist()
    before, after = ({pair for ids in side for pair in pairwise(ids)} for side in (samples, again))
    return len(before & after) >= 0.97 * len(before)
