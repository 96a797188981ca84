"""The lowest loss for a budget, and the lowest budget for a loss."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..fitting.problem import Array
from .forecast import Forecast
from .market import AT_CAP, Allocation, Market, Models
from .search import clipped, grid, minimise

_LENGTHS = AT_CAP * np.array([9, 6, 4, 2.5, 1.5, 1, 0.96, 0.9, 0.8, 0.7, 0.6, 0.45, 0.3, 0.15, 0])
_THRIFTS = np.array([0, 0.3, 1, 2, 3, 4.5, 6, 8, 11, 15, 20, 30.0])
_RATIOS = np.r_[np.arange(0, 16, 0.8), np.arange(16, 56, 2.5)]
# Laws can promise anything for a giant model that sees next to nothing. So T/N stays above the
# lowest fitted value over this.
_UNDERTRAINING = 100
# Of equal losses, the run with the lower cost and fewer epochs wins.
_TIE_BREAK = 1e-9
_BUDGETS_AT_ONCE, _NARROWINGS = 10, 5
_REACH = 1e20  # times the dearest fitted run: a loss that this cannot buy is infeasible
_JITTERS = np.geomspace(1.5, 0.015, 14)


@dataclass(frozen=True)
class Optimiser:
    forecast: Forecast
    market: Market

    @cached_property
    def axes(self) -> list[Array]:
        fitted, only = self.forecast.fitted, np.zeros(1)
        # A law that cannot tell repeats from fresh tokens would buy one token, and repeat it.
        weighs_data = self.market.data_price > 0 and not self.forecast.ignores_repeats
        ratios = _RATIOS + np.log(np.min(fitted.total / fitted.size) / _UNDERTRAINING)
        return [_LENGTHS, _THRIFTS if weighs_data else only, only if self.market.models else ratios]

    def loss(self, runs: Allocation) -> Array:
        """Infinite for a run that cannot be made, or on which the law breaks down."""
        return self._usable(self.forecast.loss(runs), runs)

    def best(self, budgets: Any, caps: Any = None) -> Allocation:
        """A run for each budget, under the market's cap or under each of `caps`."""
        runs = self.each_model(budgets, caps)
        losses = self.loss(runs)
        return runs.take((np.arange(len(losses)), losses.argmin(1)))

    def each_model(self, budgets: Any, caps: Any = None) -> Allocation:
        """The best runs, by (budget, model)."""
        lanes = self._lanes(budgets, caps)
        runs = self.market.buy(self._points(*lanes)[:, None], *lanes).take(np.s_[:, 0])
        if self.market.models is not None:
            runs = self._in_whole_batches(runs, self.market.models, lanes[0][:, 0], lanes[2][:, 0])
        return Allocation(*(column.reshape(-1, self._model_count) for column in runs))

    def budget_for(self, target: float) -> float | None:
        """A budget is an upper limit, so the best loss never rises with it."""
        budgets = np.geomspace(self.market.compute_price, self.ceiling, 2 * _BUDGETS_AT_ONCE)
        for _ in range(_NARROWINGS):
            enough = np.flatnonzero(self.loss(self.best(budgets)) <= target)
            if not len(enough):
                return None
            low, high = budgets[max(enough[0] - 1, 0)], budgets[enough[0]]
            budgets = np.geomspace(low, high, _BUDGETS_AT_ONCE)
        return float(high)

    @cached_property
    def ceiling(self) -> float:
        return _REACH * float(self.fitted_costs.max())

    @cached_property
    def fitted_costs(self) -> Array:
        return replace(self.market, models=None).cost(self.forecast.fitted)

    def at_edge(self, run: Allocation) -> bool:
        """Whether the search's limits stopped the run, and not the law."""
        if self.market.models is not None:
            return False
        undertrained = np.log(run.total / run.size) < self.axes[2][0] + 0.01
        return bool(undertrained or min(run.size, run.unique) < 1.1)

    def drawn(self, budget: float) -> Allocation:
        """Each bootstrap draw's own best run, to within a few percent.

        Every draw is evaluated at every point, so they search together: each proposes a point near
        its best so far, and takes whichever proposal suits it.
        """
        rng, lanes = np.random.default_rng(0), self._lanes(budget, None)
        points, models = self._points(*lanes), lanes[1][:, 0]
        if self.market.models is None:
            points = np.r_[points, grid([axis[::-3] for axis in self.axes])]
            models = np.zeros(len(points), int)
        blind = self.forecast.draws_ignore_repeats[:, None]

        def choose(points: Array, models: Array) -> tuple[Array, Array, Array]:
            runs = self.market.buy(points, budget, models, self.market.cap)
            values = self._scored(self.forecast.draws(runs), runs)
            values[blind & (points[:, 1] > 0)] = np.inf
            chosen = values.argmin(1)
            return points[chosen], models[chosen], values.min(1)

        points, models, values = choose(points, models)
        for width in _JITTERS:
            # Axes are often left alone, since a best run tends to lie on a side of the box.
            moves = rng.normal(0, width, points.shape) * (
                rng.random(points.shape) < (0.3, 0.7, 0.9)
            )
            tried, their_models, found = choose(clipped(points + moves, self.axes), models)
            better = found < values
            points[better], models[better] = tried[better], their_models[better]
            values[better] = found[better]
        return self.market.buy(points, budget, models, self.market.cap).take(np.isfinite(values))

    @property
    def _model_count(self) -> int:
        return len(self.market.models.names) if self.market.models else 1

    def _lanes(self, budgets: Any, caps: Any) -> list[Array]:
        """Columns of the budget, the model and the cap, with a row for each problem."""
        caps = self.market.cap if caps is None else caps
        lanes = np.broadcast_arrays(
            np.reshape(budgets, (-1, 1)), np.arange(self._model_count), np.reshape(caps, (-1, 1))
        )
        return [lane.reshape(-1, 1) for lane in lanes]

    def _points(self, *lanes: Array) -> Array:
        def objective(points: Array) -> Array:
            runs = self.market.buy(points, *lanes)
            # Short of the cap, many lengths buy one run. Only the longest leads on past it.
            return self._scored(self.forecast.loss(runs), runs) - 1e-12 * points[..., 0]

        # Repeats can cost most at first, which leaves a pit on each side of the cap.
        sides = [_LENGTHS <= AT_CAP, *[_LENGTHS >= AT_CAP] * bool(np.isfinite(lanes[2]).any())]
        found = np.stack([minimise(objective, [_LENGTHS[s], *self.axes[1:]]) for s in sides], 1)
        return np.asarray(found[np.arange(len(found)), objective(found).argmin(1)])

    def _scored(self, losses: Array, runs: Allocation) -> Array:
        extravagance = np.log(self.market.cost(runs) * np.sqrt(runs.total / runs.unique))
        return np.asarray(np.log(self._usable(losses, runs)) + _TIE_BREAK * extravagance)

    def _usable(self, losses: Array, runs: Allocation) -> Array:
        return np.where((losses > 0) & self.market.is_possible(runs), losses, np.inf)

    def _in_whole_batches(
        self, runs: Allocation, models: Models, budgets: Array, caps: Array
    ) -> Allocation:
        """The better of the step counts on either side, with the same data or all that it buys."""
        market, batch = self.market, models.batch[runs.model]
        steps = np.floor(runs.total / batch) + np.array([0, 0, 1, 1])[:, None]
        tried = runs._replace(total=steps * batch)
        left = budgets - market.compute_price * market.flops(tried)
        tried = tried._replace(unique=np.minimum(tried.total, caps))
        if len(self.axes[1]) > 1:
            tried.unique[:] = np.minimum(tried.unique, left / market.data_price)
            tried.unique[::2] = np.minimum(tried.unique[::2], runs.unique)
        losses = np.where(market.cost(tried) <= budgets * (1 + 1e-12), self.loss(tried), np.inf)
        return tried.take((losses.argmin(0), np.arange(len(budgets))))
