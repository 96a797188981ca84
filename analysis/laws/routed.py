"""The law of Clark et al. (2022) for mixtures of experts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .law import MORE_SIZES, Law, Parameter, Runs, Values, typical

_MORE_EXPERTS = "runs with more numbers of experts, from a dense model up to hundreds"


@dataclass(frozen=True)
class Routed(Law):
    name = "routed"
    columns = ("N", "experts")
    sparse_size = "active"

    def formula(self) -> str:
        return (
            "10^(a*log10 N + b*log10 X + c*log10 N*log10 X + d), with "
            "1/X = 1/(experts - 1 + 1/(1/E_start - 1/E_max)) + 1/E_max"
        )

    def parameters(self, runs: Runs) -> list[Parameter]:
        n, loss = np.log10(typical(runs["N"])), np.log10(typical(runs["loss"]))
        return [
            Parameter("a", (-0.2, 0.0), needs=MORE_SIZES),
            Parameter("b", (-0.1, 0.0), decode=lambda b, p: b - p["c"] * n, needs=_MORE_EXPERTS),
            Parameter("c", (-0.02, 0.02), needs=f"{_MORE_EXPERTS}, at each model size"),
            Parameter("d", (loss - 0.1, loss + 0.1), decode=lambda d, p: d - p["a"] * n),
            Parameter("E_start", (1.0, 10.0), (1e-3, 1e4), log=True, needs=_MORE_EXPERTS),
            Parameter(
                "E_max",
                (10.0, 1e3),
                (1e-3, 1e9),
                log=True,
                decode=lambda excess, p: p["E_start"] + excess,
                needs=_MORE_EXPERTS,
            ),
        ]

    def loss(self, p: Values, runs: Runs) -> Any:
        offset = 1 / (1 / p["E_start"] - 1 / p["E_max"])
        experts = -np.log10(1 / (runs["experts"] - 1 + offset) + 1 / p["E_max"])
        size = np.log10(runs["N"])
        return 10.0 ** (p["a"] * size + (p["b"] + p["c"] * size) * experts + p["d"])

    def paper_residual(self, p: Values, runs: Runs) -> Any:
        return np.log10(self.loss(p, runs) / runs["loss"])
