"""A sheet's standard columns as numbers, with the reason for each that is not one."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from exposure.errors import ExposureError
from exposure.kernels import Array

from .names import TOKENS, Names, is_training_loss
from .numbers import EITHER, Numbers, decimal_marks, read_numbers
from .sheet import Sheet

TOKEN_COLUMNS = ("D_unique", "D_total")
_COUNTS = ("N", "active_params", *TOKEN_COLUMNS, TOKENS, "C", "x", "vocab_size")
OPTIONAL = ("N", "active_params", *TOKEN_COLUMNS, "C", "experts", "loss")


class Values:
    def __init__(self, sheet: Sheet, columns: Mapping[str, str], need: Sequence[str]) -> None:
        if not sheet.places:
            raise ExposureError(f"{sheet.name} has no rows. Add one for each run.")
        self.sheet, self.need, self.names = sheet, need, Names(sheet, columns, need)
        self.notes = list(sheet.notes)
        self.numbers: dict[str, Numbers] = {}
        self._read_tokens(required=any(name in need for name in TOKEN_COLUMNS))
        for name in dict.fromkeys((*need, *OPTIONAL, "vocab_size")):
            if name not in (*TOKEN_COLUMNS, "multiplicity"):
                self._read(name, name in need)
        self._take_dense_as_active()
        self._add_epochs()
        for name in need:
            if name not in self.numbers and self.names.find(name) is None:
                raise self.names.missing(name)
        if is_training_loss(self.names.used.get("loss", "")):
            self.notes.append(f"{self.names.used['loss']} is a training loss, not a held-out one.")

    @cached_property
    def usual_mark(self) -> str | None:
        marks = decimal_marks(chain.from_iterable(column[:500] for column in self.sheet.columns))
        if len(marks) == 1:
            return marks.pop()
        return "." if self.sheet.delimiter == "," else None if marks else EITHER

    def cells(self, name: str) -> list[Any] | None:
        index = self.names.find(name, required=name in self.need or name == "group")
        return None if index is None else self.sheet.columns[index]

    def histograms(self) -> list[dict[int, float] | None]:
        return [_histogram(value) for value in self.cells("multiplicity") or []]

    def _read(self, name: str, required: bool) -> Numbers | None:
        index = self.names.find(name, required)
        if index is None:
            return None
        cells = self.sheet.columns[index]
        # In a table from ledgers, D_unique is a quotient, and may well be 123.125.
        is_count = name in _COUNTS and not (self.sheet.is_from_ledgers and name == "D_unique")
        self.numbers[name] = read_numbers(cells, is_count, self.usual_mark)
        return self.numbers[name]

    def _take_dense_as_active(self) -> None:
        if "active_params" in self.need and "N" in self.numbers:
            total = self.numbers["N"]
            active = self.numbers.setdefault("active_params", Numbers(total.values * np.nan))
            blank = np.isnan(active.values)
            active.values[blank] = total.values[blank]
            if blank.any():
                self.notes.append("Where active parameters are not given, N was taken for them.")

    def _add_epochs(self) -> None:
        """For a filter, or a law of the user's own."""
        unique, total = map(self.numbers.get, TOKEN_COLUMNS)
        if unique and total and "epochs" not in self.numbers and not self._read("epochs", False):
            with np.errstate(all="ignore"):
                self.numbers["epochs"] = Numbers(total.values / unique.values)

    def _read_tokens(self, required: bool) -> None:
        unique, total = (self._read(name, required) for name in TOKEN_COLUMNS)
        if unique and total:
            return
        known = "D_unique" if unique else "D_total"
        epochs = self._read("epochs", required)
        vague = None if epochs and (unique or total) else self._read(TOKENS, required)
        used = self.names.used
        if unique and vague:
            self.numbers["D_total"], used["D_total"] = vague, used[TOKENS]
            self.notes.append(f"{used[TOKENS]} was taken for D_total, repeats included.")
        elif (only := unique or total or vague) is None:
            return
        elif epochs:
            self._from_epochs(only, TOKENS if vague else known, epochs)
        elif hint := used[TOKENS] if total and vague else self.names.hint_at_repeats():
            if all(name in self.need for name in TOKEN_COLUMNS):
                theirs = used[known if unique or total else TOKENS]
                raise ExposureError(
                    f"{self.sheet.name} has the token count {theirs}, but {hint} suggests repeats. "
                    "Say which columns are D_total, and D_unique or epochs, such as with --column "
                    f"D_total={theirs} --column epochs=NAME. For one pass, name it for both counts."
                )
            if required and not (unique or total):
                raise self.names.missing(next(n for n in TOKEN_COLUMNS if n in self.need))
        else:
            theirs = used[TOKENS if vague else known]
            self.numbers |= dict.fromkeys(TOKEN_COLUMNS, only)
            used |= dict.fromkeys(TOKEN_COLUMNS, theirs)
            if required:
                self.notes.append(
                    f"{theirs} is the only token count, so it was taken for both D_unique and "
                    "D_total: one pass over the data."
                )

    def _from_epochs(self, tokens: Numbers, kind: str, epochs: Numbers) -> None:
        theirs, passes = self.names.used[kind], self.names.used["epochs"]
        counts: Array = np.where(epochs.values > 0, epochs.values, np.nan)
        faults = dict(tokens.faults)
        for row in np.flatnonzero(np.isnan(counts)).tolist():
            why = epochs.faults.get(row, "is not a positive number. Fill it in")
            faults[row] = f"depends on {passes}, which {why}"
        if kind == TOKENS:
            for row in np.flatnonzero(np.abs(counts - 1) > 0).tolist():
                faults[row] = (
                    f"is unknown, because {passes} is {counts[row]:g} and {theirs} may or may not "
                    f"count repeats. Pass --column D_total={theirs} or --column D_unique={theirs}"
                )
            counts = np.where(counts == 1, counts, np.nan)
        total = tokens.values * (1 if kind == "D_total" else counts)
        # Part of one pass covers only what it reads.
        self.numbers["D_unique"] = Numbers(total / np.maximum(counts, 1), faults)
        self.numbers["D_total"] = Numbers(total, faults)
        if any(name in self.need for name in TOKEN_COLUMNS):
            self.notes.append(f"D_unique and D_total were worked out from {theirs} and {passes}.")


def _histogram(value: Any) -> dict[int, float] | None:
    try:
        pairs = dict(json.loads(value) if isinstance(value, str) else value).items()
        found = {int(str(seen)): float(count) for seen, count in pairs if count is not None}
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
    is_valid = all(seen > 0 and 0 <= count < np.inf for seen, count in found.items())
    return found if is_valid and any(found.values()) else None
