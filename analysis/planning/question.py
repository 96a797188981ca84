"""Checks the options of `plan` against each other, and against the fit."""

from typing import Any

import numpy as np

from exposure.errors import ExposureError

from .forecast import Forecast
from .inputs import Cap, amount, read_models
from .market import Market

FLOPS_PER_TOKEN = 6.0  # for each active parameter
# Attention and recomputation move a table's own C/(N*T) within this. Images move it far more.
_TOKEN_LIKE = (3.0, 18.0)
_GOALS = ("compute", "budget", "target_loss")


def question_of(has_frontier: bool, **given: Any) -> dict[str, Any]:
    """The amounts as numbers, and None for those that are not given."""
    asked: dict[str, Any] = dict.fromkeys((*_GOALS, "data_price", "compute_price"))
    asked |= {
        name: None if value is None else amount(_option(name), value, zero=name == "data_price")
        for name, value in given.items()
    }
    goals = [_option(name) for name in _GOALS if asked[name] is not None]
    if len(goals) > 1 or not (goals or has_frontier):
        raise ExposureError(
            f"{' and '.join(goals) + ' ask different things' if goals else 'Nothing is asked'}. "
            "Pass one of --compute FLOPS, --budget MONEY and --target-loss LOSS."
        )
    has_prices = asked["data_price"] is not None or asked["compute_price"] is not None
    if has_prices and asked["compute"] is not None:
        raise ExposureError(
            "--compute is in FLOPs, and takes no prices. Leave them out, or pass --budget MONEY."
        )
    if asked["compute_price"] is None and (has_prices or asked["budget"] is not None):
        raise ExposureError(
            "A cost in money needs the price of compute. Pass --compute-price for one FLOP, such "
            "as 2e-18, or plan in FLOPs with --compute."
        )
    return asked


def market_of(
    forecast: Forecast, asked: dict[str, Any], cap: Cap, models: Any, examples: bool
) -> Market:
    k = asked["flops_per_parameter"] or _default_k(forecast, examples or cap.counts_examples)
    fitted = forecast.fitted
    return Market(
        k,
        cap.tokens,
        asked["data_price"] or 0.0,
        asked["compute_price"] or 1.0,
        None if models is None else read_models(models, k, forecast.fits[0].settings["size"]),
        float(np.median(fitted.active / fitted.size)),
    )


def _default_k(forecast: Forecast, examples: bool) -> float:
    rows = forecast.fits[0].rows
    tables = forecast.source.source.get("sources", [])
    why = "The runs count examples" if examples else None
    if "C" in rows:
        k = float(np.median(rows["C"] / rows.get("active_params", rows["N"]) / rows["D_total"]))
        if not _TOKEN_LIKE[0] <= k <= _TOKEN_LIKE[1]:
            why = f"The fitted runs have C = {k:.3g}*N*D_total"
    elif any("C" in table.get("columns", ()) for table in tables):
        why = "The fitted runs leave C blank, as ledgers of examples do"
    if why:
        raise ExposureError(
            f"{why}, and C = 6*N*D_total holds only for tokens. Pass --flops-per-parameter: the "
            "FLOPs that one example costs for each parameter, or 6 for tokens."
        )
    return FLOPS_PER_TOKEN


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"
