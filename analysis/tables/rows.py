"""The rows of one sheet that are to be used. Each is valid, or is refused by its place."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from exposure.errors import ExposureError
from exposure.kernels import Array

from .filtering import kept_rows
from .sheet import listed
from .values import OPTIONAL, Values

_ROUNDING = 1e-9
_HISTOGRAM_SLACK = 0.1  # a sketch estimates the histogram and the unique tokens separately


class Rows:
    def __init__(self, values: Values, where: str | None) -> None:
        self.values, self.sheet = values, values.sheet
        if not self.sheet.places:
            raise ExposureError(f"{self.sheet.name} has no rows. Add one for each run.")
        self.kept = kept_rows(values, where)
        self.places = [self.sheet.places[row] for row in self.kept]
        self.names = [name or at for name, at in zip(self.texts("run"), self.places, strict=True)]
        self.columns: dict[str, Array] = {}
        for name in dict.fromkeys((*values.need, *OPTIONAL)):
            if name in values.numbers:
                self._add_numbers(name)
        self._require_unique_within_total()
        if values.cells("topology"):
            self.columns["topology"] = np.array(self.texts("topology"), dtype=object)
        if values.cells("multiplicity"):
            self._add_histograms()

    @property
    def vocab_sizes(self) -> set[int]:
        sizes = self.values.numbers.get("vocab_size")
        found = sizes.values[self.kept].tolist() if sizes else []
        return {int(size) for size in found if 1 < size < np.inf}

    def texts(self, name: str) -> list[str | None]:
        cells = self.values.cells(name) or self.sheet.column(name)
        return [None if cells[row] is None else str(cells[row]) for row in self.kept]

    def describe(self) -> dict[str, Any]:
        return {**self.sheet.origin, "rows": len(self.kept), "columns": self.values.names.used}

    def _add_numbers(self, name: str) -> None:
        numbers = self.values.numbers[name]
        column = numbers.values[self.kept]
        # A law of the user's own may take any real number.
        is_size = name in (*OPTIONAL, "x")
        bad = np.flatnonzero(~np.isfinite(column) | (is_size & (column <= 0))).tolist()
        if not bad:
            self.columns[name] = column
        elif name in self.values.need:
            if (fault := numbers.faults.get(self.kept[bad[0]])) is None:
                value = column[bad[0]]
                kind = "finite, positive" if is_size else "finite"
                fault = "is missing" if np.isnan(value) else f"is {value:g}, but must be {kind}"
                fault += f". {self._fix(name, bad[0])}"
            raise self._refusal(bad, f"{self.values.names.used.get(name, name)} {fault}")
        elif name == "C" and not np.isnan(column).all():
            self.values.notes.append(f"C was ignored, as {self._place(bad[0])} has no valid one.")

    def _fix(self, name: str, index: int) -> str:
        if "no_eval" in (self.texts("flags")[index] or "") and name == "loss":
            return "Record one with rec.log_eval, or use the training loss with --loss train"
        return f"Correct it, or leave such rows out with --where 'isfinite({name}) AND {name} > 0'"

    def _require_unique_within_total(self) -> None:
        unique, total = self.columns.get("D_unique"), self.columns.get("D_total")
        if unique is None or total is None:
            return
        if bad := np.flatnonzero(unique > total * (1 + _ROUNDING)).tolist():
            raise self._refusal(
                bad,
                f"D_unique is {unique[bad[0]]:,.10g}, above D_total, {total[bad[0]]:,.10g}. Give "
                "the distinct tokens that the run read, not the size of its data set",
            )
        self.columns["D_unique"] = np.minimum(unique, total)

    def _add_histograms(self) -> None:
        found = self.values.histograms()
        scaled = [self._scaled(found[row], index) for index, row in enumerate(self.kept)]
        if not (bad := [index for index, histogram in enumerate(scaled) if histogram is None]):
            self.columns["multiplicity"] = np.array(scaled, dtype=object)
        elif "multiplicity" in self.values.need:
            raise self._refusal(
                bad,
                "multiplicity is not a histogram that agrees with D_unique and D_total. Write the "
                'positions seen each number of times, like {"1": 900, "4": 100}',
            )

    def _scaled(self, histogram: dict[int, float] | None, index: int) -> dict[int, float] | None:
        """To sum to D_unique, which also takes in the tokens that have no identity."""
        if histogram is None or not {"D_unique", "D_total"} <= set(self.columns):
            return histogram
        scale = float(self.columns["D_unique"][index]) / sum(histogram.values())
        total = scale * sum(seen * count for seen, count in histogram.items())
        if abs(total / self.columns["D_total"][index] - 1) > _HISTOGRAM_SLACK:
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
