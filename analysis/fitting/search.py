"""Looks for the lowest minimum from many starts, and sorts the ends into distinct minima."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from exposure.errors import ExposureError

from .problem import Array, Problem
from .solver import Ends, descend

# Two ends agree if their objectives are this close, as a ratio or, where the fit is exact, at all.
_AGREEMENT, _EXACT = 2e-4, 1e-15
_UNANIMOUS = 0.9
_MOST_ROUNDS = 5


@dataclass(frozen=True)
class Search:
    """`ends` is sorted, best first. `fresh` marks those of random starts, as against hops."""

    ends: Ends
    fresh: Array

    @property
    def best(self) -> Array:
        return np.asarray(self.ends.points[0])

    @property
    def objective(self) -> float:
        return float(self.ends.objective[0])

    @cached_property
    def minima(self) -> list[Array]:
        """For each distinct minimum, the numbers of the ends that lie in it."""
        objective, settled = self.ends.objective, self.ends.converged.copy()
        settled[0] = True
        found = []
        while settled.any():
            first = int(settled.argmax())
            members = np.arange(
                first, np.searchsorted(objective, _level(objective[first]), "right")
            )
            found.append(members)
            settled[members] = False
        return found

    def rivals(self, groups: int) -> list[int]:
        """The other minima that so few groups cannot rule out, by a likelihood ratio at 99%."""
        limit = self.objective * np.exp(6.6 / groups)
        return [int(m[0]) for m in self.minima[1:] if self.ends.objective[m[0]] < limit]


def search(problem: Problem, weights: Array, starts: int, rng: np.random.Generator) -> Search:
    """Unless the starts are unanimous, rounds go on for as long as they find something lower.

    Half of a later round starts afresh, and half hops from the best point so far.
    """
    size = len(problem.free)
    points, fresh = _spread(starts, size, rng), np.ones(starts, bool)
    rounds, best = [], np.inf
    for _ in range(_MOST_ROUNDS):
        ends = descend(problem, points, weights, races=np.zeros(len(points), int), lead=best)
        rounds.append((*ends, fresh))
        lowest = int(ends.objective.argmin())
        agree = np.mean(ends.objective <= _level(ends.objective[lowest]))
        if np.isfinite(best) and _level(ends.objective[lowest]) >= best:
            break
        best = float(ends.objective[lowest])
        if np.isfinite(best) and agree >= _UNANIMOUS:
            break
        fresh = np.arange(starts) % 2 == 1
        hops = _hops(ends.points[lowest], starts, rng)
        points = np.where(fresh[:, None], _spread(starts, size, rng), hops)
    if not np.isfinite(best):
        raise ExposureError(
            f"{problem.law.label} gives no finite objective on these runs from any start. "
            "Check the fixed values, and that the law's loss is positive."
        )
    *joined, fresh = map(np.concatenate, zip(*rounds, strict=True))
    order = np.argsort(joined[1], kind="stable")
    return Search(Ends(*(column[order] for column in joined)), fresh[order])


def _level(objective: float) -> float:
    return objective * (1 + _AGREEMENT) + _EXACT


def _spread(count: int, size: int, rng: np.random.Generator) -> Array:
    """A Latin hypercube, which leaves no stretch of any coordinate untried."""
    strata = rng.permuted(np.tile(np.arange(count), (size, 1)), axis=1).T
    return np.asarray((strata + rng.random((count, size))) / count)


def _hops(point: Array, count: int, rng: np.random.Generator) -> Array:
    """Short ones get past a kink. Others redraw a few coordinates, which revives a lost term."""
    lengths = 10 ** rng.uniform(-2.5, -0.3, (count, 1))
    near = point + lengths * rng.standard_normal((count, len(point)))
    redrawn = rng.random(near.shape) < rng.choice([0.0, 0.3], (count, 1))
    return np.where(redrawn, rng.uniform(-0.3, 1.3, near.shape), near)
