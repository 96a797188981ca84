"""Farseer's law, in which the floor, the data term and its exponent all vary with N."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .law import MORE_SIZES, Law, Parameter, Runs, Values, typical

# Each function of N is a*N^power + b: the names of its three parameters.
_RATE, _SCALE, _FLOOR = ("a1", "alpha", "b1"), ("a2", "beta", "b2"), ("a3", "gamma", "b3")


@dataclass(frozen=True)
class Farseer(Law):
    """exp(a3*N^gamma + b3) + exp(a2*N^beta + b2)*T^(-exp(a1*N^alpha + b1))"""

    name = "farseer"
    starts = 64

    def parameters(self, runs: Runs) -> list[Parameter]:
        n, log_t = typical(runs["N"]), np.log(typical(runs["D_total"]))
        log_loss = np.log(typical(runs["loss"]))

        def rate(p: Values) -> Any:
            return np.exp(_of_size(p, _RATE, n)) * log_t

        def rate_slope(p: Values) -> Any:
            return rate(p) * p["a1"] * p["alpha"] * n ** p["alpha"]

        return [
            *_function(_RATE, n, (-2.5, 0.0)),
            *_function(_SCALE, n, (log_loss - 3, log_loss), rate, rate_slope),
            *_function(_FLOOR, n, (log_loss - 2, log_loss)),
        ]

    def loss(self, p: Values, runs: Runs) -> Any:
        rate, scale, floor = (_of_size(p, names, runs["N"]) for names in (_RATE, _SCALE, _FLOOR))
        return np.exp(floor) + np.exp(scale - np.exp(rate) * np.log(runs["D_total"]))

    def notes(self, fixed: Values) -> list[str]:
        return [
            "The parameters are fitted jointly, not in stages as by the law's authors. "
            "It can diverge beyond the fitted model sizes."
        ]


def _of_size(p: Values, names: tuple[str, str, str], size: Any) -> Any:
    a, power, b = names
    return p[a] * size ** p[power] + p[b]


def _function(
    names: tuple[str, str, str],
    size: float,
    levels: tuple[float, float],
    level_shift: Callable[[Values], Any] = lambda p: 0.0,
    slope_shift: Callable[[Values], Any] = lambda p: 0.0,
) -> list[Parameter]:
    """The fitter moves the function's level and its slope in ln N, at a typical size.

    The shifts take out of both what merely offsets a change in the exponent of T.
    """
    a, power, b = names
    return [
        Parameter(
            a,
            (-0.2, 0.2),
            decode=lambda slope, p: (slope + slope_shift(p)) / (p[power] * size ** p[power]),
            needs=MORE_SIZES,
        ),
        Parameter(
            b,
            levels,
            decode=lambda level, p: level + level_shift(p) - p[a] * size ** p[power],
            needs=MORE_SIZES,
        ),
        Parameter(power, (-0.6, 0.6), (-5.0, 5.0), needs=MORE_SIZES),
    ]
