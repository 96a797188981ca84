"""Forecasts from a fit, with intervals."""

import os
from typing import Any

import numpy as np

from exposure.errors import warn

from ..laws.law import Law, Runs
from ..laws.metrics import choose_transform
from .bootstrap import TAILS
from .problem import Array
from .remarks import uneven_passes
from .result import Fit
from .sample import read_for, sized
from .support import outside

_ROWS_AT_ONCE = 2000
# Where a draw overflows, it counts as this far from the law, in ln(loss).
_FAR = 50.0


def predict(
    fit: Fit | str | os.PathLike[str],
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
    fit = fit if isinstance(fit, Fit) else Fit.load(fit, law)
    size = fit.settings["size"]
    table = read_for(fit.law, source, size, [], **table_options)
    runs = sized(table.columns, size)
    for caution in uneven_passes(fit.law, runs, table.names):
        warn(caution)
    loss = fit.predict(runs)
    low, high = interval(fit, runs, mean)
    if fit.settings["transform"]:  # each of them reverses the order
        loss, high, low = map(
            choose_transform(fit.settings["transform"]).to_metric, (loss, low, high)
        )
    beyond = outside(fit.rows, runs, fit.law.needs())
    if (open_ended := fit.certificate["unidentified"]) and np.any([*beyond.values()]):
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
    """On each side, the bootstrap's reach and a run's own noise add in quadrature, in logs."""
    from scipy.special import stdtrit

    loss = fit.predict(runs)
    if fit.bootstrap["noise"] is None or (fit.intervals and not fit.draws):
        return np.full_like(loss, np.nan), np.full_like(loss, np.nan)
    reaches = []
    with np.errstate(all="ignore"):
        for first in range(0, len(loss), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            drawn = fit.predict_draws({name: column[rows] for name, column in runs.items()})
            shifts = np.nan_to_num(np.log(drawn / loss[rows]), nan=_FAR, posinf=_FAR, neginf=-_FAR)
            reaches.append(np.quantile(shifts, TAILS, axis=0))
        below, above = np.concatenate(reaches, axis=1)
        noise = fit.bootstrap["noise"] * stdtrit(fit.bootstrap["degrees_of_freedom"], TAILS[1])
        below, above = np.hypot([np.minimum(below, 0), np.maximum(above, 0)], 0 if mean else noise)
        return loss * np.exp(-below), loss * np.exp(above)
