"""The figures of an audit: SQL over the views."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from .bounds import Uncertainty, uncertainty
from .corpora import Summary
from .coverage import add_coverage, run_coverage
from .database import RunDatabase

QUANTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_POSITIONS = ("multiplicity", "sum(stop - start)", "coverage")
_MASSES = ("tokens", "count(*)", "unit_counts")
_CERTAIN_OR_INFERRED = "(certain OR placement = 'inferred')"


def work(run: RunDatabase) -> dict[str, Any]:
    """What was spent. These are exact under every identity."""
    applied = "FILTER (status = 'applied')"
    sums = {
        "D_total": f"sum(tokens) {applied}",
        "loss_tokens": f"sum(loss_tokens) {applied}",
        "padding_tokens": f"sum(padding_tokens) {applied}",
        "sequences": f"sum(sequences) {applied}",
        "skipped_tokens": "sum(tokens) FILTER (status = 'skipped')",
        "rolled_back_tokens": "sum(tokens) FILTER (status = 'rolled_back')",
        "unstepped_tokens": "sum(tokens) FILTER (status = 'unstepped')",
    }
    columns = ", ".join(f"coalesce({total}, 0) AS {name}" for name, total in sums.items())
    return run.row(
        f"SELECT count(DISTINCT step) {applied} AS steps, {columns}, "
        "(SELECT identity FROM run_identity) AS identity FROM all_steps"
    )


def support(run: RunDatabase, corpora: list[Summary], gap_tokens: int) -> dict[str, Any]:
    """How many different positions the work fell on, and how evenly."""
    add_coverage(run)
    counts = _spread(_histograms(run, *_POSITIONS)[None], _histograms(run, *_MASSES)[None])
    doubt = uncertainty(run, counts["D_attributed"])
    run.db.execute("CREATE VIEW low_counts AS FROM unit_counts")
    if doubt.ambiguous > doubt.unplaced:
        run.add_table("low_counts", run_coverage(run, "certain").units)
    run.db.execute("CREATE VIEW inferred_counts AS FROM low_counts")
    if doubt.inferred:
        run.add_table("inferred_counts", run_coverage(run, _CERTAIN_OR_INFERRED, "settled").units)
    low, with_inferred = (_unique(run, view)[None] for view in ("low_counts", "inferred_counts"))
    size = corpora[0]["unique_tokens"] if len(corpora) == 1 else None
    high = doubt.high(low, with_inferred, None if size is None else size + doubt.beyond_corpus)
    return counts | {
        "D_unique_low": low,
        "D_unique_high": high + gap_tokens,
        **doubt.fields(),
        "coverage": counts["D_unique"] / size if size else None,
        "sources": _sources(run, corpora, doubt, gap_tokens) if corpora else None,
    }


def _sources(
    run: RunDatabase, corpora: list[Summary], doubt: Uncertainty, gap_tokens: int
) -> dict[str, dict[str, Any]]:
    """The same figures for each source. What has no certain place might belong to any of them."""
    sizes = {name: size for corpus in corpora for name, size in corpus["sources"].items()}
    split = len(sizes) > 1
    if split:
        run.db.execute("CREATE TABLE known_sources AS FROM unit_sources")
    positions, masses = (_histograms(run, *query, split) for query in (_POSITIONS, _MASSES))
    low, with_inferred = (_unique(run, view, split) for view in ("low_counts", "inferred_counts"))
    in_loss = "SELECT source, sum(list_sum(target_stops) - list_sum(target_starts)) FROM spans"
    targets = dict(run.db.execute(f"{in_loss} GROUP BY source").fetchall())
    attributed = sum(mass * n for units in masses.values() for mass, n in units.items())
    sources = {}
    for name in sizes:
        key, size = name if split else None, sizes[name]["unique_tokens"]
        size = size if len(corpora) == 1 else None
        counts = _spread(positions[key], masses[key])
        high = doubt.high(low[key], with_inferred[key], None) + gap_tokens
        sources[name] = counts | {
            "D_unique_low": low[key],
            "D_unique_high": high if size is None else min(high, size),
            "loss_tokens": targets.get(name) or 0,
            "share": counts["D_attributed"] / attributed if attributed else None,
            "corpus_tokens": size,
            "coverage": counts["D_unique"] / size if size else None,
        }
    return sources


def _spread(multiplicity: dict[int, int], units_by_mass: dict[int, int]) -> dict[str, Any]:
    unique = sum(multiplicity.values())
    attributed = sum(seen * positions for seen, positions in multiplicity.items())
    return {
        "D_attributed": attributed,
        "D_unique": unique,
        "epochs": attributed / unique if unique else None,
        "multiplicity": multiplicity,
        "multiplicity_quantiles": quantiles(multiplicity),
        **_concentration(units_by_mass),
    }


def quantiles(histogram: Mapping[int, int]) -> dict[str, int] | None:
    """The smallest value that the given share of the weight does not exceed."""
    if not histogram:
        return None
    values, reached = list(histogram), np.cumsum(list(histogram.values()))
    needed = {name: -(-percent * int(reached[-1]) // 100) for name, percent in QUANTILES.items()}
    return {name: values[np.searchsorted(reached, weight)] for name, weight in needed.items()}


def _histograms(
    run: RunDatabase, value: str, weight: str, view: str, by_source: bool = False
) -> defaultdict[str | None, dict[int, int]]:
    """By source, or else under None."""
    source, join = ("source", "JOIN known_sources USING (unit)") if by_source else ("NULL", "")
    query = f"SELECT {source}, {value}, {weight} FROM {view} {join} GROUP BY 1, 2 ORDER BY 2"
    histograms: defaultdict[str | None, dict[int, int]] = defaultdict(dict)
    for key, item, total in run.db.execute(query).fetchall():
        histograms[key][item] = total
    return histograms


def _unique(run: RunDatabase, view: str, by_source: bool = False) -> Counter[str | None]:
    sums = _histograms(run, "0", "sum(unique_tokens)", view, by_source)
    return Counter({source: total[0] for source, total in sums.items()})


def _concentration(units_by_mass: Mapping[int, int]) -> dict[str, Any]:
    if not units_by_mass:
        names = ("kish_support", "entropy_support", "max_unit_share", "unit_mass_quantiles")
        return {"units": 0, **dict.fromkeys(names)}
    total = sum(mass * units for mass, units in units_by_mass.items())
    squares = sum(mass * mass * units for mass, units in units_by_mass.items())
    shares = np.array(list(units_by_mass)) / total
    entropy = -np.dot(shares * np.log(shares), list(units_by_mass.values()))
    return {
        "units": sum(units_by_mass.values()),
        "kish_support": total * total / squares,
        "entropy_support": float(np.exp(entropy)),
        "max_unit_share": max(units_by_mass) / total,
        "unit_mass_quantiles": quantiles(units_by_mass),
    }
