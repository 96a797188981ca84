"""Checks on the numbers and paths that users pass."""

import os
import re
from numbers import Real
from pathlib import Path
from typing import Any

from .errors import ExposureError

# A secret may hold an unescaped "/" or "@", so it runs to the last "@".
URL = re.compile(
    r"(?P<scheme>.*?)://(?:(?P<key>[^:/?]*):(?P<secret>.*)@)?(?P<path>[^?]*)(?:\?(?P<query>.*))?",
    re.DOTALL,
)


def whole_number(name: str, value: Any) -> int:
    """Also takes 7e9, as sizes are often written."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 0 <= value < 1 << 63 or value % 1:
        raise ExposureError(f"{name} is {value!r}. Pass a whole number, 0 or more.")
    return int(value)


def is_url(path: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(path)


def shown(path: str | os.PathLike[str]) -> str:
    """A path as it may be printed or stored: a URL loses its credentials and options."""
    url = URL.fullmatch(os.fspath(path))
    if url is None:
        return os.fspath(path)
    return f"{url['scheme']}://{re.sub(r'^[^/]*[@:]', '', url['path'])}"


def local_folder(path: str | os.PathLike[str], kind: str = "a ledger") -> Path:
    if is_url(path):
        raise ExposureError(
            f"{shown(path)} is a URL, but {kind} is a local folder. Pass a local path."
        )
    if os.fspath(path).startswith("s3:/"):
        raise ExposureError(
            "A path begins with 's3:/', which is what pathlib makes of a URL. Pass it as a string."
        )
    # Absolute, because a training script may change directory.
    return Path(os.path.abspath(os.path.expanduser(path)))
