"""Curves in one variable: M1 to M4 of Alabdulmohsin et al. (2022), and broken power laws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .law import (
    LARGER_RUNS,
    MAX_EXPONENT,
    Law,
    Parameter,
    Runs,
    Values,
    coefficient,
    floor,
    typical,
)
from .tracing import plain

_WIDER = "points over a wider range of x"
_EARLY = "points at small x, where the loss is still near chance"
_SLOPE = Parameter("c", (-1.0, -0.02), (-MAX_EXPONENT, -1e-9), needs=_WIDER)
_NEWTON_STEPS = 60


@dataclass(frozen=True)
class Curve(Law):
    """It says nothing of how to divide compute between N and T."""

    columns = ("x",)
    starts = 12

    def paper_residual(self, p: Values, runs: Runs) -> Any:
        return np.log(self.loss(p, runs) / runs["loss"])


def _beta(runs: Runs, times: Callable[[Values, float], Any], name: str = "beta") -> Parameter:
    x = typical(runs["x"])
    return coefficient(name, lambda p: times(p, x), _WIDER, (0.05, 2.0), typical(runs["loss"]))


@dataclass(frozen=True)
class M1(Curve):
    """beta*x^c"""

    name = "m1"

    def parameters(self, runs: Runs) -> list[Parameter]:
        return [_beta(runs, lambda p, x: x ** p["c"]), _SLOPE]

    def loss(self, p: Values, runs: Runs) -> Any:
        return p["beta"] * runs["x"] ** p["c"]


@dataclass(frozen=True)
class M2(Curve):
    """eps_inf + beta*x^c"""

    name = "m2"

    def parameters(self, runs: Runs) -> list[Parameter]:
        return [floor("eps_inf", runs), *M1().parameters(runs)]

    def loss(self, p: Values, runs: Runs) -> Any:
        return p["eps_inf"] + M1().loss(p, runs)

    def paper_residual(self, p: Values, runs: Runs) -> Any:
        return np.log(M1().loss(p, runs) / (runs["loss"] - p["eps_inf"]))


@dataclass(frozen=True)
class M3(Curve):
    """beta*(1/x + gamma)^(-c)"""

    name = "m3"

    def parameters(self, runs: Runs) -> list[Parameter]:
        last = np.max(runs["x"])
        return [
            _beta(runs, lambda p, x: (1 / x + p["gamma"]) ** -p["c"]),
            _SLOPE,
            Parameter(
                "gamma",
                (1.0, 100.0),
                (1.0, 1e3 * last / np.min(runs["x"])),
                log=True,  # by ratios, once the curve levels off within the runs
                decode=lambda moved, _: (moved - 1) / last,
                needs=LARGER_RUNS,
            ),
        ]

    def loss(self, p: Values, runs: Runs) -> Any:
        return p["beta"] * (1 / runs["x"] + p["gamma"]) ** -p["c"]


@dataclass(frozen=True)
class M4(Curve):
    """the L between eps_inf and eps_0 at which (L - eps_inf)/(eps_0 - L)^g = beta*x^c"""

    name = "m4"

    def parameters(self, runs: Runs) -> list[Parameter]:
        top, loss = float(np.max(runs["loss"])), typical(runs["loss"])

        def times(p: Values, x: float) -> Any:
            return x ** p["c"] * np.maximum(p["eps_0"] - loss, 1e-3 * loss) ** p["g"]

        return [
            floor("eps_inf", runs),
            Parameter(
                "eps_0",
                (0.01, 1.0),
                (1e-6, 1e3),
                log=True,
                decode=lambda margin, _: top * (1 + margin),
                needs=f"{_EARLY}, or fix eps_0 at chance",
            ),
            _beta(runs, times),
            _SLOPE,
            Parameter("g", (0.0, 2.0), (0.0, MAX_EXPONENT), needs=_EARLY),
        ]

    def loss(self, p: Values, runs: Runs) -> Any:
        # With L = eps_inf + span*sigmoid(z), the relation is z + (g - 1)*softplus(z) = target.
        span = p["eps_0"] - p["eps_inf"]
        g = p["g"] + 1e-12  # at 0, a power law above eps_0 would have no root
        target = np.log(p["beta"]) + (g - 1) * np.log(span) + p["c"] * np.log(runs["x"])
        log_share, log_rest, slope = _root(plain(g), plain(target))
        # A last Newton step, taken on the traced values, carries the implicit derivatives.
        step = (target - log_share + g * log_rest) / slope
        return p["eps_inf"] + span * (np.exp(log_share) + np.exp(log_share + log_rest) * step)

    def paper_residual(self, p: Values, runs: Runs) -> Any:
        return M2().paper_residual(p, runs) + p["g"] * np.log(p["eps_0"] - runs["loss"])


def _root(g: Any, target: Any) -> tuple[Any, Any, Any]:
    """The left side rises and bends one way only, so Newton's method cannot go astray."""
    z = np.where(target < 0, target, target / g)
    for _ in range(_NEWTON_STEPS):
        shared = np.log1p(np.exp(-np.minimum(abs(z), 700)))
        log_share, log_rest = np.minimum(z, 0) - shared, np.minimum(-z, 0) - shared
        rest = np.exp(np.maximum(log_rest, -700))
        slope = rest + g * (1 - rest)
        step = (target - log_share + g * log_rest) / slope
        if not np.any(abs(step) > 1e-6 * (1 + abs(z))):
            break
        z = z + step
    return log_share, log_rest, slope


