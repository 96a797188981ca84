"""Counts at the granularity of near-duplicate clusters."""

import os
from collections.abc import Mapping
from typing import Any

from exposure.corpus.stored import CLUSTERS
from exposure.errors import ExposureError

from .attribution import attribution_findings
from .corpora import Summary, index_places, open_index
from .counts import grouped_support
from .database import RunDatabase
from .result import Finding, Severity, finding

_MATERIAL_SHARE = 0.05  # of D_unique


def cluster_counts(
    run: RunDatabase, corpora: list[Summary], counts: Mapping[str, Any]
) -> tuple[dict[str, Any] | None, list[Finding]]:
    places = [place for summary in corpora for place in index_places(run, summary)]
    present = any(os.path.exists(os.path.join(place, CLUSTERS)) for place in places)
    if not present and not any(summary.get("clustered") for summary in corpora):
        return None, []
    faults = (item["severity"] == "error" for item in attribution_findings(run, corpora, counts))
    if not counts.get("D_attributed") or any(faults):
        return None, []  # other findings say why the units cannot be relied on
    if len(corpora) > 1:
        return _uncounted(
            f"The run used {len(corpora)} corpora, and clusters do not reach across indexes.",
            "Count a checkpoint that used only one, with --until-step.",
        )
    corpus = open_index(run, corpora[0])
    try:
        clusters = None if corpus is None else corpus.clusters
    except ExposureError as error:
        return _uncounted("The index's clusters cannot be read.", str(error), "warning")
    if clusters is None:
        if not corpora[0].get("clustered"):
            return None, []
        return _uncounted(
            f"{corpora[0]['path']} had clusters, but it or they are gone or have changed.",
            "Put the index back, and run `exposure cluster` on it.",
        )
    figures = grouped_support(run, clusters.of)
    # Laying positions over one another adds none, so no more are in doubt than among documents.
    doubtful = counts["D_unique_high"] - counts["D_unique_low"]
    summary = clusters.summary()
    figures |= {
        "D_unique_high": figures["D_unique_low"] + doubtful,
        "coverage": figures["D_unique"] / summary["unique_tokens"],
        "settings": summary.pop("settings"),
        "corpus": summary,
    }
    return figures, _near_duplicates(figures, counts)


def _uncounted(cause: str, fix: str, severity: Severity = "info") -> tuple[None, list[Finding]]:
    message = f"Near-duplicates are not counted. {cause}"
    return None, [finding("no_cluster_count", severity, message, fix)]


def _near_duplicates(figures: Mapping[str, Any], counts: Mapping[str, Any]) -> list[Finding]:
    tokens = counts["D_unique"] - figures["D_unique"]
    if (share := tokens / counts["D_unique"]) < _MATERIAL_SHARE:
        return []
    message = (
        f"{share:.1%} of D_unique lies in near-duplicates of other documents that were trained on. "
        f"By cluster the run made {figures['epochs']:.2f} epochs, not {counts['epochs']:.2f}."
    )
    fix = "Say which granularity you quote, or train on one document of each cluster."
    return [finding("near_duplicates", "info", message, fix, tokens=tokens, share=share)]
