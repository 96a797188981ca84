"""The fit file: strict JSON that holds numbers and names, and never code."""

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from exposure import __version__
from exposure.checks import local_folder, shown
from exposure.errors import ExposureError
from exposure.ledger.files import replacing

from ..laws.catalogue import LAWS, choose_law
from ..laws.law import Law
from .result import Fit
from .settings import Settings
from .support import support

FORMAT_VERSION = 1
_KIND = "exposure-fit"
# The fields of a Fit that are stored as they stand.
_PLAIN: dict[str, type] = {
    "params": dict,
    "objective": float,
    "fixed": list,
    "intervals": dict,
    "scores": dict,
    "certificate": dict,
    "bootstrap": dict,
    "choice": list,
    "notes": list,
    "cautions": list,
    "settings": dict,
    "source": dict,
}


def to_json(fit: Fit, whole: bool) -> str:
    document = {
        "kind": _KIND,
        "format_version": FORMAT_VERSION,
        "exposure_version": __version__,
        "law": fit.law.name,
        "built_in": type(fit.law) in LAWS.values(),
        "variant": dataclasses.asdict(fit.law),
        "formula": fit.law.formula(),
        **{name: getattr(fit, name) for name in _PLAIN},
        "support": support(fit.rows, fit.law.needs()),
    }
    if whole:
        document |= {
            "names": fit.names,
            "rows": {name: column.tolist() for name, column in fit.rows.items()},
            "draws": {name: column.tolist() for name, column in fit.draws.items()},
        }
    # One line for each key: readable, without a line for every number.
    lines = (f'  "{k}": {json.dumps(v, allow_nan=False, default=str)}' for k, v in document.items())
    return "{\n" + ",\n".join(lines) + "\n}"


def writable(path: str | os.PathLike[str]) -> Path:
    """Refuses a path that holds anything but an earlier fit."""
    target = local_folder(path, "a fit").resolve()
    try:
        if target.exists() and (not target.is_file() or target.stat().st_size):
            _document(target)
    except (OSError, ExposureError):
        raise ExposureError(
            f"{shown(path)} exists and is not a fit. Choose another path, or remove it."
        ) from None
    return target


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    text = to_json(fit, whole=True) + "\n"
    try:
        with replacing(writable(path)) as file:
            file.write(text.encode())
    except OSError as error:
        raise ExposureError(
            f"Cannot write {shown(path)}: {error.strerror}. Choose another path."
        ) from None


def load(path: str | os.PathLike[str], law: Law | None) -> Fit:
    document = _document(path)
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ExposureError(
            f"{shown(path)} is a fit of format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade exposure-ledger."
        )
    try:
        _require(version == FORMAT_VERSION, "format_version")
        return _checked(document, _law(document, law, path))
    except ExposureError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ExposureError(f"{shown(path)} is damaged ({fault}). Fit the law again.") from None


def _document(path: str | os.PathLike[str]) -> dict[str, Any]:
    file = local_folder(path, "a fit")
    try:
        document = json.loads(file.read_bytes()) if file.is_file() or not file.stat() else None
    except OSError as error:
        raise ExposureError(
            f"Cannot read {shown(path)}: {error.strerror}. Check the path."
        ) from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        raise ExposureError(f"{shown(path)} is not a fit. Pass a file from `exposure fit -o`.")
    return document


def _law(document: dict[str, Any], given: Law | None, path: str | os.PathLike[str]) -> Law:
    name = document["law"]
    if given is None and document["built_in"]:
        return choose_law(name, document["variant"])
    if not isinstance(given, Law) or given.name != name:
        raise ExposureError(
            f"{shown(path)} is a fit of the law {name!r}, and a file never supplies code. "
            "Pass an instance of that law in Python: Fit.load(path, law=...)."
        )
    return choose_law(given, document["variant"])


def _checked(document: dict[str, Any], law: Law) -> Fit:
    for name, kind in _PLAIN.items():
        _require(isinstance(document[name], kind), name)
    rows = {name: _column(name, values) for name, values in document["rows"].items()}
    draws = {name: _column(name, values) for name, values in document["draws"].items()}
    fit = Fit(
        law, rows=rows, draws=draws, names=document["names"], **{n: document[n] for n in _PLAIN}
    )
    _require({*law.needs(), "loss"} <= set(rows), "rows")
    _require({len(column) for column in rows.values()} == {len(fit.names)} != {0}, "rows")
    with np.errstate(all="ignore"):
        expected = {q.name for q in law.parameters(rows)} | ({"L0"} if law.wrapped() else set())
    _require(set(fit.params) == expected and all(map(_is_number, fit.params.values())), "params")
    _require(set(fit.intervals) == expected - set(fit.fixed), "intervals")
    _require(set(draws) in (set(), set(fit.intervals)), "draws")
    _require(len({len(column) for column in draws.values()} - {0}) == bool(draws), "draws")
    _require(fit.settings == dataclasses.asdict(Settings(**fit.settings)), "settings")
    _require(isinstance(fit.certificate["unidentified"], dict), "certificate")
    noise, freedom = fit.bootstrap["noise"], fit.bootstrap["degrees_of_freedom"]
    _require(noise is None or (_is_number(noise) and noise >= 0 and freedom >= 1), "bootstrap")
    return fit


def _column(name: str, values: list[Any]) -> Any:
    if name == "multiplicity":  # JSON's keys are text
        return np.array([{int(m): float(n) for m, n in row.items()} for row in values], object)
    if name == "topology":
        return np.array(values, object)
    _require(isinstance(values, list) and all(map(_is_number, values)), name)
    return np.array(values, int if name == "group" else float)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _require(holds: bool, key: str) -> None:
    if not holds:
        raise ValueError(f"{key!r} is not valid")