@dataclass(frozen=True)
class Bnsl(Curve):
    """Broken neural scaling laws (Caballero et al., 2023)."""

    name = "bnsl"
    variants: ClassVar = {"breaks": ("auto", 0, 1, 2, 3, 4)}
    starts = 16
    breaks: int | str = "auto"

    @property
    def _numbers(self) -> range:
        return range(1, int(self.breaks) + 1)

    def formula(self) -> str:
        bends = (f"*(1 + (x/d{i})^(1/f{i}))^(-c{i}*f{i})" for i in self._numbers)
        return f"a + b*x^(-c0){''.join(bends)}"

    def alternatives(self) -> list[Law]:
        return [Bnsl(breaks) for breaks in range(3)] if self.breaks == "auto" else [self]

    def parameters(self, runs: Runs) -> list[Parameter]:
        first, last = float(np.min(runs["x"])), float(np.max(runs["x"]))
        slopes = (-MAX_EXPONENT, MAX_EXPONENT)

        def place(i: int) -> Callable[[Any, Values], Any]:
            """Each break lies some share of the way, in logs, from the one before to the end."""

            def decode(share: Any, p: Values) -> Any:
                before = p[f"d{i - 1}"] if i > 1 else first
                return before * (last / before) ** share

            return decode

        listed = [
            floor("a", runs),
            _beta(runs, self._decay, "b"),
            Parameter("c0", (-0.1, 0.8), slopes, needs=_WIDER),
        ]
        for i in self._numbers:
            needs = f"more points on both sides of break {i}"
            listed += [
                Parameter(f"c{i}", (-0.8, 1.0), slopes, needs=needs),
                Parameter(f"d{i}", (0.05, 0.95), (1e-3, 0.999), decode=place(i), needs=needs),
                Parameter(f"f{i}", (0.05, 1.5), (0.01, 5.0), log=True, needs=needs),
            ]
        return listed

    def loss(self, p: Values, runs: Runs) -> Any:
        return p["a"] + p["b"] * self._decay(p, runs["x"])

    def _decay(self, p: Values, x: Any) -> Any:
        fall = p["c0"] * np.log(x)
        for i in self._numbers:
            c, d, f = p[f"c{i}"], p[f"d{i}"], p[f"f{i}"]
            fall = fall + c * f * np.logaddexp(0.0, (np.log(x) - np.log(d)) / f)
        return np.exp(-fall)

    def paper_residual(self, p: Values, runs: Runs) -> Any:
        return np.log1p(self.loss(p, runs)) - np.log1p(runs["loss"])
