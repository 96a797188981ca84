"""Findings on tokens that have no identity, or an uncertain one."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from exposure.ledger.notes import is_mismatch

from .corpora import Summary
from .database import RunDatabase
from .result import Finding, finding
from .sketched import sketch_findings

_FAULTY_SHARE = 0.01
_GUESSED_SHARE = 1 / 3  # text that a corpus holds twice is ambiguous in the healthiest of runs

_SPAN_FIXES = {
    "example": "Wrap a DataLoader over a map-style dataset, or pass rec.observe(batch, ids=...).",
    "source": "Declare spans for every batch.",
    "document": "Declare spans, and labels for every token in the loss.",
}


def attribution_findings(
    run: RunDatabase, corpora: list[Summary], counts: Mapping[str, Any]
) -> Iterator[Finding]:
    if counts["identity"] == "passage":
        yield from sketch_findings(counts["passages"])
    elif corpora:
        yield from _aligned(run, corpora[-1], counts)
    elif counts["unexplained_tokens"] or counts["ambiguous_tokens"]:
        faulty = counts["unexplained_tokens"] + counts["ambiguous_tokens"]
        is_fault = faulty > _FAULTY_SHARE * _total(counts)
        yield _unattributed(counts, is_fault, _SPAN_FIXES[counts["identity"]])


def _aligned(run: RunDatabase, corpus: Summary, counts: Mapping[str, Any]) -> Iterator[Finding]:
    if run.row("SELECT sum(declared_rows) AS rows FROM steps")["rows"]:
        yield finding(
            "mixed_identity",
            "error",
            "Some rows declared their spans and others were aligned to a corpus. Their units are "
            "not comparable, so repeats are miscounted.",
            "Declare spans for every batch, or for none.",
        )
    by_placement = "SELECT placement, sum(tokens) FROM echoes GROUP BY placement"
    tokens = Counter(dict(run.db.execute(by_placement).fetchall()))
    total, unexplained = _total(counts), counts["unexplained_tokens"]
    cause = "It was made with another tokenizer or from other data, or its documents are tiny"
    fix = "Index all that the run reads, with its tokenizer."
    if counts["D_total"] < corpus["shortest_piece"] * counts["sequences"]:
        cause = f"Rows of under {corpus['shortest_piece']} tokens are too short to place"
        fix = f"Declare spans: rows of under {corpus['shortest_piece']} tokens are hard to place."
    if is_mismatch(total, unexplained, tokens["partial"]):
        share = (unexplained + tokens["partial"]) / total
        message = f"{share:.0%} of the tokens were not found in the corpus. {cause}."
        yield finding(
            "corpus_mismatch", "error", f"{message} Only the bounds hold.", fix, share=share
        )
    guessed = counts["ambiguous_tokens"] - tokens["inferred"]
    is_open = counts["D_unique_low"] < counts["D_unique_high"]
    if unexplained or (is_open and counts["ambiguous_tokens"]):
        is_fault = unexplained > _FAULTY_SHARE * total or guessed > _GUESSED_SHARE * total
        yield _unattributed(counts, is_fault, fix if unexplained else "Declared spans are exact.")


def _total(counts: Mapping[str, Any]) -> int:
    return sum(counts[f"{kind}_tokens"] for kind in ("certain", "ambiguous", "unexplained"))


def _unattributed(counts: Mapping[str, Any], is_fault: bool, fix: str) -> Finding:
    unexplained, ambiguous = counts["unexplained_tokens"], counts["ambiguous_tokens"]
    share = (unexplained + ambiguous) / _total(counts)
    return finding(
        "unattributed",
        "warning" if is_fault else "info",
        f"{share:.2%} of the tokens have no certain identity ({ambiguous:,} ambiguous, "
        f"{unexplained:,} unexplained), so D_unique is known only within its bounds.",
        fix,
        tokens=unexplained + ambiguous,
        share=share,
    )
