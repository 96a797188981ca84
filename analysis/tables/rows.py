"""The rows of one sheet that are to be used. Each is valid, or is refused by its place."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from exposure.errors import ExposureError
from exposure.kernels import Array

from .filtering import kept_rows
from .sheet import as_text, listed
from .values import OPTIONAL, Values

_FEW = 1000
_ROUNDING = 1e-9
_HISTOGRAM_SLACK = 0.1  # a sketch estimates the histogram and the unique tokens separately
_STEP_OF = {"best_loss": "best_step", "final_loss": "final_step", "train_loss": "last_step"}
_UNRECORDED = {
    "N": "Give the Recorder model= or n_params=",
    "C": "Give the Recorder flops_per_token=",
    "D_unique": "See why with `exposure audit`",
}


class Rows:
    def __init__(self, values: Values, where: str | None) -> None:
        self.values, self.sheet = values, values.sheet
        self.kept = kept_rows(values, where)
        self.places = [self.sheet.places[row] for row in self.kept]
        self.names = [name or at for name, at in zip(self.texts("run"), self.places, strict=True)]
        self._columns: dict[str, Array] = {}

    def checked_columns(self) -> dict[str, Array]:
        """Those that are needed, and the other standard ones that are valid throughout."""
        self._require_counts_at_the_loss()
        for name in dict.fromkeys((*self.values.need, *OPTIONAL)):
            if name in self.values.numbers:
                self._add_numbers(name)
        self._require_unique_within_total()
        if self.values.cells("topology"):
            self._columns["topology"] = np.array(self.texts("topology"), dtype=object)
        if self.values.cells("multiplicity"):
            self._add_histograms()
        return self._columns

    def vocab_sizes(self) -> set[int]:
        sizes = self.values.numbers.get("vocab_size")
        found = sizes.values[self.kept].tolist() if sizes else []
        return {int(size) for size in found if 1 < size < np.inf}

    def texts(self, name: str) -> list[str | None]:
        cells = self.values.cells(name) or self.sheet.column(name)
        return [as_text(cells[row]) for row in self.kept]

    def recorded(self, name: str) -> list[str | None]:
        """A column that `exposure runs` wrote. In another table it may mean anything."""
        return self.texts(name) if self.sheet.is_from_ledgers else [None] * len(self.kept)

    def records(self, names: Sequence[str]) -> list[dict[str, str | None]]:
        rows = zip(self.names, *map(self.texts, names), strict=True)
        records = (dict(zip(("run", *names), row, strict=True)) for row in rows)
        return list(records) if self.sheet.is_from_ledgers else []

    def describe(self) -> dict[str, Any]:
        return {**self.sheet.origin, "rows": len(self.kept), "columns": self.values.names.used}

    def _add_numbers(self, name: str) -> None:
        numbers = self.values.numbers[name]
        column = numbers.values[self.kept]
        # A law of the user's own may take any real number.
        is_size = name in (*OPTIONAL, "x")
        bad = np.flatnonzero(~np.isfinite(column) | (is_size & (column <= 0))).tolist()
        if not bad:
            self._columns[name] = column
            if name in ("N", "D_total") and name in self.values.need and column.max() < _FEW:
                self.values.notes.append(
                    f"{name} is at most {column.max():g}. If that is in millions or billions, "
                    "compute and published coefficients will be wrong: write it like 350M."
                )
        elif name in self.values.need:
            if (fault := numbers.faults.get(self.kept[bad[0]])) is None:
                value = column[bad[0]]
                kind = "finite and positive" if is_size else "finite"
                fault = "is missing" if np.isnan(value) else f"is {value:g}, but must be {kind}"
                fault += f". {self._fix(name, bad[0])}"
            raise self._refusal(bad, f"{self.values.names.used.get(name, name)} {fault}")
        elif name == "C" and not np.isnan(column).all():
            self.values.notes.append(f"C was ignored, as {self._place(bad[0])} has no valid one.")

    def _fix(self, name: str, index: int) -> str:
        if name == "loss" and "no_eval" in (self.recorded("flags")[index] or ""):
            return "Log a held-out loss with rec.log_eval, or ask for training loss: --loss train"
        if self.sheet.is_from_ledgers and name in _UNRECORDED:
            return f"{_UNRECORDED[name]}, or leave such runs out with --where '{name} > 0'"
        return f"Correct it, or leave such rows out with --where 'isfinite({name}) AND {name} > 0'"

    def _require_counts_at_the_loss(self) -> None:
        theirs = self.values.names.used.get("loss", "")
        if theirs not in _STEP_OF or "D_total" in self.values.names.given:
            return
        steps = zip(self.recorded("step"), self.recorded(_STEP_OF[theirs]), strict=True)
        if bad := [index for index, (step, own) in enumerate(steps) if own and step != own]:
            raise self._refusal(
                bad,
                f"{theirs} is from another step than the token counts. Write the table with "
                f"`exposure runs --loss {theirs.removesuffix('_loss')}`",
            )

    def _require_unique_within_total(self) -> None:
        unique, total = self._columns.get("D_unique"), self._columns.get("D_total")
        if unique is None or total is None:
            return
        if bad := np.flatnonzero(unique > total * (1 + _ROUNDING)).tolist():
            raise self._refusal(
                bad,
                f"D_unique is {unique[bad[0]]:,.15g}, above D_total, {total[bad[0]]:,.15g}. Give "
                "the distinct tokens that the run read, not the size of its data set",
            )
        self._columns["D_unique"] = np.minimum(unique, total)

    def _add_histograms(self) -> None:
        found = self.values.histograms()
        scaled = [self._scaled(found[row], index) for index, row in enumerate(self.kept)]
        if not (bad := [index for index, histogram in enumerate(scaled) if histogram is None]):
            self._columns["multiplicity"] = np.array(scaled, dtype=object)
        elif "multiplicity" in self.values.need:
            raise self._refusal(
                bad,
                "multiplicity is not a histogram that agrees with D_unique and D_total. Write the "
                'positions seen each number of times, like {"1": 900, "4": 100}',
            )

    def _scaled(self, histogram: dict[int, float] | None, index: int) -> dict[int, float] | None:
        """To sum to D_unique, which also takes in the tokens that have no identity."""
        if histogram is None or not {"D_unique", "D_total"} <= set(self._columns):
            return histogram
        scale = float(self._columns["D_unique"][index]) / sum(histogram.values())
        total = scale * sum(seen * count for seen, count in histogram.items())
        if abs(total / self._columns["D_total"][index] - 1) > _HISTOGRAM_SLACK:
            return None
        return {seen: count * scale for seen, count in histogram.items()}

    def _place(self, index: int) -> str:
        place, name = self.places[index], self.names[index]
        return f"{place} ({name})" if place and place != name else name

    def _refusal(self, bad: Sequence[int], fault: str) -> ExposureError:
        others = listed([self.places[index] or self.names[index] for index in bad[1:]])
        return ExposureError(
            f"In {self.sheet.name}, {self._place(bad[0])}: {fault}."
            + (f" See also {others}." if others else "")
        )
