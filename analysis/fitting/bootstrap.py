"""Refits on groups drawn with replacement, each starting from the minima already found."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..laws.law import Runs
from .problem import Array, Problem
from .sample import Sample
from .search import Search
from .solver import Ends, descend

LEVEL = 0.9
TAILS = ((1 - LEVEL) / 2, (1 + LEVEL) / 2)
_FEWEST_DRAWS, _FEWEST_GROUPS = 10, 3
_MOST_RIVALS = 2
_ROWS_AT_ONCE = 2000
# Where a draw overflows, it counts as this far from the law, in ln(loss).
_FAR = 50.0


class Draws(NamedTuple):
    """`points` is empty if too few draws succeeded to give an interval."""

    points: Array
    failed: int
    unconverged: int


def group_counts(groups: Array, draws: int, rng: np.random.Generator) -> Array:
    """For each draw and row, how often the row's group was drawn."""
    labels, members = np.unique(groups, return_inverse=True)
    return rng.multinomial(len(labels), np.full(len(labels), 1 / len(labels)), draws)[:, members]


def refit(problem: Problem, found: Search, weights: Array, groups: int) -> Ends:
    """The best end for each row of `weights`. Rows of the problem with no weight are held out."""
    count = len(weights)
    # Ends that agree differ only in what the runs leave open, so taking turns spreads that too.
    firsts = [np.resize(found.minima[0], count)]
    firsts += [np.full(count, rival) for rival in found.rivals(groups)[:_MOST_RIVALS]]
    ends = descend(
        problem,
        found.ends.points[np.concatenate(firsts)],
        np.tile(weights, (len(firsts), 1)),
        steps=100,
        tolerance=1e-7,
        races=np.tile(np.arange(count), len(firsts)),
    )
    winners = ends.objective.reshape(-1, count).argmin(0) * count + np.arange(count)
    return Ends(*(column[winners] for column in ends))


def resample(
    problem: Problem, found: Search, sample: Sample, draws: int, rng: np.random.Generator
) -> Draws:
    """A draw fails if it has fewer different runs than free parameters, or no finite result."""
    groups = len(np.unique(sample.groups))
    weights = group_counts(sample.groups, draws, rng) * sample.weights
    weights = weights[sample.distinct(weights) >= len(problem.free)]
    if len(weights) < _FEWEST_DRAWS or groups < _FEWEST_GROUPS:
        return Draws(found.ends.points[:0], draws, 0)
    ends = refit(problem, found, weights, groups)
    values = [ends.objective, *problem.params(ends.points).values()]
    good = np.isfinite(values).all(0)
    return Draws(ends.points[good], draws - int(good.sum()), int((good & ~ends.converged).sum()))


def band(
    loss: Array, predict_draws: Callable[[Runs], Array], runs: Runs, own: Any
) -> tuple[Array, Array]:
    """On each side of `loss`, the draws' reach and `own` add in quadrature, in logs."""
    reaches = []
    with np.errstate(all="ignore"):
        for first in range(0, len(loss), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            drawn = predict_draws({name: column[rows] for name, column in runs.items()})
            shifts = np.nan_to_num(np.log(drawn / loss[rows]), nan=_FAR, posinf=_FAR, neginf=-_FAR)
            reaches.append(np.quantile(shifts, TAILS, axis=0))
        below, above = np.concatenate(reaches, axis=1)
        below, above = np.hypot([np.minimum(below, 0), np.maximum(above, 0)], own)
        return loss * np.exp(-below), loss * np.exp(above)


def run_noise(sample: Sample, residuals: Array, free: int) -> tuple[float | None, int]:
    """A new run's standard deviation around the law, in ln(loss), and its degrees of freedom.

    A row that merely repeats another, loss and all, is no further evidence.
    """
    measurements = len({*zip(sample.cells.tolist(), sample.runs["loss"].tolist(), strict=True)})
    freedom = min(measurements - free, len(np.unique(sample.groups)) - 1)
    if freedom < 1:
        return None, 0
    variance = np.average(residuals**2, weights=sample.weights)
    return float(np.sqrt(variance * measurements / (measurements - free))), freedom
