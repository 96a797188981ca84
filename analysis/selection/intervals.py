"""Intervals that allow for the draws, for a run's own noise, and for the form being wrong."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..fitting.bootstrap import TAILS
from ..fitting.problem import Array
from .scores import root_mean_square

if TYPE_CHECKING:
    from .contract import Contract
    from .path import Path
    from .study import Development

# Where a draw overflows, it counts as this far from the law, in ln(loss).
_FAR = 50.0


def calibrate(runs: "Development", path: "Path") -> dict[str, float]:
    late = runs.sample.take(runs.late)
    forward = root_mean_square(path.forward[0] - np.log(late.runs["loss"]), late.weights)
    return {"forward_error": float(forward), "freedom": float(len(np.unique(late.groups)))}


def interval(contract: "Contract", columns: Mapping[str, Any], mean: bool) -> tuple[Array, Array]:
    from scipy.special import stdtrit

    loss, known = contract.predict(columns), contract.calibration
    if not len(contract.drawn_shares):
        return np.full_like(loss, np.nan), np.full_like(loss, np.nan)
    with np.errstate(all="ignore"):
        shifts = np.log(contract.predict_draws(columns) / loss)
        below, above = np.quantile(
            np.nan_to_num(shifts, nan=_FAR, posinf=_FAR, neginf=-_FAR), TAILS, axis=0
        )
        own = 0 if mean else known["forward_error"] * stdtrit(known["freedom"], TAILS[1])
        below, above = np.hypot([np.minimum(below, 0), np.maximum(above, 0)], own)
        return loss * np.exp(-below), loss * np.exp(above)
