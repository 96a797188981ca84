"""Checks on the numbers that users pass."""

from numbers import Real
from typing import Any

from .errors import ExposureError


def whole_number(name: str, value: Any) -> int:
    """Also takes 7e9, as sizes are often written."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 0 <= value < 1 << 63 or value % 1:
        raise ExposureError(f"{name} is {value!r}. Pass a whole number, 0 or more.")
    return int(value)
