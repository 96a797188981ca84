"""The figures of an audit: SQL over the views."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .coverage import add_coverage, run_coverage
from .database import BASES, RunDatabase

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


def support(run: RunDatabase, gap_tokens: int) -> dict[str, Any]:
    """How many different positions the work fell on, and how evenly."""
    add_coverage(run)
    multiplicity = _histogram(run, "multiplicity", "sum(stop - start)", "coverage")
    unique = sum(multiplicity.values())
    attributed = sum(seen * positions for seen, positions in multiplicity.items())
    left = _unattributed(run, attributed)
    low = unique
    if left["ambiguous_tokens"]:
        low = int(run_coverage(run, "certain").units["unique_tokens"].to_numpy().sum())
    return {
        "D_attributed": attributed,
        "D_unique": unique,
        "D_unique_low": low,
        "D_unique_high": low + left["ambiguous_tokens"] + left["unexplained_tokens"] + gap_tokens,
        "epochs": attributed / unique if unique else None,
        "multiplicity": multiplicity,
        "multiplicity_quantiles": quantiles(multiplicity),
        **left,
        **_concentration(_histogram(run, "tokens", "count(*)", "unit_counts")),
    }


def quantiles(histogram: Mapping[int, int]) -> dict[str, int] | None:
    """The smallest value that the given share of the weight does not exceed."""
    if not histogram:
        return None
    values, reached = list(histogram), np.cumsum(list(histogram.values()))
    needed = {name: -(-percent * int(reached[-1]) // 100) for name, percent in QUANTILES.items()}
    return {name: values[np.searchsorted(reached, weight)] for name, weight in needed.items()}


def _histogram(run: RunDatabase, value: str, weight: str, view: str) -> dict[int, int]:
    query = f"SELECT {value}, {weight} FROM {view} GROUP BY 1 ORDER BY 1"
    return dict(run.db.execute(query).fetchall())


def _concentration(units_by_mass: Mapping[int, int]) -> dict[str, Any]:
    if not units_by_mass:
        return {"units": 0}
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


def _unattributed(run: RunDatabase, attributed: int) -> dict[str, Any]:
    on_loss = run.scope.basis == "loss"
    # A target past an inserted token is some source's token, so it is not itself inserted.
    inserted = (
        "SELECT least(unnest(target_stops), stop - start) - unnest(target_starts) AS size"
        if on_loss
        else "SELECT stop - start AS size"
    )
    counted = "loss_tokens - padding_loss_tokens" if on_loss else "tokens"
    row = run.row(
        f"""
        SELECT (SELECT coalesce(sum(size), 0) FROM ({inserted} FROM spans WHERE unit IS NULL))
                   AS inserted_tokens,
               (SELECT coalesce(sum(stop - start), 0) FROM {BASES[run.scope.basis]}
                WHERE NOT certain AND unit IS NOT NULL) AS ambiguous_tokens,
               (SELECT coalesce(sum({counted}), 0) FROM steps) AS unexplained_tokens
        """
    )
    row["unexplained_tokens"] -= attributed + row["inserted_tokens"]
    return row
