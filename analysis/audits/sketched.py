"""The counts of a run whose only identity is the passage sketch."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..passages.doubts import EXPLANATIONS, Doubt
from .counts import quantiles
from .database import RunDatabase
from .result import Finding, finding

_SHARED = 0.15  # of the distinct text
_HOLDS_DOCUMENTS = """
SELECT (SELECT avg(boundaries) FROM sampled_rows)
       > 1.25 * (SELECT count(*) FROM segments) / (SELECT sum(sequences) FROM steps) AS holds
"""


def sketched_support(passages: Mapping[str, Any] | None, total: int) -> dict[str, Any]:
    if passages is None:
        return {}
    return {
        "identity": "passage",
        "D_attributed": 0 if passages["unique"] is None else total,
        "D_unique": passages["unique"],
        "D_unique_low": passages["low"],
        "D_unique_high": passages["high"],
        "multiplicity": passages["multiplicity"],
        "multiplicity_quantiles": quantiles(passages["multiplicity"]),
    }


def are_rows_remade(run: RunDatabase, counts: Mapping[str, Any], by_row: Mapping[str, Any]) -> bool:
    """Whether rows that passed for examples are packed or cropped anew in each pass."""
    passages = counts["passages"]
    if counts["identity"] != "document" or not passages:
        return False
    if run.row("SELECT count(identity) AS given FROM manifest")["given"]:
        return False
    # Examples that are truncated stay in their place, and share little beside a template.
    is_cropped = passages["cropped"] and passages["high"] < (1 - _SHARED) * by_row["D_unique"]
    if is_cropped or passages["suspected_eos_id"] is not None:
        return _are_mostly_new(by_row)
    # The turns of a chat end in an EOS too, but only its template comes more often than its rows.
    return _outrepeated(passages, by_row) > _SHARED and bool(run.row(_HOLDS_DOCUMENTS)["holds"])


def shared_text(counts: Mapping[str, Any]) -> Iterator[Finding]:
    if counts["identity"] != "document" or not counts["passages"]:
        return
    if (share := _outrepeated(counts["passages"], counts)) > _SHARED:
        yield finding(
            "shared_text",
            "info",
            f"{share:.0%} of the distinct text came more often than the examples that hold it. "
            f"As passages, {counts['passages']['unique']:,} tokens are unique.",
            "If rows are packed or cropped anew in each pass, D_unique is too high: pass "
            "identity='passage', or corpus=.",
            share=share,
        )


def _are_mostly_new(by_row: Mapping[str, Any]) -> bool:
    return bool(by_row["multiplicity"].get(1, 0) > _SHARED * by_row["D_unique"])


def _outrepeated(passages: Mapping[str, Any], by_row: Mapping[str, Any]) -> float:
    """The share of distinct passages that came more often than most rows, less that of rows."""
    if not passages["multiplicity"] or not by_row["multiplicity"]:
        return 0.0
    usual = by_row["multiplicity_quantiles"]["p50"]
    text, rows = (
        sum(tokens for seen, tokens in histogram.items() if seen > usual) / sum(histogram.values())
        for histogram in (passages["multiplicity"], by_row["multiplicity"])
    )
    return float(text - rows)


def sketch_findings(passages: Mapping[str, Any] | None) -> Iterator[Finding]:
    for doubt in map(Doubt, [Doubt.NOT_SKETCHED] if passages is None else passages["doubts"]):
        cause, fix = EXPLANATIONS[doubt]
        if doubt == Doubt.NO_BOUNDARIES and passages and passages["suspected_eos_id"] is not None:
            fix = f"Token {passages['suspected_eos_id']} seems to divide documents. {fix}"
            fix += " If every row is a whole example, pass identity='document'."
        message = f"{cause} Totals are exact; D_unique is known only within its bounds."
        yield finding("no_unique_count", "info", message, fix, cause=doubt.value)
