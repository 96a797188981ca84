"""How well a forecast met runs that it had not seen. Errors are ln(prediction) - ln(loss)."""

from typing import Any

import numpy as np

from ..fitting.problem import Array
from ..fitting.sample import Sample
from .axes import scale_of

_QUANTILES = {"median": 0.5, "90%": 0.9, "largest": 1.0}
_EXACT = 1e-6
# A miss of 2.5 reaches is four standard deviations.
ABORT = 2.5


def root_mean_square(errors: Array, weights: Array) -> Array:
    """Along the last axis. A row without weight has no say, even if its error is not finite."""
    with np.errstate(all="ignore"):
        squares = np.where(weights > 0, weights * errors**2, 0.0)
        return np.asarray(np.sqrt(squares.sum(-1) / weights.sum(-1)))


def quantile(values: Array, weights: Array, share: float) -> Array:
    """Along the last axis: the lowest value with that share of the weight at or below it."""
    order = np.argsort(values, axis=-1)
    below = np.take_along_axis(np.broadcast_to(weights, values.shape), order, -1).cumsum(-1)
    place = (below >= share * below[..., -1:] * (1 - 1e-9)).argmax(-1)[..., None]
    return np.take_along_axis(values, np.take_along_axis(order, place, -1), -1)[..., 0]


def scores(sample: Sample, predicted: Array) -> dict[str, Any]:
    loss, weights = sample.runs["loss"], sample.weights
    errors = np.log(predicted / loss)
    relative = abs(np.expm1(errors))
    found = {
        "log_rmse": float(root_mean_square(errors, weights)),
        "log_bias": float(np.average(errors, weights=weights)),
        "rmsle": float(root_mean_square(np.log1p(predicted) - np.log1p(loss), weights)),
        "relative_error": {k: float(quantile(relative, weights, q)) for k, q in _QUANTILES.items()},
    }
    regrets = frontier(sample, predicted[None], weights[None])
    return found | {name: None if np.isnan(v[0]) else float(v[0]) for name, v in regrets.items()}


def interval_scores(sample: Sample, predicted: Array, low: Array, high: Array) -> dict[str, Any]:
    """`miss` is the root mean square error, in units of the interval's reach on that side."""
    if np.isnan(low).any():
        return dict.fromkeys(("coverage", "log_width", "miss", "verdict"))
    loss, weights = sample.runs["loss"], sample.weights
    reach = abs(np.log(np.where(loss > predicted, high, low) / predicted))
    miss = float(root_mean_square(np.log(loss / predicted) / np.maximum(reach, _EXACT), weights))
    return {
        "coverage": float(np.average((low <= loss) & (loss <= high), weights=weights)),
        "log_width": float(np.average(np.log(high / low), weights=weights)),
        "miss": miss,
        "verdict": "proceed" if miss <= 1 else "revise" if miss <= ABORT else "abort",
    }


def frontier(sample: Sample, predicted: Array, weights: Array) -> dict[str, Array]:
    """For each row of forecasts: the run that it recommends, against the best measured one.

    Each run's compute is a budget, which any run that is no dearer may meet. Seeds are averaged
    first, and the results are means over the budgets. A curve allocates nothing, and gets NaN.
    """
    names = ("regret", "log_regret", "displacement_N", "displacement_T")
    if not {"N", "D_total"} <= set(sample.inputs):
        return {name: np.full(len(predicted), np.nan) for name in names}
    cells, cost = sample.cells, scale_of(sample.runs, sample.inputs)
    firsts = np.unique(cells, return_index=True)[1]
    rows = firsts[np.argsort(cost[firsts], kind="stable")]
    totals = np.bincount(cells, sample.weights * sample.runs["loss"])
    loss = (totals / np.bincount(cells, sample.weights))[cells[rows]]
    is_drawn = weights[:, rows] > 0
    budgets = np.searchsorted(cost[rows], cost[rows] * 1.01, "right") - 1
    ours, best = (
        _lowest_so_far(np.where(is_drawn, values, np.inf))[:, budgets]
        for values in (predicted[:, rows], loss)
    )
    measures = [loss, *np.log([loss, sample.runs["N"][rows], sample.runs["D_total"][rows]])]
    with np.errstate(invalid="ignore"):
        return {
            name: (abs(values[ours] - values[best]) * is_drawn).sum(1) / is_drawn.sum(1)
            for name, values in zip(names, measures, strict=True)
        }


def _lowest_so_far(values: Array) -> Array:
    """For each place in each row, where the lowest value up to that place is."""
    is_record = values <= np.fmin.accumulate(values, axis=1)
    return np.maximum.accumulate(is_record * np.arange(values.shape[1]), axis=1)
