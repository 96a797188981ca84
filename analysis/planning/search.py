"""Minimises functions that need not be convex or smooth, many at once."""

import itertools
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from ..fitting.problem import Array

_STARTS = 3
_SCALES = np.array([2.0, 0.7, 0.2])  # of the step, all tried in each round
# Steps zigzag down a narrow valley, so the way made in the last rounds is also tried again.
_MEMORY, _LEAPS = 5, np.array([0.3, 1.0, 3.0, 10.0])
_FIRST_STEP, _LAST_STEP, _MOST_ROUNDS = 0.3, 1e-6, 150


def grid(axes: Sequence[Array]) -> Array:
    """Every combination, as a row."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def clipped(points: Array, axes: Sequence[Array]) -> Array:
    return np.clip(points, [axis[0] for axis in axes], [axis[-1] for axis in axes])


def minimise(objective: Callable[[Array], Array], axes: Sequence[Array]) -> Array:
    """The best point of each problem, within the ascending `axes`.

    `objective` takes points by (problem, point, axis) and returns values by (problem, point).
    A pattern search starts from each of the deepest pits of the grid. It needs no slopes.
    """
    cells = grid(axes)
    values = objective(cells[None])
    deepest = np.argsort(_pits(values, [len(axis) for axis in axes]), axis=1)[:, :_STARTS]
    points, values = cells[deepest], np.take_along_axis(values, deepest, 1)
    units = [(-1, 0, 1) if len(axis) > 1 else (0,) for axis in axes]
    directions = np.array([move for move in itertools.product(*units) if any(move)])
    moves = np.concatenate([scale * directions for scale in _SCALES])
    scales = np.r_[np.repeat(_SCALES, len(directions)), np.full(len(_LEAPS), _SCALES[0])]
    trail = deque([points.copy()], _MEMORY)
    steps = np.full(values.shape, _FIRST_STEP)
    problem, start = np.indices(values.shape)
    for _ in range(_MOST_ROUNDS):
        if steps.max() < _LAST_STEP:
            break
        leaps = (points - trail[0])[:, :, None] * _LEAPS[:, None]
        shifts = np.concatenate([steps[..., None, None] * moves, leaps], 2)
        tried = clipped(points[:, :, None] + shifts, axes)
        found = objective(tried.reshape(len(values), -1, len(axes))).reshape(tried.shape[:3])
        best = found.argmin(2)
        # A gain within rounding would keep a finished search moving.
        better = found[problem, start, best] < values - 1e-15
        points[better] = tried[problem, start, best][better]
        values[better] = found[problem, start, best][better]
        steps *= np.where(better, scales[best], 0.05)
        trail.append(points.copy())
    return np.asarray(points[np.arange(len(values)), values.argmin(1)])


def _pits(values: Array, shape: Sequence[int]) -> Array:
    """Infinite wherever a neighbour on the grid is lower."""
    least = values.reshape(-1, *shape).copy()
    for axis in range(1, least.ndim):
        line = np.moveaxis(least, axis, 0)
        pairs = np.minimum(line[1:], line[:-1])
        line[1:] = pairs
        line[:-1] = np.minimum(line[:-1], pairs)
    return np.where(values == least.reshape(values.shape), values, np.inf)
