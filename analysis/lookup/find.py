"""From text or a document to the steps that trained on it."""

from dataclasses import replace
from numbers import Integral
from typing import Any

from exposure.checks import whole_number
from exposure.corpus.corpus import Corpus
from exposure.corpus.formats.tokenizer import Tokenizer
from exposure.errors import ExposureError

from ..audits.database import ResumeSteps, RunDatabase, RunPath, Scope, opened
from ..audits.gaps import find_gaps
from .by_name import unit_in_ledger
from .decoding import open_tokenizer, require_same_vocabulary, why_no_tokenizer
from .evidence import Evidence, Found
from .in_corpus import Aligned, document_in_corpus, text_in_corpus
from .indexes import GivenCorpus, Indexes
from .places import SCAN_LIMIT
from .sought import Sought, from_text, from_tokens


def find(
    run: RunPath,
    text: str | None = None,
    *,
    document: int | str | None = None,
    tokens: Any = None,
    corpus: GivenCorpus = None,
    tokenizer: Any = None,
    until_step: int | None = None,
    shortest_match: int | None = None,
    scan_limit: int | None = None,
    resume_step: ResumeSteps = None,
) -> Found:
    """Whether the model has seen `text`, the ids `tokens`, or a `document`, by name or number."""
    _require_one(text, document, tokens)
    scan_limit = SCAN_LIMIT if scan_limit is None else whole_number("The scan limit", scan_limit)
    if shortest_match is not None:
        shortest_match = max(whole_number("The shortest match", shortest_match), 1)
    with opened(run, Scope(until_step, resume_step=resume_step)) as ledger:
        aligned, lost = _open_corpora(Indexes(ledger, corpus))
        used = None
        if document is not None:
            evidence = _document(ledger, aligned, lost, document)
        elif ledger.row("FROM run_identity")["identity"] in (None, "example"):
            is_empty = not ledger.rows("FROM steps WHERE sequences > 0 LIMIT 1")
            evidence = Evidence(doubts=["This run's batches are not tokens."] * (not is_empty))
        else:
            newest = aligned[-1][0] if aligned else None
            if (used := open_tokenizer(newest, tokenizer)) is None and text is not None:
                causes = " ".join([*lost, why_no_tokenizer(newest)])
                raise ExposureError(f"Cannot tokenize the text. {causes}")
            ends, bos, pad = _delimiters(ledger, used)
            if text is None or used is None:
                sought = from_tokens(tokens, [*ends, *bos, *pad])
            else:
                sought = from_text(text, used)
                for other, _ in aligned[:-1]:
                    require_same_vocabulary(used, other)
            if aligned:
                evidence = text_in_corpus(ledger, aligned, sought, shortest_match, scan_limit)
            else:
                from .in_ledger import text_in_ledger  # its kernels take time to import

                evidence = text_in_ledger(ledger, sought, ends, bos)
        evidence.doubts += lost + [gap["message"] for gap in find_gaps(ledger).findings]
        found = evidence.conclude(ledger.name)
        return found if used is None else _with_text(found, sought, used)


def _require_one(text: Any, document: Any, tokens: Any) -> None:
    if sum(given is not None for given in (text, document, tokens)) != 1:
        raise ExposureError("Pass one thing to find: text, --file, --tokens or --document.")
    if not isinstance(text, str | None):
        raise ExposureError(f"The text is a {type(text).__name__}. Pass a string, or tokens=.")
    if not isinstance(document, str | Integral | None) or isinstance(document, bool):
        raise ExposureError(f"The document is {document!r:.60}. Pass its name or its number.")
    if isinstance(given := document if text is None else text, str):
        try:
            given.encode()
        except UnicodeError:
            raise ExposureError(f"{given!r:.60} is not valid Unicode. Pass UTF-8.") from None


def _open_corpora(indexes: Indexes) -> tuple[Aligned, list[str]]:
    """Those that can be read, the newest last, and why the others cannot."""
    attempts: dict[Corpus, list[str]] = {}
    lost = []
    for attempt in indexes.aligned_attempts():
        try:
            corpus = indexes.readable(attempt)
        except ExposureError as error:
            lost.append(str(error))
        else:
            attempts[corpus] = [*attempts.pop(corpus, []), attempt]
    return list(attempts.items()), list(dict.fromkeys(lost))


def _document(run: RunDatabase, aligned: Aligned, lost: list[str], document: int | str) -> Evidence:
    if (evidence := document_in_corpus(run, aligned, document)) is not None:
        return evidence
    evidence = unit_in_ledger(run, document)
    if evidence.places or not (aligned or lost):
        return evidence
    if lost:
        raise ExposureError(lost[0])
    raise ExposureError(
        f"The corpus has no document {document!r}. Pass a name as `exposure show` prints it, a "
        f"number from 0 to {len(aligned[-1][0]) - 1}, or the document's text."
    )


def _delimiters(run: RunDatabase, tokenizer: Tokenizer | None) -> list[list[int]]:
    """The ids that may end a document, begin one, and pad."""
    rows = run.rows("SELECT eos_id, suspected_eos_id, bos_id, pad_id FROM manifest")
    eos, suspected, bos, pad = ([row[name] for row in rows] for name in rows[0])
    ends = [*eos, tokenizer.eos_id if tokenizer else None, *suspected]
    return [[t for t in dict.fromkeys(ids) if t is not None and t >= 0] for ids in (ends, bos, pad)]


def _with_text(found: Found, sought: Sought, tokenizer: Tokenizer) -> Found:
    texts = (tokenizer.decode(sought.ids[part["start"] : part["stop"]]) for part in found.parts)
    return replace(found, parts=[p | {"text": t} for p, t in zip(found.parts, texts, strict=True)])
