"""Forecasts from a fit or a contract, with intervals."""

import os
from typing import Any

import numpy as np

from exposure.errors import warn

from ..laws.law import Law, Runs
from ..laws.metrics import choose_transform
from ..selection.contract import Contract, load_forecaster
from .bootstrap import TAILS, band
from .problem import Array
from .remarks import uneven_passes
from .result import Fit
from .sample import read_for, sized
from .support import outside


def predict(
    fit: Fit | Contract | str | os.PathLike[str],
    source: Any,
    *,
    mean: bool = False,
    law: Law | None = None,
    **table_options: Any,
) -> list[dict[str, Any]]:
    """For each row, `loss`, a 90% interval from `low` to `high`, and whether it is `supported`.

    The interval is for a new run or, with `mean`, for the mean law. What is not a finite number
    is None. `law` is needed to load a fit of your own law.
    """
    fit = load_forecaster(fit, law)
    laws = [fit] if isinstance(fit, Fit) else [member for _, member in fit.members]
    inputs = fit.law.needs() if isinstance(fit, Fit) else fit.inputs
    size = fit.settings["size"]
    table = read_for(inputs, source, size, **table_options)
    runs = sized(table.columns, size)
    for caution in uneven_passes(laws[0].law, runs, table.names):
        warn(caution)
    loss = fit.predict(runs)
    if isinstance(fit, Fit):
        (low, high), beyond = interval(fit, runs, mean), outside(fit.rows, runs, inputs)
    else:
        (low, high), beyond = fit.interval(runs, mean), fit.outside(runs)
        if fit.test is not None and fit.test["verdict"] == "abort":
            warn("This contract missed its hidden runs by far more than its intervals allow.")
    if fit.settings["transform"]:  # each of them reverses the order
        loss, high, low = map(
            choose_transform(fit.settings["transform"]).to_metric, (loss, low, high)
        )
    open_ended = {name: None for each in laws for name in each.certificate["unidentified"]}
    if open_ended and np.any([*beyond.values()]):
        warn(
            f"The fitted runs do not identify {', '.join(open_ended)}, so a forecast outside them "
            "may rest on an arbitrary value."
        )
    columns = {"loss": loss, "low": low, "high": high}
    forecasts = []
    for row, name in enumerate(table.names):
        numbers = {k: float(v[row]) if np.isfinite(v[row]) else None for k, v in columns.items()}
        axes = [axis for axis, rows in beyond.items() if rows[row]]
        forecasts.append({"run": name, **numbers, "supported": not axes, "outside": axes})
    return forecasts


def interval(fit: Fit, runs: Runs, mean: bool = False) -> tuple[Array, Array]:
    from scipy.special import stdtrit

    loss = fit.predict(runs)
    if fit.bootstrap["noise"] is None or (fit.intervals and not fit.draws):
        return np.full_like(loss, np.nan), np.full_like(loss, np.nan)
    noise = fit.bootstrap["noise"] * stdtrit(fit.bootstrap["degrees_of_freedom"], TAILS[1])
    return band(loss, fit.predict_draws, runs, 0 if mean else noise)
