"""Turns an accuracy, which rises to 1, into a loss that a law can fit, and back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from exposure.errors import ExposureError


@dataclass(frozen=True)
class Transform:
    label: str
    to_loss: Callable[[Any], Any]
    to_metric: Callable[[Any], Any]


def choose_transform(name: str) -> Transform:
    if name == "logit":  # residuals in the log of the odds are residuals in the logit
        return Transform("the odds against, (1 - p)/p", lambda p: 1 / p - 1, lambda y: 1 / (1 + y))
    if name == "error":
        return _per_token("the error, 1 - p", 1)
    kind, _, tokens = str(name).partition(":")
    if kind == "root" and tokens.isdecimal() and int(tokens):
        return _per_token(f"the error per token, 1 - p^(1/{tokens})", int(tokens))
    raise ExposureError(
        f"There is no transform {name!r}. Choose error, logit, or root:K for exact match over K "
        "tokens."
    )


def _per_token(label: str, tokens: int) -> Transform:
    return Transform(
        label, lambda p: 1 - p ** (1 / tokens), lambda y: np.clip(1 - y, 0, 1) ** tokens
    )
