"""The terms of a selection, fixed before any law is fitted."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from exposure.errors import ExposureError

from ..fitting.problem import Array

_ORDERS = ("compute", "unique")
# Scores closer than this differ by rounding alone.
_NEGLIGIBLE = 1e-5


@dataclass(frozen=True)
class Rule:
    split_by: str = "compute"
    hidden: float = 0.1
    selection: float = 0.2
    tolerance: float = 0.1
    max_error: float = 0.25
    max_regret: float = 0.1

    def __post_init__(self) -> None:
        if self.split_by not in _ORDERS:
            raise ExposureError(f"split_by is {self.split_by!r}. Choose compute or unique.")
        for name in ("hidden", "selection", "tolerance", "max_error", "max_regret"):
            value = getattr(self, name)
            is_share = name in ("hidden", "selection")
            if not isinstance(value, Real) or not 0 <= value < (1 if is_share else math.inf):
                kind = "a share of the groups, from 0 to below 1" if is_share else "0 or more"
                raise ExposureError(f"{name} is {value!r}. Pass a finite number: {kind}.")
            object.__setattr__(self, name, float(value))
        if not self.selection:
            raise ExposureError(
                "selection is 0, which leaves no run to choose by. Raise it, or use `exposure fit`."
            )

    def acceptable(self, errors: Array, regrets: Array) -> Array:
        return np.asarray((errors <= self.max_error) & ~(regrets > self.max_regret))

    def close(self, errors: Array, allowed: Array) -> Array:
        """By candidate and draw: which allowed candidates are within tolerance of the best."""
        best = np.where(allowed, errors, np.inf).min(0)
        return np.asarray(allowed & (errors <= best * (1 + self.tolerance) + _NEGLIGIBLE))
