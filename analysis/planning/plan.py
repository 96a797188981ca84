"""Divides compute, data and money between a model's size and its training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from exposure.errors import ExposureError

from ..fitting.result import Fit
from ..laws.law import Law
from ..selection.contract import Contract, load_forecaster
from ..selection.scenarios import Scenario
from . import frontier as frontiers
from . import worth
from .forecast import Forecast, Source
from .inputs import data_cap as read_cap
from .market import Allocation
from .optimum import Optimiser
from .question import market_of, question_of
from .result import Plan, plain
from .stress import stress
from .wording import count

Amount = float | str | None
_FRONTIER = np.geomspace(1e-3, 10, 13)  # times the budget
_PILOT_SHARE = 0.1


def plan(
    fit: Source,
    *,
    compute: Amount = None,
    budget: Amount = None,
    target_loss: Amount = None,
    data_cap: Any = None,
    data_price: Amount = None,
    compute_price: Amount = None,
    models: Any = None,
    frontier: bool = False,
    scenario: str | Scenario | Sequence[str | Scenario] | None = None,
    extrapolate: bool = False,
    flops_per_parameter: Amount = None,
    examples: bool = False,
    pilot_budget: Amount = None,
    law: Law | None = None,
) -> Plan:
    """The best run for `compute` FLOPs or a `budget` of money, or the cheapest for `target_loss`.

    `fit` is a fit or a contract, or its file. An answer outside the validated support, or one that
    a scenario reverses, is still given: its `failed` is True, unless `extrapolate`.
    """
    asked = question_of(
        frontier,
        compute=compute,
        budget=budget,
        target_loss=target_loss,
        data_price=data_price,
        compute_price=compute_price,
        flops_per_parameter=flops_per_parameter,
        pilot_budget=pilot_budget,
    )
    forecast, cap = Forecast(load_forecaster(fit, law)), read_cap(data_cap)
    market = market_of(forecast, asked, cap, models, examples)
    optimiser, target = Optimiser(forecast, market), asked["target_loss"]
    scenarios = _scenarios(forecast, scenario)
    asked |= {"data_cap": cap.tokens, "flops_per_parameter": market.k, "extrapolate": extrapolate}
    asked["counts"] = "examples" if examples or cap.counts_examples else "tokens"
    if target is not None and target >= (untrained := forecast.untrained_loss or np.inf):
        return Plan(law=forecast.name, question=plain(asked), loss=untrained)

    notes = [cap.note] if cap.note else []
    limit = asked["compute"] or asked["budget"] or (target and _budget_for(optimiser, target))
    if not limit:
        limit = float(optimiser.fitted_costs.max())
        asked["budget" if asked["compute_price"] else "compute"] = limit
        notes.append("No budget is given, so this is for the cost of the dearest fitted run.")
    run, answer = _answer(optimiser, limit, target)
    stressed = [stress(optimiser, run, limit, target, each) for each in scenarios]
    is_doubtful = not answer["supported"] or any(item["reversed"] for item in stressed)
    pilot_limit = asked["pilot_budget"] or _PILOT_SHARE * answer["cost"]
    answer |= {
        "question": asked,
        "cheaper": None if target else worth.cheaper(optimiser, run),
        "more_epochs": worth.more_epochs(optimiser, run),
        "fresh_data": worth.fresh_data(optimiser, run, limit),
        "next_run": worth.next_run(optimiser, run, pilot_limit),
        "frontier": frontiers.frontier(optimiser, limit * _FRONTIER) if frontier else [],
        "distances": forecast.distances(run),
        "scenarios": stressed,
        "failed": is_doubtful and not extrapolate,
        "cautions": list(_cautions(optimiser, run)),
        "notes": [*notes, *_notes(optimiser)],
    }
    return Plan(law=forecast.name, **plain(answer))


def _scenarios(forecast: Forecast, given: Any) -> list[Scenario]:
    stored = forecast.source.scenarios if isinstance(forecast.source, Contract) else []
    listed = [given] if isinstance(given, str | Scenario) else given or []
    return list(dict.fromkeys([*stored, *map(Scenario.parse, listed)]))


def _budget_for(optimiser: Optimiser, target: float) -> float:
    market, floor = optimiser.market, optimiser.forecast.floor
    if target <= floor:
        raise ExposureError(
            f"A loss of {target:g} is infeasible: no model or data removes the law's floor, "
            f"E = {floor:.5g}. Aim higher."
        )
    if (found := optimiser.budget_for(target)) is not None:
        return found
    lowest = optimiser.loss(optimiser.best(optimiser.ceiling))[0]
    limits = {f"a cap of {count(market.cap)}": market.cap < np.inf, "these models": market.models}
    binding = " and ".join(text for text, holds in limits.items() if holds)
    raise ExposureError(
        f"A loss of {target:g} is infeasible: {f'with {binding}, ' if binding else ''}even a cost "
        f"of {optimiser.ceiling:.0e} reaches only {lowest:.5g}. "
        f"Aim higher{', or allow more data or other models' * bool(binding)}."
    )


def _answer(
    optimiser: Optimiser, budget: float, target: float | None
) -> tuple[Allocation, dict[str, Any]]:
    market = optimiser.market
    runs = optimiser.each_model(budget).take(0)
    losses = optimiser.loss(runs)
    if not (order := np.argsort(losses)[: np.isfinite(losses).sum()]).size:
        least = "one batch of any listed model" if market.models else "any run that the law covers"
        raise ExposureError(
            f"A budget of {budget:g} does not buy {least}. Raise it, and check the units: FLOPs, "
            "money for one FLOP, and money for one token."
        )
    rows, run = frontiers.rows(optimiser, runs.take(order)), runs.take(order[0])
    low, high = optimiser.forecast.interval(runs.take(order[:1]), mean=True)
    intervals: dict[str, Any] = {"mean_loss": [low[0], high[0]]} if np.isfinite(low[0]) else {}
    unspent = budget - rows[0]["cost"]
    answer = rows[0] | {"unspent": unspent if target is None and unspent > 1e-6 * budget else 0.0}
    drawn = optimiser.drawn(budget) if optimiser.forecast.has_draws else None
    if drawn is not None and len(drawn.size):
        intervals |= {name: worth.span(values) for name, values in market.describe(drawn).items()}
        if target is not None:
            intervals["cost"] = frontiers.cost_interval(optimiser, budget, target)
    if market.models is not None:
        wins = [None if drawn is None else np.mean(drawn.model == model) for model in order]
        answer["models"] = [row | {"wins": share} for row, share in zip(rows, wins, strict=True)]
        unlisted = replace(optimiser, market=replace(market, models=None))
        answer["ideal"] = next(iter(frontiers.frontier(unlisted, np.array([budget]))), None)
    return run, answer | {"intervals": intervals}


def _cautions(optimiser: Optimiser, run: Allocation) -> Iterator[str]:
    forecast, market = optimiser.forecast, optimiser.market
    if forecast.ignores_repeats:
        yield (
            "This law ignores the cap, and values a repeat like fresh data. It cannot show harm, "
            "or say what epochs or fresh data are worth."
            + " So the plan buys fresh data wherever it can."
            * (market.data_price > 0)
        )
    elif not forecast.can_show_harm:
        yield "This law cannot show harm: in it, more epochs never raise the loss."
    if optimiser.at_edge(run):
        yield "The law improves right up to the edge of the search. Do not believe it this far out."
    if isinstance(forecast.source, Fit) and not forecast.has_draws:
        yield "There are no bootstrap draws, so nothing shows how sure the allocation is."
    yield from forecast.source.cautions


def _notes(optimiser: Optimiser) -> Iterator[str]:
    forecast, market = optimiser.forecast, optimiser.market
    if isinstance(forecast.source, Fit):
        yield "This is a fit, not tested on held-out runs. `exposure select` makes one that is."
    if transform := forecast.fits[0].settings["transform"]:
        yield f"Losses are those of --transform {transform}, and not accuracies."
    if market.active_share != 1:
        yield (
            f"Compute counts active parameters. A model that is not listed is taken to have "
            f"{market.active_share:.3g}*N of them, like the median fitted run."
        )
