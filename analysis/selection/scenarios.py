"""Breaks that no run has shown. They cannot be forecast, only stated and tested."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from exposure.errors import ExposureError

from ..fitting.problem import Array
from ..fitting.result import Fit
from ..fitting.support import axes
from ..laws.law import JOINT_COLUMNS
from ..tables.numbers import read_numbers
from .axes import broadcast

if TYPE_CHECKING:
    from .contract import Contract

# For each axis, the power of a ratio by which each column grows when the axis grows by it.
_GROWTH: dict[str, dict[str, float]] = {
    "N": {"N": 1, "active_params": 1, "C": 1},
    "D_unique": {"D_unique": 1, "D_total": 1, "C": 1},
    "epochs": {"D_total": 1, "C": 1},
    "C": {**dict.fromkeys((*JOINT_COLUMNS, "active_params"), 0.5), "C": 1},
    "experts": {"experts": 1},
    "x": {"x": 1},
}
_FORM = "Write AXIS=VALUE:RATE, such as N=7B:0.5 for half the forecast gain beyond 7B parameters."
_RATIOS = 2 ** np.arange(0.25, 20.1, 0.25)


@dataclass(frozen=True)
class Scenario:
    """Beyond `at` on `axis`, ln(loss) falls at `rate` times the forecast: 0 stalls, -1 reverses."""

    axis: str
    at: float
    rate: float = 0.0

    def __post_init__(self) -> None:
        if self.axis not in _GROWTH:
            raise ExposureError(
                f"A scenario cannot break on {self.axis!r}. Choose from: {', '.join(_GROWTH)}."
            )
        if not (0 < self.at < math.inf and math.isfinite(self.rate)):
            raise ExposureError(f"The scenario {self} needs a finite value above 0. {_FORM}")

    @staticmethod
    def parse(text: "str | Scenario") -> "Scenario":
        if isinstance(text, Scenario):
            return text
        parts = re.fullmatch(r"\s*(\w+)\s*=([^:]+)(?::(.+))?", str(text))
        if parts:
            numbers = read_numbers([parts[2].strip(), (parts[3] or "0").strip()], True, ".")
            if not numbers.faults:
                axis = {"U": "D_unique"}.get(parts[1], parts[1])
                return Scenario(axis, *map(float, numbers.values))
        raise ExposureError(f"The scenario is {text!r}. {_FORM}")

    def __str__(self) -> str:
        return f"{self.axis}={self.at:g}:{self.rate:g}"

    def apply(self, forecaster: "Fit | Contract", columns: Mapping[str, Any]) -> Array:
        """The stressed loss. Harm that the law already forecasts is left as it is."""
        runs = broadcast(columns, _inputs(forecaster))
        shrink = np.minimum(self.at / self._place(forecaster, runs), 1.0)
        loss = forecaster.predict(runs)
        gain = np.log(forecaster.predict(self._grown(runs, shrink)) / loss)
        return np.asarray(loss * np.exp((1 - self.rate) * np.maximum(gain, 0.0)))

    def settling_run(self, contract: "Contract") -> dict[str, float] | None:
        """The best run, grown along the axis until the stressed loss leaves the interval."""
        known = broadcast(contract.validated, contract.inputs)
        best = int(np.argmin(contract.predict(known)))
        start = {name: column[best] for name, column in known.items()}
        runs = self._grown(start, _RATIOS * self.at / self._place(contract, start))
        runs = broadcast(runs, contract.inputs)
        loss, stressed = contract.predict(runs), self.apply(contract, runs)
        # Drift allows for just such a departure from the law, so it would hide the break.
        trusting = replace(contract, calibration=contract.calibration | {"drift": 0.0})
        low, high = trusting.interval(runs)
        apart = np.flatnonzero((stressed > high) | (stressed < low))
        if not len(apart):
            return None
        found = runs | {"loss": loss, "low": low, "high": high, "stressed": stressed}
        return {name: float(column[apart[0]]) for name, column in found.items()}

    def _place(self, forecaster: "Fit | Contract", runs: Mapping[str, Any]) -> Array:
        found = axes(runs, _inputs(forecaster))
        if self.axis not in found:
            raise ExposureError(
                f"The scenario {self} breaks on {self.axis}, which this forecast does not use. "
                f"Choose from: {', '.join(found)}."
            )
        return found[self.axis]

    def _grown(self, runs: Mapping[str, Any], ratio: Array) -> dict[str, Array]:
        return {name: v * ratio ** _GROWTH[self.axis].get(name, 0) for name, v in runs.items()}


def _inputs(forecaster: "Fit | Contract") -> tuple[str, ...]:
    return forecaster.law.needs() if isinstance(forecaster, Fit) else forecaster.inputs
