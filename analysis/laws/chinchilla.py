"""Chinchilla's law, and its form with a penalty for repetition."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .law import (
    MORE_EPOCHS,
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
    typical,
)

# A run with no more repeats than this made one pass over data with a few duplicates.
_STRAY_REPEATS = 0.05


def base_parameters(runs: Runs, beta: str = "beta") -> list[Parameter]:
    """E, A, B, alpha and beta, where `beta` names the exponent of the tokens."""
    n, t, loss = typical(runs["N"]), typical(runs["D_total"]), typical(runs["loss"])
    return [
        floor("E", runs),
        coefficient("A", lambda p: n ** -p["alpha"], MORE_SIZES, unit=loss),
        coefficient("B", lambda p: t ** -p[beta], MORE_TOKENS, unit=loss),
        exponent("alpha", MORE_SIZES),
        *([] if beta == "alpha" else [exponent(beta, MORE_TOKENS)]),
    ]


def base_loss(p: Values, size: Any, tokens: Any, beta: str = "beta") -> Any:
    return p["E"] + p["A"] * size ** -p["alpha"] + p["B"] * tokens ** -p[beta]


@dataclass(frozen=True)
class Chinchilla(Law):
    """Hoffmann et al. (2022). Gadre et al. (2024) tie its two exponents."""

    name = "chinchilla"
    variants: ClassVar = {"exponents": ("free", "tied")}
    starts = 8
    exponents: str = "free"

    @property
    def _beta(self) -> str:
        return "alpha" if self.exponents == "tied" else "beta"

    def formula(self) -> str:
        return f"E + A/N^alpha + B/T^{self._beta}"

    def parameters(self, runs: Runs) -> list[Parameter]:
        return base_parameters(runs, self._beta)

    def loss(self, p: Values, runs: Runs) -> Any:
        return base_loss(p, runs["N"], runs["D_total"], self._beta)


@dataclass(frozen=True)
class Penalty(Law):
    """From "Prescriptive Scaling Laws for Data Constrained Training" (2026)."""

    name = "penalty"
    variants: ClassVar = {"exponents": ("free", "unit")}
    exponents: str = "free"

    def formula(self) -> str:
        penalty = "P*R^delta*(N/U^gamma)^kappa" if self.exponents == "free" else "P*R*N/U"
        return f"{Chinchilla().formula()} + {penalty}, with R = T/U - 1"

    def parameters(self, runs: Runs) -> list[Parameter]:
        return base_parameters(runs) + self.harm_parameters(runs)

    def harm_parameters(self, runs: Runs) -> list[Parameter]:
        repeats = _repeats(runs)
        # The penalty shows where it is largest, so its size is taken there.
        row = np.argmax(repeats * runs["N"] / runs["D_unique"])
        at = (max(repeats[row], 1.0), runs["N"][row], runs["D_unique"][row])
        loss = typical(runs["loss"])
        powers = [
            exponent("delta", MORE_EPOCHS, (0.3, 2.0)),
            exponent("gamma", "repeated runs on more sizes of data", (0.3, 1.5)),
            exponent("kappa", "repeated runs at more model sizes", (0.3, 2.0)),
        ]
        return [
            coefficient("P", lambda p: self._pressure(p, *at), OVERFITTED, unit=loss),
            *(powers if self.exponents == "free" else []),
        ]

    def loss(self, p: Values, runs: Runs) -> Any:
        return base_loss(p, runs["N"], runs["D_total"]) + self.harm(p, runs)

    def harm(self, p: Values, runs: Runs) -> Any:
        repeats = _repeats(runs)
        # One pass has no penalty, even where delta is 0.
        pressure = self._pressure(p, repeats + (repeats == 0), runs["N"], runs["D_unique"])
        return p["P"] * (pressure * (repeats > 0))

    def _pressure(self, p: Values, repeats: Any, size: Any, unique: Any) -> Any:
        if self.exponents == "unit":
            return repeats * size / unique
        crowding = np.log(size) - p["gamma"] * np.log(unique)
        return np.exp(p["delta"] * np.log(repeats) + p["kappa"] * crowding)


def repeats_data(runs: Runs) -> bool:
    return bool(np.any(_repeats(runs) > _STRAY_REPEATS))


def _repeats(runs: Runs) -> Any:
    return np.maximum(runs["D_total"] / runs["D_unique"] - 1, 0.0)
