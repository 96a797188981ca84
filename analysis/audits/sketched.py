"""The counts of a run whose only identity is the passage sketch."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..passages.doubts import EXPLANATIONS, Doubt
from .counts import quantiles
from .database import RunDatabase
from .result import Finding, finding

_REPACKED_SHARE = 0.15
_HOLDS_DOCUMENTS = """
SELECT (SELECT count(identity) = 0 FROM manifest)
       AND (SELECT avg(boundaries) FROM sampled_rows)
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


def is_repacked(run: RunDatabase, counts: Mapping[str, Any], by_row: Mapping[str, Any]) -> bool:
    """Whether rows that passed for examples are several documents each, grouped anew in each pass.

    The turns of a chat end in an EOS too. But a template repeats little of the distinct text,
    while repacking repeats much of it more often than any row.
    """
    passages = counts["passages"]
    if counts["identity"] != "document" or not passages or not by_row["multiplicity"]:
        return False
    usual = by_row["multiplicity_quantiles"]["p50"]

    def share_above(histogram: Mapping[int, int]) -> float:
        return sum(n for seen, n in histogram.items() if seen > usual) / max(
            sum(histogram.values()), 1
        )

    if (
        share_above(passages["multiplicity"]) - share_above(by_row["multiplicity"])
        < _REPACKED_SHARE
    ):
        return False
    return bool(run.row(_HOLDS_DOCUMENTS)["holds"])


def sketch_findings(passages: Mapping[str, Any] | None) -> Iterator[Finding]:
    for doubt in map(Doubt, [Doubt.NOT_SKETCHED] if passages is None else passages["doubts"]):
        cause, fix = EXPLANATIONS[doubt]
        if doubt == Doubt.NO_BOUNDARIES and passages and passages["suspected_eos_id"] is not None:
            fix = f"Token {passages['suspected_eos_id']} seems to divide documents. {fix}"
        message = f"{cause} Totals are exact; D_unique is known only within its bounds."
        yield finding("no_unique_count", "info", message, fix, cause=doubt.value)
