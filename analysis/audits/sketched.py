"""The counts of a run whose only identity is the passage sketch."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..passages.doubts import EXPLANATIONS, Doubt
from .counts import quantiles
from .result import Finding, finding


def sketched_support(passages: Mapping[str, Any] | None, total: int) -> dict[str, Any]:
    if passages is None:
        return {}
    return {
        "D_attributed": 0 if passages["unique"] is None else total,
        "D_unique": passages["unique"],
        "D_unique_low": passages["low"],
        "D_unique_high": passages["high"],
        "multiplicity": passages["multiplicity"],
        "multiplicity_quantiles": quantiles(passages["multiplicity"]),
    }


def sketch_findings(passages: Mapping[str, Any] | None) -> Iterator[Finding]:
    for doubt in map(Doubt, [Doubt.NOT_SKETCHED] if passages is None else passages["doubts"]):
        cause, fix = EXPLANATIONS[doubt]
        if doubt == Doubt.NO_BOUNDARIES and passages and passages["suspected_eos_id"] is not None:
            fix = f"Token {passages['suspected_eos_id']} seems to divide documents. {fix}"
        message = f"{cause} Totals are exact; D_unique is known only within its bounds."
        yield finding("no_unique_count", "info", message, fix, cause=doubt.value)
