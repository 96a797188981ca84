"""The laws of Bryant and Liu, "Practical Scaling Laws" (2026), which level off at both ends."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .law import (
    JOINT_COLUMNS,
    MORE_SIZES,
    MORE_TOKENS,
    OVERFITTED,
    Law,
    Parameter,
    Runs,
    Values,
    coefficient,
    exponent,
    floor,
    steep_exponent,
    typical,
)

_WRAPPERS = {"ratio": "(L0 - E)*h/(1 + h)", "exp": "(L0 - E)*(1 - exp(-h))", "none": "h"}
_OVERFITS = {"full": " + c*N^gamma/U^delta", "single": " + c*(N/U)^gamma", "none": ""}
_BETA_RANGE = (0.01, 5.0)


@dataclass(frozen=True)
class Saturating(Law):
    name = "saturating"
    variants: ClassVar = {"wrapper": tuple(_WRAPPERS), "overfit": tuple(_OVERFITS)}
    starts = 64
    wrapper: str = "ratio"
    overfit: str = "full"

    def formula(self) -> str:
        h = f"a/N^alpha + b/T^beta{_OVERFITS[self.overfit]}"
        return f"E + {_WRAPPERS[self.wrapper]}, with h = {h}"

    def wrapped(self) -> bool:
        return self.wrapper != "none"

    def parameters(self, runs: Runs) -> list[Parameter]:
        n, t, crowded = typical(runs["N"]), typical(runs["D_total"]), _crowded(runs)
        unit = 1.0 if self.wrapped() else typical(runs["loss"])
        listed = [
            floor("E", runs),
            coefficient("a", lambda p: n ** -p["alpha"], MORE_SIZES, unit=unit),
            coefficient("b", lambda p: t ** -p["beta"], MORE_TOKENS, unit=unit),
            exponent("alpha", MORE_SIZES),
            exponent("beta", MORE_TOKENS),
        ]
        if self.overfit != "none":
            listed += [
                coefficient("c", lambda p: self._overfit(p, *crowded), OVERFITTED, unit=unit),
                steep_exponent("gamma", OVERFITTED),
            ]
        if self.overfit == "full":
            listed.append(steep_exponent("delta", OVERFITTED))
        return listed

    def loss(self, p: Values, runs: Runs) -> Any:
        h = p["a"] * runs["N"] ** -p["alpha"] + p["b"] * runs["D_total"] ** -p["beta"]
        if self.overfit != "none":
            h = h + p["c"] * self._overfit(p, runs["N"], runs["D_unique"])
        if self.wrapper == "ratio":
            return p["L0"] + (p["E"] - p["L0"]) / (1 + h)
        return p["E"] + ((p["E"] - p["L0"]) * np.expm1(-h) if self.wrapped() else h)

    def _overfit(self, p: Values, size: Any, unique: Any) -> Any:
        if self.overfit == "single":
            return (size / unique) ** p["gamma"]
        return np.exp(p["gamma"] * np.log(size) - p["delta"] * np.log(unique))

    def notes(self, fixed: Values) -> list[str]:
        return ["This law was made for the lowest held-out loss along each run, not the final one."]


@dataclass(frozen=True)
class SaturatingExtended(Law):
    name = "saturating-extended"
    starts = 96

    def formula(self) -> str:
        return (
            "E + (L0 - E)*(1 - exp(-h)), with h = a/N^alpha + b/T^beta + c*N^gamma/U^delta + "
            "e*(N/U)^phi, and beta = beta_0 + beta_N*ln N + beta_U*ln U clamped to [0.01, 5]"
        )

    def wrapped(self) -> bool:
        return True

    def parameters(self, runs: Runs) -> list[Parameter]:
        n, u, t = (typical(runs[name]) for name in JOINT_COLUMNS)
        crowding = np.divide(*_crowded(runs))
        grid = "a full grid of model sizes and data sizes"
        shared = [q for q in Saturating().parameters(runs) if q.name not in ("b", "beta")]
        listed = [
            *shared,
            coefficient("b", lambda p: t ** -_beta(p, n, u), MORE_TOKENS),
            Parameter(
                "beta_0",
                (0.05, 1.0),
                decode=lambda beta, p: beta - _drift(p, n, u),
                needs=MORE_TOKENS,
            ),
            Parameter("beta_N", (-0.1, 0.1), (-1.0, 1.0), needs=grid),
            Parameter("beta_U", (-0.1, 0.1), (-1.0, 1.0), needs=grid),
            coefficient("e", lambda p: crowding ** p["phi"], OVERFITTED),
            steep_exponent("phi", OVERFITTED),
        ]
        return sorted(listed, key=lambda q: (len(q.name) > 1, q.name))

    def loss(self, p: Values, runs: Runs) -> Any:
        size, unique = runs["N"], runs["D_unique"]
        without_e = Saturating("exp").loss({**p, "beta": _beta(p, size, unique)}, runs)
        # Each further term of h shrinks the distance to L0 by its exponential.
        return p["L0"] + (without_e - p["L0"]) * np.exp(-p["e"] * (size / unique) ** p["phi"])

    def notes(self, fixed: Values) -> list[str]:
        weak = "This law is weakly identified: very different parameters fit about equally well."
        return [*Saturating().notes(fixed), weak]


def _crowded(runs: Runs) -> tuple[float, float]:
    """N and U where overfitting shows most, which is where its terms' sizes are taken."""
    row = np.argmax(runs["N"] / runs["D_unique"])
    return runs["N"][row], runs["D_unique"][row]


def _drift(p: Values, size: Any, unique: Any) -> Any:
    return p["beta_N"] * np.log(size) + p["beta_U"] * np.log(unique)


def _beta(p: Values, size: Any, unique: Any) -> Any:
    beta = p["beta_0"] + _drift(p, size, unique)
    return np.minimum(np.maximum(beta, _BETA_RANGE[0]), _BETA_RANGE[1])
