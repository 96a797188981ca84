"""Effective data: how many fresh tokens a run with repeats is worth, under a stated model."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from exposure.errors import ExposureError


@dataclass(frozen=True)
class Decay:
    """R*: the number of repeats over which a token loses most of its value."""

    r_star: float
    label: str


PRESETS = {
    "muennighoff2023": Decay(
        15.3878, "fitted by Muennighoff et al. (2023) to GPT-2 models on C4, not to this run"
    ),
}


def choose_decay(preset: str | None, r_star: float | None) -> Decay | None:
    if preset is not None and r_star is not None:
        raise ExposureError("Both a preset and an R* are given. Pass one of them.")
    if preset is not None and preset not in PRESETS:
        raise ExposureError(f"There is no preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    if r_star is not None and not (isinstance(r_star, Real) and r_star > 0):
        raise ExposureError(f"R* is {r_star}. Pass a positive number, or inf for no decay.")
    if preset is not None:
        return PRESETS[preset]
    return None if r_star is None else Decay(float(r_star), "your own value")


def exponential(epochs: Any, r_star: Any) -> Any:
    """D_eff / U = 1 + R* (1 - exp(-R / R*)), with R = epochs - 1 (Muennighoff et al., 2023)."""
    return 1 - r_star * np.expm1((1 - epochs) / r_star)


def geometric(epochs: Any, r_star: Any) -> Any:
    """D_eff / U = (1 - q^epochs) / (1 - q), with R* = q / (1 - q)."""
    return (-1 - r_star) * np.expm1(-np.log1p(1 / r_star) * epochs)


# D_eff / U under whole passes, from the epochs and a finite R*.
MODELS: dict[str, Callable[[Any, Any], Any]] = {
    "exponential": exponential,
    "geometric": geometric,
    "fresh": lambda epochs, _: epochs,
    "cap": lambda epochs, _: np.ones_like(epochs),
}


def worth(epochs: float, r_star: float, model: str = "exponential") -> float:
    """D_eff / U. With an infinite R*, nothing decays."""
    if math.isinf(r_star) and model != "cap":
        return epochs
    return float(MODELS[model](epochs, r_star))


def marginal_value(epochs: float, r_star: float) -> float:
    """What one more repeated token is worth, in fresh ones."""
    return math.exp((1 - epochs) / r_star)


def elasticity(epochs: float, r_star: float) -> float:
    """d ln D_eff / d ln T under the exponential model."""
    return marginal_value(epochs, r_star) * epochs / worth(epochs, r_star)


def histogram_worth(multiplicity: Mapping[int, int], r_star: float) -> float:
    """D_eff with each position decayed by its own count, not by the mean. A hypothesis."""
    return math.fsum(positions * worth(seen, r_star) for seen, positions in multiplicity.items())
