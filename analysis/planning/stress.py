"""Whether a plan would stand if the law broke as a scenario says."""

from dataclasses import replace
from typing import Any

from ..selection.contract import Contract
from ..selection.scenarios import Scenario
from .market import Allocation
from .optimum import Optimiser

REGRET = 0.005  # of the loss
_SAME = 1e-6


def stress(
    optimiser: Optimiser, run: Allocation, budget: float, target: float | None, scenario: Scenario
) -> dict[str, Any]:
    """`reversed` is None, or the reason: `target`, `regret` or `waste`."""
    market = optimiser.market
    stressed = replace(optimiser, forecast=replace(optimiser.forecast, scenario=scenario))
    half = float(market.cost(run)) / 2
    rivals = stressed.best([budget, half])
    loss, (best, cheaper) = stressed.loss(run), stressed.loss(rivals)
    reason = None
    if target is not None and loss > target * (1 + _SAME):
        reason = "target"
    elif loss > best * (1 + REGRET):
        reason = "regret"
    elif cheaper <= loss * (1 + _SAME):
        # On a law that is flat anyway, the scenario is not to blame.
        unbroken = optimiser.loss(optimiser.best(half))[0]
        reason = "waste" if unbroken > optimiser.loss(run) * (1 + 10 * _SAME) else None
    instead = market.describe(rivals.take(0)) | {"loss": best}
    source = optimiser.forecast.source
    return {
        "scenario": str(scenario),
        "loss": loss,
        "reversed": reason,
        "best": instead,
        "settling_run": scenario.settling_run(source) if isinstance(source, Contract) else None,
    }
