"""Intervals that allow for the draws, for a run's own noise, and for the form being wrong."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..fitting.bootstrap import TAILS, band
from ..fitting.problem import Array
from ..laws.law import Runs
from .axes import broadcast, farthest
from .neighbours import Neighbours
from .scores import quantile

if TYPE_CHECKING:
    from .contract import Contract
    from .study import Development

_NEAR_GROUPS = 30
# In standard deviations. One diverged run must not widen every interval.
_OUTLIER = 4
# Of a normal variable: the median of its square, and its quartiles' distance.
_MEDIAN_SQUARE, _QUARTILES = 0.455, 1.349
_LEAST_REACH = float(np.log(2))
# No interval is narrower than the fitter's own rounding, in ln(loss).
_LEAST_NOISE = 1e-6


class Noise:
    """Some regions, such as that of many epochs, are far noisier than the rest."""

    def __init__(self, contract: "Contract") -> None:
        rows = contract.fitted
        self._groups = Neighbours(rows, rows["group"], contract.inputs)
        spare = max(len(self._groups) - contract.calibration["parameters"], 1)
        squares = np.log(contract.predict(rows) / rows["loss"]) ** 2
        self._variances = self._groups.means(squares) * len(self._groups) / spare
        self.freedom = min(_NEAR_GROUPS, spare)

    def near(self, runs: Runs) -> Array:
        variances = self._variances[self._groups.nearest(runs, _NEAR_GROUPS)]
        limit = _OUTLIER**2 * np.median(variances, axis=1, keepdims=True) / _MEDIAN_SQUARE
        return np.asarray(np.maximum(np.minimum(variances, limit).mean(1) ** 0.5, _LEAST_NOISE))


def calibrate(contract: "Contract", runs: "Development", forward: Array) -> dict[str, float]:
    """`drift` is the part of the selection groups' error that noise and the draws do not explain.

    `forward` is ln(forecast) of those groups, on the table and on each draw. They lay `reach`
    beyond the groups that it was fitted to.
    """
    late = runs.sample.take(runs.late)
    usable = forward[np.isfinite(forward).all(1)]
    spread = np.ptp(np.quantile(usable, [0.25, 0.75], axis=0), axis=0) / _QUARTILES
    explained = spread**2 + contract.noise.near(late.runs) ** 2
    excess = (forward[0] - np.log(late.runs["loss"])) ** 2 / _MEDIAN_SQUARE - explained
    beyond = farthest(runs.early.runs, late.runs, late.inputs)
    return {
        "drift": max(float(quantile(excess, late.weights, 0.5)), 0.0) ** 0.5,
        "reach": max(float(np.average(beyond, weights=late.weights)), _LEAST_REACH),
    }


def interval(contract: "Contract", columns: Mapping[str, Any], mean: bool) -> tuple[Array, Array]:
    from scipy.special import ndtri, stdtrit

    loss, known = contract.predict(columns), contract.calibration
    if not len(contract.drawn_shares) or not loss.size:
        return np.full_like(loss, np.nan), np.full_like(loss, np.nan)
    runs = {name: column.ravel() for name, column in broadcast(columns, contract.inputs).items()}
    if "multiplicity" in contract.inputs and "multiplicity" in columns:
        runs["multiplicity"] = np.broadcast_to(columns["multiplicity"], loss.shape).ravel()
    # A wrong exponent's error grows in step with the distance.
    growth = np.maximum(farthest(contract.fitted, runs, contract.inputs) / known["reach"], 1.0)
    own = known["drift"] * growth * ndtri(TAILS[1])
    if not mean:
        own = np.hypot(own, contract.noise.near(runs) * stdtrit(contract.noise.freedom, TAILS[1]))
    low, high = band(loss.ravel(), contract.predict_draws, runs, own)
    return low.reshape(loss.shape), high.reshape(loss.shape)
