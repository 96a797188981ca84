"""A law, its runs and an objective, as a function of a batch of points.

A point has one coordinate for each free parameter, scaled so that starts lie between 0 and 1.
Every method takes a matrix with one point in each row, and a row of weights for each point.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..laws.law import Law, Parameter, Runs, Values
from ..laws.tracing import Traced, differentiate, plain

Array = NDArray[Any]
# From the parameters, the lowest loss and the number of rows: a term whose square is added.
Prior = Callable[[Values, Array, Array], Any]

OBJECTIVES = ("huber", "squares", "paper")
FLOOR_RATIO = 1.5
# Points times rows in one pass. Arrays of this size stay in the cache, and off malloc's slow path.
_CELLS = 12_000
# Rows in one matrix product, which is then too small for BLAS to wake its threads.
_PRODUCT_ROWS = 1024


def floor_prior(p: Values, lowest: Array, count: Array) -> Any:
    """Keeps E from collapsing far below the lowest fitted loss."""
    return np.sqrt(count / 4) * np.maximum(np.log(lowest / FLOOR_RATIO / p["E"]), 0.0)


@dataclass(frozen=True)
class Objective:
    kind: str = "huber"
    delta: float = 0.05
    priors: Sequence[Prior] = ()


class Model(NamedTuple):
    """The objective near each point. Its curvature is `inner` plus some share of `outer`."""

    objective: Array
    gradient: Array
    inner: Array  # from rows within delta, and priors: the Gauss-Newton curvature
    outer: Array  # from rows beyond: all of it gives the bound that reweighting minimises


class _Decoded(dict[str, Any]):
    """Parameters, each worked out when first asked for, so that they may depend on each other."""

    def __init__(self, fixed: Values, moved: Mapping[str, tuple[Parameter, Any]]) -> None:
        super().__init__(fixed)
        self._moved = moved
        for name in moved:
            self[name]

    def __missing__(self, name: str) -> Any:
        parameter, value = self._moved[name]
        value = np.exp(value) if parameter.log else value
        self[name] = parameter.decode(value, self) if parameter.decode else value
        return self[name]


class Problem:
    def __init__(
        self,
        law: Law,
        runs: Runs,
        objective: Objective | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        self.law, self.runs = law, law.prepare(runs)
        self.objective, self.fixed = objective or Objective(), dict(fixed or {})
        self.parameters = list(law.parameters(runs))
        self.free = [q for q in self.parameters if q.name not in self.fixed]
        self.rows = len(runs["loss"])
        self._log_loss = np.log(runs["loss"])
        ends = np.array([[*q.start, *q.bounds] for q in self.free], float).reshape(-1, 4)
        logs = np.array([q.log for q in self.free], bool)
        with np.errstate(divide="ignore"):
            ends[logs] = np.log(np.maximum(ends[logs], 0))
        self._origin, top, low, high = ends.T
        self._width = top - self._origin
        self.low, self.high = (np.array([low, high]) - self._origin) / self._width
        self._limits = low, high
        self._areas = self._width[:, None] * self._width

    def params(self, points: Array) -> dict[str, Array]:
        """In the law's own units, with one value for each point."""
        with np.errstate(all="ignore"):
            values = self._decode(list(self._moved(points).T))
        names = dict.fromkeys([*(q.name for q in self.parameters), *self.fixed])
        return {name: np.broadcast_to(values[name], len(points)) for name in names}

    def jacobian(self, points: Array) -> tuple[Array, Array]:
        """Residuals by point and row, and their slopes by point, coordinate and row."""
        with np.errstate(all="ignore"):
            leaves, p = self._trace(points)
            residuals, slopes = _linearised(self._residual(p), leaves, len(points), self.rows)
        return residuals, slopes * self._width[:, None]

    def model(self, points: Array, weights: Array) -> Model:
        with np.errstate(all="ignore"):
            parts = [self._model(points[s], weights[s]) for s in self._batches(len(points))]
            objective, gradient, inner, outer = (
                parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
            )
            usable = np.isfinite(objective + gradient.sum(1) + (inner + outer).sum((1, 2)))
            return Model(
                np.where(usable, objective, np.inf),
                gradient * self._width,
                inner * self._areas,
                outer * self._areas,
            )

    def _batches(self, count: int) -> Iterator[slice]:
        size = -(-count // -(-count * self.rows // _CELLS))
        return (slice(first, first + size) for first in range(0, count, size))

    def _model(self, points: Array, weights: Array) -> Model:
        leaves, p = self._trace(points)
        r, slopes = _linearised(self._residual(p), leaves, len(points), self.rows)
        kind, delta = self.objective.kind, self.objective.delta
        clipped = np.minimum(np.maximum(r, -delta), delta) if kind == "huber" else r
        if kind == "huber":
            scaled = weights
        else:  # a sum of squares, or the papers' mean, in place of half their sum
            scaled = weights * (2 / weights.sum(1, keepdims=True) if kind == "paper" else 2)
        pull = scaled * clipped
        objective = np.einsum("br,br->b", pull, r - 0.5 * clipped)
        gradient = np.einsum("bjr,br->bj", slopes, pull)
        within = clipped == r
        inner = _curvature(slopes, scaled * within)
        if within.all():
            outer = np.zeros_like(inner)
        else:
            outer = _curvature(slopes, np.where(within, 0.0, pull / r))
        for prior in self.objective.priors:
            lowest = np.where(weights > 0, self.runs["loss"], np.inf).min(1, keepdims=True)
            term = prior(p, lowest, weights.sum(1, keepdims=True))
            if np.any(plain(term)):
                value, slope = _linearised(term, leaves, len(points), 1)
                objective = objective + value[:, 0] ** 2
                gradient = gradient + 2 * value * slope[:, :, 0]
                inner = inner + 2 * slope * slope.transpose(0, 2, 1)
        return Model(objective, gradient, inner, outer)

    def _residual(self, p: Values) -> Any:
        if self.objective.kind == "paper":
            return self.law.paper_residual(p, self.runs)
        loss = self.law.loss(p, self.runs)
        if self.objective.kind == "squares":
            return loss - self.runs["loss"]
        return np.log(loss) - self._log_loss

    def _moved(self, points: Array) -> Array:
        low, high = self._limits  # rounding must not carry a value past its bound
        return np.asarray(np.minimum(np.maximum(self._origin + points * self._width, low), high))

    def _decode(self, moved: Sequence[Any]) -> Values:
        return _Decoded(self.fixed, {q.name: (q, v) for q, v in zip(self.free, moved, strict=True)})

    def _trace(self, points: Array) -> tuple[list[Traced], Values]:
        leaves = [Traced(column[:, None]) for column in self._moved(points).T.copy()]
        return leaves, self._decode(leaves)


def _linearised(result: Any, leaves: list[Traced], points: int, rows: int) -> tuple[Array, Array]:
    slopes = np.empty((len(leaves), points, rows)).transpose(1, 0, 2)
    differentiate(result, leaves, slopes)
    value = plain(result)
    shape = (points, rows)
    return value if np.shape(value) == shape else np.broadcast_to(value, shape), slopes


def _curvature(slopes: Array, weights: Array) -> Array:
    weighted, turned = slopes * weights[:, None], slopes.transpose(0, 2, 1)
    total: Array = weighted[:, :, :_PRODUCT_ROWS] @ turned[:, :_PRODUCT_ROWS]
    for first in range(_PRODUCT_ROWS, slopes.shape[2], _PRODUCT_ROWS):
        rows = slice(first, first + _PRODUCT_ROWS)
        total += weighted[:, :, rows] @ turned[:, rows]
    return total
