"""A fitted law, with all that is needed to judge it and to forecast from it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exposure.errors import ExposureError

from ..laws.law import Law, Runs


@dataclass(frozen=True, eq=False)
class Fit:
    """`rows` holds the fitted columns as the law saw them: after any crop, size or transform."""

    law: Law
    params: dict[str, float]
    objective: float
    rows: dict[str, NDArray[Any]] = field(repr=False)
    names: list[str] = field(default_factory=list, repr=False)
    fixed: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict, repr=False)
    scores: dict[str, float | None] = field(default_factory=dict, repr=False)
    certificate: dict[str, Any] = field(default_factory=dict, repr=False)
    intervals: dict[str, list[float] | None] = field(default_factory=dict, repr=False)
    bootstrap: dict[str, Any] = field(default_factory=dict, repr=False)
    draws: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    choice: list[dict[str, Any]] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list, repr=False)
    cautions: list[str] = field(default_factory=list, repr=False)
    source: dict[str, Any] = field(default_factory=dict, repr=False)

    def predict(self, columns: Mapping[str, Any]) -> NDArray[np.float64]:
        """The mean law, in the units of `rows`. Columns are numbers or arrays that broadcast."""
        runs, shape = self._flattened(columns)
        return np.reshape(self.law.predict(self.params, runs), shape)

    def predict_draws(self, columns: Mapping[str, Any]) -> NDArray[np.float64]:
        """Like `predict`, with a first axis over the bootstrap draws."""
        runs, shape = self._flattened(columns)
        drawn = {name: values[:, None] for name, values in self.draws.items()}
        return np.reshape(self.law.predict(self.params | drawn, runs), (-1, *shape))

    def residuals(self) -> NDArray[np.float64]:
        """ln(prediction) - ln(loss), for each fitted row."""
        return np.asarray(np.log(self.predict(self.rows) / self.rows["loss"]))

    def to_json(self, whole: bool = False) -> str:
        """With `whole`, the fit file: also the rows and the draws."""
        from .stored import to_document, to_json

        return to_json(to_document(self, whole))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces an earlier fit or contract at `path`, but no other file."""
        from .stored import save

        save(self.to_json(whole=True), path)

    @staticmethod
    def load(path: str | os.PathLike[str], law: Law | None = None) -> "Fit":
        """A fit of your own law needs that `law`: a file never names code to run."""
        from .stored import load

        return load(path, law)

    def _flattened(self, columns: Mapping[str, Any]) -> tuple[Runs, tuple[int, ...]]:
        if missing := [name for name in self.law.columns if name not in columns]:
            raise ExposureError(f"The {self.law.name} law also needs {', '.join(missing)}.")
        names = [name for name in self.law.needs() if name in columns]
        arrays = np.broadcast_arrays(
            *(np.asarray(columns[n], object if n == "multiplicity" else float) for n in names)
        )
        return {n: array.ravel() for n, array in zip(names, arrays, strict=True)}, arrays[0].shape
