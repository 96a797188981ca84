"""What a user may pass to `plan`: amounts, a cap, and a list of models."""

import math
import os
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from exposure.checks import is_url, local_folder, shown
from exposure.errors import ExposureError

from ..laws.sizes import model_size
from .market import Models

_LEAST, _MOST = 1e-60, 1e60  # these keep every product of amounts within a float
_MOST_MODELS = 1000
_DOUBTS = {
    "passage": "only estimates its unique tokens",
    "unexplained": "has no identity for over 1% of its tokens",
    "ledger_gap": "lacks part of its run",
}


class Cap(NamedTuple):
    tokens: float = math.inf
    note: str | None = None
    counts_examples: bool = False


def amount(option: str, given: Any, zero: bool = False) -> float:
    """A positive number, or with `zero` also 0."""
    value = _number(option, given)
    if value is None or not (_LEAST <= value <= _MOST or (zero and value == 0)):
        raise ExposureError(
            f"{option} is {given!r}. Pass {'0 or ' * zero}a positive number between 1e-60 and "
            "1e60, written like 2.85, 1e21 or 20B."
        )
    return value


def _number(option: str, given: Any) -> float | None:
    if not isinstance(given, str):
        is_number = isinstance(given, Real | Decimal) and not isinstance(given, bool)
        return float(given) if is_number and abs(given) < _MOST**2 else None
    try:
        return float(given)
    except ValueError:
        from ..tables.numbers import readings

    meanings = readings(given.strip())
    if "," in given and len(set(meanings.values())) > 1:
        small, large = sorted(meanings.values())
        raise ExposureError(
            f"{option} is {given!r}, which may mean {small:.15g} or {large:.15g}. Write either."
        )
    return next(iter(meanings.values()), None)


def data_cap(given: Any) -> Cap:
    """From a number, a `Corpus`, or the path of an index or a ledger."""
    if given is None or (isinstance(given, Real) and given == math.inf):
        return Cap()
    if hasattr(given, "unique_tokens"):
        given = given.path
    if isinstance(given, str) and _number("--data-cap", given) is not None:
        if os.path.exists(given):
            raise ExposureError(
                f"--data-cap is {given!r}, which is both a number and a path. Write ./{given} for "
                "the path, or spell the number another way."
            )
    elif isinstance(given, str | os.PathLike):
        return _cap_at(given)
    if (tokens := amount("--data-cap", given)) < 1:
        raise ExposureError(
            f"--data-cap is {given!r}, which is under one token. Write it like 20B."
        )
    return Cap(tokens)


def _cap_at(path: str | os.PathLike[str]) -> Cap:
    from exposure.corpus.stored import DESCRIPTION, read_description

    name = shown(path)
    if not is_url(path):
        folder = local_folder(path)
        if (folder / DESCRIPTION).exists():
            sources = read_description(folder)["sources"]
            tokens = sum(source["unique_tokens"] for source in sources)
            return Cap(tokens, f"The cap is the corpus {name}, without its exact duplicates.")
        if not folder.is_dir():
            raise ExposureError(
                f"--data-cap is {name!r}, which is neither a number nor a folder. Pass a number "
                "such as 20B, a corpus index or a ledger."
            )
    from ..tables.from_ledgers import ledger_table

    row, *others = ledger_table(path, loss="train").to_pylist()
    doubts = [text for flag, text in _DOUBTS.items() if flag in (row["flags"] or "").split()]
    if others or doubts or not row["D_unique"]:
        fault = "holds several ledgers" if others else [*doubts, "has no count of unique data"][0]
        raise ExposureError(
            f"{name} {fault}, so it gives no cap. Pass --data-cap a number, such as the D_unique "
            "of `exposure audit`, or a corpus index."
        )
    note = f"The cap is the D_unique of {name}: what that run saw, which may not be all its data."
    return Cap(row["D_unique"], note, row["identity"] == "example")


def read_models(source: Any, k: float, size: str | None) -> Models:
    """`size` is the fit's: which parameters its N counts."""
    from ..tables.files import from_file
    from ..tables.names import recognised
    from ..tables.sheet import as_text, from_memory
    from ..tables.values import Values

    wanted = ("model", "flops_per_token", "batch_tokens")
    if isinstance(source, str | os.PathLike):
        sheet = from_file(source, lambda name: recognised(name, wanted))
    else:
        sheet = from_memory(source, "the list of models")
    if not 0 < len(sheet.places) <= _MOST_MODELS:
        raise ExposureError(
            f"{sheet.name} has {len(sheet.places):,} models. List from 1 to {_MOST_MODELS:,}."
        )
    names = Values(sheet, {}, []).names

    def cells(name: str) -> list[Any]:
        index = names.find(name)
        return [None] * len(sheet.places) if index is None else sheet.columns[index]

    def numbers(name: str, defaults: Any) -> Any:
        rows = zip(sheet.places, cells(name), defaults, strict=True)
        return np.array(
            [
                amount(f"{name} in {sheet.name}, {place},", default if cell is None else cell)
                for place, cell, default in rows
            ]
        )

    # A misspelt column would silently give way to its default.
    used = {names.find(name) for name in ("run", "N", "active_params", *wanted)}
    for index, header in enumerate(sheet.header):
        if index not in used and any(word in header.lower() for word in ("flop", "batch", "activ")):
            raise ExposureError(
                f"{sheet.name} has a column {header!r}, which a list of models does not. Rename it "
                "active_params, flops_per_token or batch_tokens, or remove it."
            )
    if names.find("N") is None:
        raise ExposureError(f"{sheet.name} has no column N. Give each model's parameters in one.")
    total = numbers("N", [""] * len(sheet.places))
    active = numbers("active_params", total)
    if (active > total).any():
        place = sheet.places[np.argmax(active > total)]
        raise ExposureError(f"{sheet.name}, {place}, has more active_params than N. Correct one.")
    labels = zip(cells("model"), cells("run"), strict=True)
    return Models(
        [as_text(a) or as_text(b) or f"model {row}" for row, (a, b) in enumerate(labels, 1)],
        model_size(total, active, size or "total"),
        active,
        numbers("flops_per_token", k * active),
        numbers("batch_tokens", np.ones(len(total))),
    )
