"""A frozen choice of law, with the evidence for it and the region in which it was tested."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from exposure.errors import ExposureError

from ..fitting.problem import Array
from ..fitting.result import Fit
from ..fitting.support import outside, support
from ..laws.law import Law
from .axes import broadcast, distances
from .intervals import Noise, interval
from .scenarios import Scenario

FITTED = ("fit", "selection")


@dataclass(frozen=True, eq=False)
class Contract:
    """A forecast is a weighted mean of the logs of `fits`, with the weights in `shares`.

    Each bootstrap draw has its own row of `drawn_shares`. A fit holds parameters only for the
    draws that give it a share. `rows` holds every run of the table, as the laws saw it, with its
    `split`: fit, selection, hidden, excluded or cropped.
    """

    chosen: str | None
    fits: list[Fit] = field(repr=False)
    shares: Array = field(repr=False)
    drawn_shares: Array = field(repr=False)
    rows: dict[str, Array] = field(repr=False)
    names: list[str] = field(repr=False)
    candidates: list[dict[str, Any]] = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    bootstrap: dict[str, Any] = field(repr=False)
    calibration: dict[str, Any] = field(repr=False)
    test: dict[str, Any] | None = field(default=None, repr=False)
    evidence: dict[str, Any] = field(default_factory=dict, repr=False)
    exclusions: list[dict[str, Any]] = field(default_factory=list, repr=False)
    sensitivity: dict[str, Any] | None = field(default=None, repr=False)
    scenarios: list[Scenario] = field(default_factory=list, repr=False)
    breaks: list[dict[str, Any]] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list, repr=False)
    cautions: list[str] = field(default_factory=list, repr=False)
    source: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def is_tested(self) -> bool:
        return self.test is not None

    @property
    def members(self) -> list[tuple[float, Fit]]:
        """The laws of the chosen candidate, each with its weight."""
        if self.chosen is None:
            raise ExposureError(
                "No law was selected, so this contract forecasts nothing. Add runs or candidates, "
                "or raise --max-error or --max-regret."
            )
        return [(float(w), fit) for w, fit in zip(self.shares, self.fits, strict=True) if w]

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a forecast needs."""
        return tuple(dict.fromkeys(name for fit in self.fits for name in fit.law.needs()))

    @cached_property
    def fitted(self) -> dict[str, Array]:
        """The rows of the final fit."""
        return self.rows_in(*FITTED)

    @cached_property
    def validated(self) -> dict[str, Array]:
        """The rows that were fitted or tested."""
        return self.rows_in(*FITTED, "hidden")

    @property
    def support(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest validated value on each axis."""
        return support(self.validated, self.inputs)

    @cached_property
    def noise(self) -> Noise:
        """A run's standard deviation around the law, in ln(loss), near any target."""
        return Noise(self)

    def rows_in(self, *splits: str) -> dict[str, Array]:
        kept = np.isin(self.rows["split"], splits)
        return {name: column[kept] for name, column in self.rows.items()}

    def outside(self, columns: Mapping[str, Any]) -> dict[str, Array]:
        """For each axis, which runs lie beyond the support."""
        return outside(self.validated, broadcast(columns, self.inputs), self.inputs)

    def distance(self, columns: Mapping[str, Any]) -> dict[str, dict[str, Array]]:
        """For each axis, `log`: ln(target/largest fitted), and `relative`: that over their span."""
        return distances(self.fitted, columns, self.inputs)

    def predict(self, columns: Mapping[str, Any]) -> Array:
        """The mean law, in the units of `rows`. Columns are numbers or arrays that broadcast."""
        with np.errstate(all="ignore"):
            return np.asarray(np.exp(sum(w * np.log(f.predict(columns)) for w, f in self.members)))

    def predict_draws(self, columns: Mapping[str, Any]) -> Array:
        """Like `predict`, with a first axis over the draws, each with its own winner."""
        centre = self.predict(columns)
        if not len(self.drawn_shares):
            return centre[None]
        logs = np.zeros((len(self.drawn_shares), centre.size))
        with np.errstate(all="ignore"):
            for shares, fit in zip(self.drawn_shares.T, self.fits, strict=True):
                if (used := shares > 0).any():
                    drawn = fit.predict_draws(columns).reshape(-1, centre.size)
                    logs[used] += shares[used, None] * np.log(drawn)
            return np.exp(logs).reshape(-1, *centre.shape)

    def interval(self, columns: Mapping[str, Any], mean: bool = False) -> tuple[Array, Array]:
        """90%, for a new run or, with `mean`, for the mean law. NaN if there are no draws."""
        return interval(self, columns, mean)

    def to_json(self, whole: bool = False) -> str:
        """With `whole`, the contract file: also the rows, the fits and the draws."""
        from .stored import to_json

        return to_json(self, whole)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces an earlier fit or contract at `path`, but no other file."""
        from ..fitting.stored import save

        save(self.to_json(whole=True), path)

    @staticmethod
    def load(path: str | os.PathLike[str], law: Law | None = None) -> "Contract":
        """A contract over your own law needs that `law`: a file never names code to run."""
        from .stored import load

        return load(path, law)


def load_forecaster(
    path: str | os.PathLike[str] | Fit | Contract, law: Law | None = None
) -> Fit | Contract:
    """What `exposure fit -o` or `exposure select -o` wrote."""
    from .stored import load_either

    return path if isinstance(path, Fit | Contract) else load_either(path, law)
