"""The best run for each of many budgets."""

from typing import Any

import numpy as np

from ..fitting.problem import Array
from .market import Allocation
from .optimum import Optimiser
from .worth import span

_PATH = np.geomspace(1e-4, 1e4, 25)


def rows(optimiser: Optimiser, runs: Allocation, mean: bool = False) -> list[dict[str, Any]]:
    """Each run's sizes and cost, its loss with a 90% interval, and whether it is supported."""
    forecast, market = optimiser.forecast, optimiser.market
    low, high = forecast.interval(runs, mean)
    columns = market.describe(runs) | {"loss": forecast.loss(runs), "low": low, "high": high}
    columns["supported"] = forecast.is_supported(runs)
    if market.models is not None:
        names = np.array(market.models.names, object)[runs.model]
        steps = np.round(runs.total / market.models.batch[runs.model]).astype(object)
        steps[market.models.batch[runs.model] == 1] = None
        columns = {"model": names, **columns, "steps": steps}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def frontier(optimiser: Optimiser, budgets: Array) -> list[dict[str, Any]]:
    """A budget that buys no run is left out."""
    runs = optimiser.best(budgets)
    if not (kept := np.isfinite(optimiser.loss(runs))).any():
        return []
    listed = zip(budgets[kept], rows(optimiser, runs.take(kept)), strict=True)
    return [{"budget": budget, **row} for budget, row in listed]


def cost_interval(optimiser: Optimiser, budget: float, target: float) -> Array:
    """Where each draw reaches the target, along the frontier. Infinite for one that never does."""
    runs = optimiser.best(budget * _PATH)
    runs = runs.take(np.isfinite(optimiser.loss(runs)))
    costs = np.log(np.maximum.accumulate(optimiser.market.cost(runs)))
    losses = np.minimum.accumulate(np.nan_to_num(optimiser.forecast.draws(runs), nan=np.inf), 1)
    reached = [np.interp(-target, -path, costs, right=np.inf) for path in losses]
    return np.exp(span(np.array(reached)))
