"""The fit file: strict JSON that holds numbers and names, and never code."""

import dataclasses
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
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
FIT, CONTRACT = "exposure-fit", "exposure-contract"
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


def to_document(fit: Fit, whole: bool) -> dict[str, Any]:
    document = {
        "kind": FIT,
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
    return document


def to_json(document: dict[str, Any]) -> str:
    # One line for each key: readable, without a line for every number.
    lines = (f'  "{k}": {json.dumps(v, allow_nan=False, default=str)}' for k, v in document.items())
    return "{\n" + ",\n".join(lines) + "\n}"


def writable(path: str | os.PathLike[str]) -> Path:
    """Refuses a path that holds anything but an earlier fit or contract."""
    target = local_folder(path, "a fit").resolve()
    try:
        if target.exists() and (not target.is_file() or target.stat().st_size):
            read(target)
    except (OSError, ExposureError):
        raise ExposureError(
            f"{shown(path)} exists and is not a fit. Choose another path, or remove it."
        ) from None
    return target


def save(text: str, path: str | os.PathLike[str]) -> None:
    try:
        with replacing(writable(path)) as file:
            file.write(f"{text}\n".encode())
    except OSError as error:
        raise ExposureError(
            f"Cannot write {shown(path)}: {error.strerror}. Choose another path."
        ) from None


def load(path: str | os.PathLike[str], law: Law | None) -> Fit:
    document = read(path)
    if document["kind"] == CONTRACT:
        raise ExposureError(f"{shown(path)} is a contract, not a fit. Use Contract.load.")
    return from_document(document, law, path)


def from_document(document: dict[str, Any], law: Law | None, path: str | os.PathLike[str]) -> Fit:
    with checking(document, FORMAT_VERSION, path, "Fit the law again."):
        return _checked(document, _law(document, law, path))


@contextmanager
def checking(
    document: dict[str, Any], newest: int, path: str | os.PathLike[str], remedy: str
) -> Iterator[None]:
    """Checks the version, and turns whatever a damaged document raises into one line."""
    version, kind = document.get("format_version"), document["kind"].removeprefix("exposure-")
    if isinstance(version, int) and version > newest:
        raise ExposureError(
            f"{shown(path)} is a {kind} of format {version}, and this release reads up to "
            f"{newest}. Upgrade exposure-ledger."
        )
    try:
        require(version == newest, "format_version")
        yield
    except ExposureError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ExposureError(f"{shown(path)} is damaged ({fault}). {remedy}") from None


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The document of a fit or of a contract, unchecked."""
    file = local_folder(path, "a fit")
    try:
        document = json.loads(file.read_bytes()) if file.is_file() or not file.stat() else None
    except OSError as error:
        raise ExposureError(
            f"Cannot read {shown(path)}: {error.strerror}. Check the path."
        ) from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("kind") not in (FIT, CONTRACT):
        raise ExposureError(
            f"{shown(path)} is not a fit. Pass a file from `exposure fit -o` or `select -o`."
        )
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
        require(isinstance(document[name], kind), name)
    rows = {name: column_of(name, values) for name, values in document["rows"].items()}
    draws = {name: column_of(name, values) for name, values in document["draws"].items()}
    fit = Fit(
        law, rows=rows, draws=draws, names=document["names"], **{n: document[n] for n in _PLAIN}
    )
    require({*law.needs(), "loss"} <= set(rows), "rows")
    require({len(column) for column in rows.values()} == {len(fit.names)} != {0}, "rows")
    with np.errstate(all="ignore"):
        expected = {q.name for q in law.parameters(rows)} | ({"L0"} if law.wrapped() else set())
    require(set(fit.params) == expected and all(map(is_number, fit.params.values())), "params")
    require(set(fit.intervals) == expected - set(fit.fixed), "intervals")
    require(set(draws) in (set(), set(fit.intervals)), "draws")
    require(len({len(column) for column in draws.values()} - {0}) == bool(draws), "draws")
    require(fit.settings == dataclasses.asdict(Settings(**fit.settings)), "settings")
    require(isinstance(fit.certificate["unidentified"], dict), "certificate")
    noise, freedom = fit.bootstrap["noise"], fit.bootstrap["degrees_of_freedom"]
    require(noise is None or (is_number(noise) and noise >= 0 and freedom >= 1), "bootstrap")
    return fit


def column_of(name: str, values: list[Any]) -> Any:
    if name == "multiplicity":  # JSON's keys are text
        return np.array([{int(m): float(n) for m, n in row.items()} for row in values], object)
    if name in ("topology", "split"):
        return np.array(values, object)
    require(isinstance(values, list) and all(map(is_number, values)), name)
    return np.array(values, int if name == "group" else float)


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def require(holds: bool, key: str) -> None:
    if not holds:
        raise ValueError(f"{key!r} is not valid")
