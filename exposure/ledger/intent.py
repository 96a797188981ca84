"""What a user declares that the loader should do. docs/findings.md says how each is checked."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ..errors import ExposureError

_FORMS = "once, epochs=N, replacement, fixed-order or mixture=NAME:WEIGHT,NAME:WEIGHT"
_FLAGS = ("once", "replacement", "fixed_order")


@dataclass(frozen=True)
class Intent:
    once: bool = False
    epochs: float | None = None
    replacement: bool = False
    fixed_order: bool = False
    mixture: dict[str, float] | None = None  # adds up to 1

    def declared(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}

    def to_json(self) -> str | None:
        return json.dumps(self.declared()) if self.declared() else None


def read_intent(expect: Any) -> Intent:
    """From "once", "epochs=3", {"mixture": {"web": 7, "code": 3}}, or a list of such."""
    terms: dict[str, Any] = {}
    for given, value in _terms(expect):
        name = str(given).strip().lower().replace("-", "_")
        if name in _FLAGS and isinstance(value, bool):
            terms[name] = value
        elif name == "epochs" and (epochs := _number(value)):
            terms[name] = epochs
        elif name == "mixture" and (weights := mixture_weights(value)):
            terms[name] = weights
        else:
            term = given if value is True else f"{given}={value}"
            raise ExposureError(f"{term!r} is not an intent. Declare {_FORMS}.")
    intent = Intent(**terms)
    if intent.once and (intent.replacement or (intent.epochs or 0) > 1):
        other = "replacement" if intent.replacement else f"epochs={intent.epochs:g}"
        raise ExposureError(f"once and {other} are both declared, and cannot both hold. Drop one.")
    return intent


def mixture_weights(given: Any) -> dict[str, float] | None:
    """Each source's share, or None if `given` does not map names to weights."""
    if isinstance(given, str):
        pairs = (pair.rpartition(":") for pair in given.split(","))
        given = {name.strip(): weight for name, _, weight in pairs}
    if not isinstance(given, Mapping) or "" in given:
        return None
    weights = {str(k): weight for k, v in given.items() if (weight := _number(v)) is not None}
    total = sum(weights.values())
    if len(weights) < len(given) or not total:
        return None
    return {name: weight / total for name, weight in weights.items()}


def _terms(expect: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(expect, Mapping):
        yield from expect.items()
    elif isinstance(expect, list | tuple):
        for item in expect:
            yield from _terms(item)
    elif expect is not None:
        name, has_value, value = str(expect).partition("=")
        yield name, value if has_value else True


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if 0 <= number < math.inf and not isinstance(value, bool) else None
