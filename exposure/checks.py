"""Checks on the numbers and paths that users pass."""

import os
from numbers import Real
from pathlib import Path
from typing import Any

from .errors import ExposureError


def whole_number(name: str, value: Any) -> int:
    """Also takes 7e9, as sizes are often written."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 0 <= value < 1 << 63 or value % 1:
        raise ExposureError(f"{name} is {value!r}. Pass a whole number, 0 or more.")
    return int(value)


def local_folder(path: str | os.PathLike[str], kind: str = "a ledger") -> Path:
    if "://" in os.fspath(path):
        raise ExposureError(f"{path} is a URL, but {kind} is a local folder. Pass a local path.")
    # Absolute, because a training script may change directory.
    return Path(os.path.abspath(os.path.expanduser(path)))
