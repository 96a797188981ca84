"""What more epochs, more data and one more experiment would add to a plan."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..fitting.bootstrap import TAILS
from ..fitting.problem import Array
from .market import Allocation
from .optimum import Optimiser
from .search import grid

LEAST_GAIN = 0.001  # of the loss, for an epoch to be worth running
MOST_EPOCHS = 200
_FURTHER = np.geomspace(1, 1e4, 400)
_SAVINGS = 0.5 ** np.arange(24, 0, -1)  # shares of the cost
_NUDGE = 1e-4
_PILOT_SHARES = np.array([[0.1], [0.3], [1.0]])
_PILOT_RATIOS = np.linspace(-3, 3, 13)
_FAR = 1.0  # in ln(loss): a wilder draw must not choose the next run alone


def span(values: Array) -> Array:
    """The 90% interval over the first axis. Its ends are values, and so may be infinite."""
    return np.asarray(np.quantile(values, TAILS, axis=0, method="nearest"))


def cheaper(optimiser: Optimiser, run: Allocation) -> dict[str, Any] | None:
    """Under a cap the loss may creep down for ever, so that most of a budget buys little."""
    runs = optimiser.best(optimiser.market.cost(run) * _SAVINGS)
    losses = optimiser.loss(runs)
    if not (close := losses <= optimiser.loss(run) * (1 + LEAST_GAIN)).any():
        return None
    return optimiser.market.describe(runs.take(close.argmax())) | {"loss": losses[close.argmax()]}


def more_epochs(optimiser: Optimiser, run: Allocation) -> dict[str, Any] | None:
    """If the same model went on over the same data, past the budget."""
    forecast, market = optimiser.forecast, optimiser.market
    if forecast.ignores_repeats:
        return None
    longer = run._replace(total=run.total + run.unique * np.arange(MOST_EPOCHS + 1))
    losses = forecast.loss(longer)
    count = int(_worth_running(losses))
    further = forecast.loss(run._replace(total=run.total * _FURTHER))
    lowest = int(np.nanargmin(further))
    rises = further[-1] > further[lowest] * (1 + 1e-9)
    return {
        "count": count,
        "interval": span(_worth_running(forecast.draws(longer))) if forecast.has_draws else None,
        "loss": losses[count],
        "extra_cost": market.cost(longer.take(count)) - market.cost(run),
        "supported": forecast.is_supported(longer.take(count)),
        "rises_after": _FURTHER[lowest] * run.total / run.unique if rises else None,
    }


def _worth_running(losses: Array) -> Array:
    gains = losses[..., 1:] <= (1 - LEAST_GAIN) * losses[..., :-1]
    return np.asarray(np.cumprod(gains, axis=-1).sum(-1))


def fresh_data(optimiser: Optimiser, run: Allocation, budget: float) -> dict[str, Any] | None:
    """The best loss for the same budget under other caps, and the worth of one more token."""
    forecast, market = optimiser.forecast, optimiser.market
    if forecast.ignores_repeats:
        return None
    binds = run.unique >= market.cap * (1 - _NUDGE)
    caps = {"half": float(run.unique) / 2}
    caps |= {"double": 2 * market.cap, "unlimited": np.inf} if binds else {}
    losses = optimiser.loss(optimiser.best(budget, list(caps.values())))
    # Slopes at the plan itself: at an optimum, planning again adds nothing to first order.
    here, fresher, longer = forecast.loss(
        run._replace(
            unique=run.unique * np.array([1, 1 + _NUDGE, 1]),
            total=run.total * np.array([1, 1, 1 + _NUDGE]),
        )
    )
    rate = None
    is_limited = market.cost(run) > 0.99 * budget and longer < here * (1 - 1e-12)
    if is_limited and run.total > run.unique * (1 + 10 * _NUDGE):
        compute = market.compute_price * market.flops(run)
        rate = (here - fresher) / (here - longer) * compute / run.unique
    blank = dict.fromkeys(("half", "double", "unlimited"))
    return {"cap_binds": binds, **blank, **dict(zip(caps, losses, strict=True)), "token": rate}


def next_run(optimiser: Optimiser, run: Allocation, limit: float) -> dict[str, Any] | None:
    """The run within `limit` whose loss says most about the plan's.

    Across the draws, observing y with noise s removes cov(y, plan)^2 / (var(y) + s^2) of the
    plan's variance. `narrows` is the share that this takes off its interval.
    """
    forecast, market = optimiser.forecast, optimiser.market
    if not forecast.has_draws:
        return None
    epochs = np.log(run.total / run.unique)
    repeats = np.zeros(1) if forecast.ignores_repeats else np.r_[0, epochs / 2, epochs, epochs + 1]
    points = grid([np.zeros(1), repeats, np.log(run.total / run.size) + _PILOT_RATIOS])
    # A small trial need not be one of the models that the user listed for the real run.
    free = replace(market, models=None, active_share=float(run.active / run.size))
    if market.models is not None:
        free = replace(free, k=float(market.flops(run) / (run.active * run.total)))
    trials = free.buy(points, limit * _PILOT_SHARES, np.zeros((), int), np.inf)
    trials = trials._replace(unique=np.minimum(trials.unique, market.cap))
    trials = trials.take(free.is_possible(trials))
    if not len(trials.size):
        return None
    with np.errstate(all="ignore"):
        aim, seen = (
            np.nan_to_num(np.log(forecast.draws(runs) / forecast.loss(runs))).clip(-_FAR, _FAR)
            for runs in (run, trials)
        )
    if aim.var() < 1e-24:
        return None
    covariance = (aim - aim.mean()) @ seen / len(aim)
    removed = covariance**2 / (seen.var(0) + forecast.noise(trials) ** 2 + 1e-30) / aim.var()
    best = int(removed.argmax())
    narrows = 1 - np.sqrt(max(1 - removed[best], 0))
    return free.describe(trials.take(best)) | {"narrows": narrows}
