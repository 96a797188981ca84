"""The terms of a selection, fixed before any law is fitted."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from exposure.errors import ExposureError

from ..fitting.problem import Array

_ORDERS = ("compute", "unique")
# Scores closer than this differ by rounding alone.
NEGLIGIBLE = 1e-5
# A law that is visibly wrong, or no simpler, must beat an average by this factor. A smaller lead
# on the selection groups seldom lasts.
DECISIVE = 3.0


class Trial(NamedTuple):
    """How the candidates did on the selection groups, by candidate and draw."""

    errors: Array  # log RMSE
    medians: Array  # of the absolute errors
    regrets: Array  # NaN for curves
    is_refuted: Array
    is_patterned: Array
    is_average: Array  # by candidate only


@dataclass(frozen=True)
class Rule:
    split_by: str = "compute"
    hidden: float = 0.1
    selection: float = 0.3
    tolerance: float = 0.25
    max_error: float = 0.15
    max_regret: float = 0.1

    def __post_init__(self) -> None:
        if self.split_by not in _ORDERS:
            raise ExposureError(f"split_by is {self.split_by!r}. Choose compute or unique.")
        for name in ("hidden", "selection", "tolerance", "max_error", "max_regret"):
            value = getattr(self, name)
            is_share = name in ("hidden", "selection")
            limit = 1 if is_share else math.inf
            if not isinstance(value, Real) or not 0 <= float(value) < limit:
                kind = "a share of the groups, from 0 to below 1" if is_share else "0 or more"
                raise ExposureError(f"{name} is {value!r}. Pass a finite number: {kind}.")
            object.__setattr__(self, name, float(value))
        if not self.selection:
            raise ExposureError(
                "selection is 0, which leaves no run to choose by. Raise it, or use `exposure fit`."
            )

    def statuses(self, trial: Trial) -> Array:
        """By candidate and draw. The candidates stand simplest first."""
        errors = trial.errors
        status = np.select(
            [
                ~np.isfinite(errors),
                trial.medians > self.max_error,
                trial.regrets > self.max_regret,
            ],
            ["failed", "error too high", "regret too high"],
            "worse",
        ).astype(object)
        has_rival = ((status == "worse") & ~trial.is_refuted).any(0)
        status[(status == "worse") & trial.is_refuted & has_rival] = "refuted"
        averages = (status == "worse") & trial.is_average[:, None]
        # Whatever stands after an average is no simpler.
        is_suspect = (trial.is_patterned | (averages.cumsum(0) > 0)) & ~trial.is_average[:, None]
        is_near = errors * DECISIVE > np.where(averages, errors, np.inf).min(0)
        status[(status == "worse") & is_suspect & is_near] = "yields to an average"
        best = np.where(status == "worse", errors, np.inf).min(0)
        is_close = (status == "worse") & (errors <= best * (1 + self.tolerance) + NEGLIGIBLE)
        status[is_close] = "within tolerance"
        status[is_close & (is_close.cumsum(0) == 1)] = "chosen"
        return status
