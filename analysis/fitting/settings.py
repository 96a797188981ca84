"""The fitter's options, checked, and the parameters that they hold fixed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from exposure.checks import whole_number
from exposure.errors import ExposureError

from ..laws.catalogue import choose_preset
from ..laws.law import Law, Parameter, Runs
from ..laws.metrics import choose_transform
from ..laws.sizes import model_size
from .problem import OBJECTIVES, Objective, floor_prior

# Stands for infinity, which JSON lacks. In every law here the two agree to rounding.
_ENDLESS = 1e30
_MOST_DESCENTS = 100_000


@dataclass
class Settings:
    objective: str = "huber"
    huber_delta: float = 0.05
    prior: bool = True
    preset: str | None = None
    size: str | None = None
    transform: str | None = None
    crop: float | str | None = None
    starts: int | None = None
    bootstrap: int = 200
    seed: int = 0

    def __post_init__(self) -> None:
        if self.objective not in OBJECTIVES:
            raise ExposureError(
                f"There is no objective {self.objective!r}. Choose from: {', '.join(OBJECTIVES)}."
            )
        self.huber_delta, self.prior = _positive("huber_delta", self.huber_delta), bool(self.prior)
        if self.crop not in (None, "auto", "none"):
            self.crop = _positive("crop", self.crop, ", auto or none")
        self.seed = whole_number("seed", self.seed)
        self.bootstrap = _count("bootstrap", self.bootstrap, 0)
        if self.starts is not None:
            self.starts = _count("starts", self.starts, 1)
        if self.size is not None:
            model_size(1, 1, self.size)
        if self.transform is not None:
            choose_transform(self.transform)

    def objective_for(self, law: Law, fixed: Mapping[str, float]) -> Objective:
        guarded = self.prior and law.wrapped() and "E" not in fixed and self.objective == "huber"
        return Objective(self.objective, self.huber_delta, (floor_prior,) if guarded else ())


def held_values(
    law: Law, runs: Runs, fix: Mapping[str, Any], preset: str | None, vocab_size: int | None
) -> dict[str, float]:
    """From the vocabulary, then the preset, then `fix`: each overrides the one before."""
    parameters = {q.name: q for option in law.alternatives() for q in option.parameters(runs)}
    values: dict[str, Any] = {}
    if law.wrapped():
        parameters["L0"] = Parameter("L0", (0.0, 1.0), (0.0, math.inf))
        if vocab_size is None and "L0" not in fix:
            raise ExposureError(
                f"The {law.name} law needs the untrained loss L0, and the table has no single "
                "vocab_size. Pass --vocab-size V (or the number of classes), or --fix L0=VALUE."
            )
        if vocab_size is not None:
            values["L0"] = math.log(_count("vocab_size", vocab_size, 2, math.inf))
    if preset is not None:
        published = choose_preset(preset).values
        if unknown := [name for name in published if name not in parameters]:
            raise ExposureError(
                f"The preset {preset} sets {', '.join(unknown)}, which {law.label} lacks. "
                "Choose another law or preset."
            )
        values |= published
    for name, value in fix.items():
        if name not in parameters:
            raise ExposureError(
                f"{law.label} has no parameter {name!r} to fix. It has: {', '.join(parameters)}."
            )
        values[name] = _held(parameters[name], value)
    return values


def _held(parameter: Parameter, given: Any) -> float:
    value = _number(given)
    if value == math.inf and parameter.log:
        return _ENDLESS
    low, high = parameter.bounds
    sign = " of 0 or more" if low >= 0 else " of 0 or less" if high <= 0 else ""
    if not math.isfinite(value) or (value < 0 <= low) or (value > 0 >= high):
        raise ExposureError(f"{parameter.name} is fixed at {given!r}. Pass a finite number{sign}.")
    return value


def _number(value: Any) -> float:
    try:
        return float(value) if isinstance(value, Real | str) else math.nan
    except ValueError:
        return math.nan


def _positive(name: str, value: Any, others: str = "") -> float:
    if not 0 < _number(value) < math.inf:
        raise ExposureError(f"{name} is {value!r}. Pass a finite number above 0{others}.")
    return float(value)


def _count(name: str, value: Any, least: int, most: float = _MOST_DESCENTS) -> int:
    if not least <= whole_number(name, value) <= most:
        limit = f"from {least} to {most:,}" if most < math.inf else f"of {least} or more"
        raise ExposureError(f"{name} is {value!r}. Pass a whole number {limit}.")
    return int(value)
