"""Levenberg-Marquardt within bounds, from many points at once."""

from typing import NamedTuple

import numpy as np

from .problem import Array, Model, Problem

_FIRST_DAMPING, _LEAST_DAMPING = 3e-4, 1e-14
# By the share of its promised gain that a step delivered: what happens to damping and caution.
_SHARES = np.array([0.0, 0.2, 0.6, 0.9, 1.3])
_DAMPING = np.array([3.0, 1.5, 0.7, 0.3, 0.3, 0.3])
_CAUTION = np.array([3.0, 1.5, 1.5, 1.5, 0.6, 0.25])
# An objective this small is rounding error: the law fits exactly.
_EXACT = 1e-24
_RACE_EVERY = 10


class Ends(NamedTuple):
    """Where each descent stopped. One that found no finite objective has infinity."""

    points: Array
    objective: Array
    converged: Array


@np.errstate(all="ignore")  # a step that overflows is simply rejected
def descend(
    problem: Problem,
    points: Array,
    weights: Array,
    *,
    steps: int = 300,
    tolerance: float = 1e-10,
    races: Array | None = None,
    lead: float = np.inf,
) -> Ends:
    """`weights` has one row for each point, or one for all.

    Points with the same number in `races` compete: one that cannot catch the best of them, or
    an earlier `lead`, is given up.
    """
    count = len(points)
    weights = np.broadcast_to(weights, (count, problem.rows))
    here = np.clip(points, problem.low, problem.high)
    model = problem.model(here, weights)
    ends = Ends(here.copy(), model.objective.copy(), np.zeros(count, bool))
    active: Array = np.flatnonzero(np.isfinite(model.objective))
    here, model = here[active], Model(*(m[active] for m in model))
    damping: Array = np.full(len(active), _FIRST_DAMPING)
    caution: Array = np.ones(len(active))
    earlier = ends.objective.copy()
    for step in range(1, steps + 1):
        trial, promised = _propose(problem, here, model, damping, caution)
        keep = abs(promised) > tolerance * model.objective + _EXACT
        ends.converged[active] = ~keep
        if races is not None and step % _RACE_EVERY == 0:
            keep &= ~_hopeless(ends.objective, earlier, races, lead, steps - step)[active]
            earlier = ends.objective.copy()
        if not keep.all():
            active, here, trial, promised, damping, caution = (
                column[keep] for column in (active, here, trial, promised, damping, caution)
            )
            model = Model(*(m[keep] for m in model))
        if not len(active):
            break
        tried = problem.model(trial, weights[active])
        gain = np.maximum(model.objective - tried.objective, 0.0)
        if len(worse := np.flatnonzero(gain == 0)):
            for old, new in zip((here, *model), (trial, *tried), strict=True):
                new[worse] = old[worse]
        here, model = trial, tried
        ends.points[active], ends.objective[active] = here, model.objective
        outcome = np.searchsorted(_SHARES, gain / abs(promised))
        damping = np.maximum(damping * _DAMPING[outcome], _LEAST_DAMPING)
        caution = np.minimum(np.maximum(caution * _CAUTION[outcome], 1e-3), 1.0)
    return ends


def free_gradient(problem: Problem, points: Array, gradient: Array) -> tuple[Array, Array]:
    """The gradient without what presses against a bound, and which coordinates may move."""
    movable = ~np.where(gradient > 0, points <= problem.low, points >= problem.high)
    return gradient * movable, movable


def _propose(
    problem: Problem, here: Array, model: Model, damping: Array, caution: Array
) -> tuple[Array, Array]:
    """The next points, and the gains that the quadratic model promises there.

    Huber's loss has no curvature beyond delta. Reweighting lends it some, which is safe but
    slow, so `caution` takes less of it for as long as steps gain more than was promised.
    """
    gradient, movable = free_gradient(problem, here, model.gradient)
    curvature = model.inner + caution[:, None, None] * model.outer
    system = curvature * (movable[:, :, None] & movable[:, None, :])
    diagonal = np.einsum("bjj->bj", system)
    diagonal += (damping * diagonal.sum(1) + 1e-200)[:, None]
    move = np.linalg.solve(system, -gradient[:, :, None])[:, :, 0]
    move /= np.maximum(abs(move).max(1, keepdims=True, initial=0.0), 1.0)
    trial = np.minimum(np.maximum(here + move, problem.low), problem.high)
    move = trial - here
    slope = gradient + 0.5 * np.einsum("bjk,bk->bj", curvature, move)
    return trial, -np.einsum("bj,bj->b", slope, move)


def _hopeless(
    objective: Array, earlier: Array, races: Array, lead: float, steps_left: int
) -> Array:
    best = np.full(races.max() + 1, lead)
    np.minimum.at(best, races, objective)
    reach = objective - (earlier - objective) * steps_left / _RACE_EVERY
    return np.asarray(reach > 1.05 * best[races])
