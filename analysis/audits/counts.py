"""The figures of an audit: SQL over the views."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from exposure.kernels import Array

from .bounds import add_echoes, uncertainty
from .corpora import Summary
from .coverage import Coverage, add_coverage, cover_groups
from .database import RunDatabase

QUANTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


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


def spent_tokens(counts: Mapping[str, Any]) -> int:
    """All that cost compute, in the model or not."""
    kinds = ("skipped", "rolled_back", "unstepped")
    return int(counts["D_total"] + sum(counts[f"{kind}_tokens"] for kind in kinds))


def support(
    run: RunDatabase, corpora: list[Summary], gap_tokens: int
) -> tuple[dict[str, Any], Coverage]:
    """How many different positions the work fell on, and how evenly."""
    sizes = {name: size for corpus in corpora for name, size in corpus["sources"].items()}
    add_echoes(run)
    covered = add_coverage(run, with_settled=True, sources=list(sizes))
    tallies = _tallies(run, "range_counts", "unit_counts")
    whole = _Tally()
    for tally in tallies.values():
        whole.add(tally)
    doubt = uncertainty(run, sum(seen * count for seen, count in whole.positions.items()))

    def with_bounds(tally: _Tally, size: int | None, high: int) -> dict[str, Any]:
        figures = _spread(tally)
        coverage = figures["D_unique"] / size if size else None
        return figures | {"D_unique_low": tally.low, "D_unique_high": high, "coverage": coverage}

    size = corpora[0]["unique_tokens"] if len(corpora) == 1 else None
    most = None if size is None else size + doubt.beyond_corpus
    counts = with_bounds(whole, size, doubt.high(whole.low, whole.with_inferred, most) + gap_tokens)
    targets = _targets_by_source(run) if corpora else {}
    sources = {}
    for label, name in enumerate(sizes):
        # What has no certain place might belong to any source.
        tally, size = tallies[label], sizes[name]["unique_tokens"] if len(corpora) == 1 else None
        high = doubt.high(tally.low, tally.with_inferred, None) + gap_tokens
        figures = with_bounds(tally, size, high if size is None else min(high, size))
        attributed = counts["D_attributed"]
        sources[name] = figures | {
            "loss_tokens": targets.get(name) or 0,
            "share": figures["D_attributed"] / attributed if attributed else None,
            "corpus_tokens": size,
        }
    return counts | doubt.fields() | {"sources": sources or None}, covered


def grouped_support(run: RunDatabase, group_of: Callable[[Array], Array]) -> dict[str, Any]:
    """The figures with each group of units as one. `support` must have run."""
    coverage = cover_groups(run, group_of)
    run.add_table("group_ranges", coverage.pieces)
    run.add_table("group_counts", coverage.units)
    tally = _tallies(run, "group_ranges", "group_counts")[0]
    return _spread(tally) | {"D_unique_low": tally.low}


@dataclass
class _Tally:
    positions: Counter[int] = field(default_factory=Counter)  # by multiplicity
    units: Counter[int] = field(default_factory=Counter)  # by mass
    low: int = 0
    with_inferred: int = 0

    def add(self, other: "_Tally") -> None:
        self.positions.update(other.positions)
        self.units.update(other.units)
        self.low += other.low
        self.with_inferred += other.with_inferred


def _tallies(run: RunDatabase, ranges: str, unit_table: str) -> defaultdict[int, _Tally]:
    """By the number of the source."""
    tallies: defaultdict[int, _Tally] = defaultdict(_Tally)
    positions = f"SELECT label, multiplicity, sum(stop - start) FROM {ranges} GROUP BY ALL"
    for label, seen, count in run.db.execute(positions).fetchall():
        tallies[label].positions[seen] = count
    units = "SELECT label, tokens, count(*), sum(unique_certain), sum(unique_with_inferred)"
    for label, mass, count, low, inferred in run.db.execute(
        f"{units} FROM {unit_table} GROUP BY ALL"
    ).fetchall():
        tally = tallies[label]
        tally.units[mass] = count
        tally.low, tally.with_inferred = tally.low + low, tally.with_inferred + inferred
    return tallies


def _targets_by_source(run: RunDatabase) -> dict[str, int]:
    targets = "sum(list_sum(target_stops) - list_sum(target_starts))"
    return dict(run.db.execute(f"SELECT source, {targets} FROM spans GROUP BY source").fetchall())


def _spread(tally: _Tally) -> dict[str, Any]:
    multiplicity, units_by_mass = (dict(sorted(h.items())) for h in (tally.positions, tally.units))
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
