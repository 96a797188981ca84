"""This project's own form, made to be averaged: few exponents, and every effect that runs show."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .chinchilla import Penalty, base_loss, base_parameters, repeats_data
from .effective import exponential
from .law import MORE_EPOCHS, OVERFITTED, Law, Parameter, Runs, Values, coefficient, steep_exponent


@dataclass(frozen=True)
class Crowding(Law):
    """R_D_star and the penalty are fitted only if some run repeats its data."""

    name = "crowding"
    variants: ClassVar = {"wrapper": ("none", "ratio"), "exponents": ("free", "tied")}
    wrapper: str = "none"
    exponents: str = "free"

    @property
    def _beta(self) -> str:
        return "alpha" if self.exponents == "tied" else "beta"

    def formula(self) -> str:
        wrapped = "(L0 - E)*h/(1 + h)" if self.wrapped() else "h"
        return (
            f"E + {wrapped} + P*R^delta*(N/U^gamma)^kappa, with h = A/N^alpha + "
            f"B/D_eff^{self._beta} + c*(N/U)^phi, and R = T/U - 1; if no run repeats its "
            "data, D_eff = T and P = 0"
        )

    def wrapped(self) -> bool:
        return self.wrapper != "none"

    def parameters(self, runs: Runs) -> list[Parameter]:
        most = float(np.max(runs["N"] / runs["D_unique"]))
        listed = [
            *base_parameters(runs, self._beta),
            coefficient("c", lambda p: most ** p["phi"], OVERFITTED),
            steep_exponent("phi", OVERFITTED),
        ]
        if repeats_data(runs):
            decay = Parameter("R_D_star", (0.3, 300.0), (1e-2, 1e6), log=True, needs=MORE_EPOCHS)
            listed += [decay, *Penalty().harm_parameters(runs)]
        return listed

    def loss(self, p: Values, runs: Runs) -> Any:
        size, unique, tokens = runs["N"], runs["D_unique"], runs["D_total"]
        if "R_D_star" in p:
            tokens = unique * exponential(tokens / unique, p["R_D_star"])
        loss = base_loss(p, size, tokens, self._beta) + p["c"] * (size / unique) ** p["phi"]
        if self.wrapped():
            loss = p["L0"] + (p["E"] - p["L0"]) / (1 + loss - p["E"])
        return loss + Penalty().harm(p, runs) if "P" in p else loss
