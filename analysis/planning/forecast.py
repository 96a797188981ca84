"""A fit or a contract as the planner sees it: a black box from runs to losses."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from exposure.errors import ExposureError

from ..fitting.problem import Array
from ..fitting.result import Fit
from ..fitting.support import outside
from ..selection.axes import distances, paired
from ..selection.contract import Contract
from ..selection.scenarios import Scenario
from .market import Allocation

Source = Fit | Contract | str | os.PathLike[str]
_PLANNED = {"N", "active_params", "D_unique", "D_total"}
_PROBED_RUNS, _PROBED_EPOCHS = 12, np.geomspace(1, 1e6, 25)
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Forecast:
    source: Fit | Contract
    scenario: Scenario | None = None

    def __post_init__(self) -> None:
        for fit in self.fits:
            law, columns = fit.law.name, set(fit.law.columns)
            if "experts" in columns:
                why = "describes routing at one fixed number of tokens"
            elif not {"N", "D_total"} <= columns:
                why = f"is a curve in {', '.join(fit.law.columns)} alone"
            elif extra := columns - _PLANNED:
                why = f"also needs {', '.join(sorted(extra))}"
            else:
                continue
            raise ExposureError(
                f"The {law} law {why}, so it cannot divide a budget between N and tokens. Fit a "
                "joint law, such as muennighoff or saturating, or use `exposure predict`."
            )

    @cached_property
    def fits(self) -> list[Fit]:
        source = self.source
        return [source] if isinstance(source, Fit) else [fit for _, fit in source.members]

    @property
    def name(self) -> str:
        return self.source.law.label if isinstance(self.source, Fit) else str(self.source.chosen)

    @cached_property
    def fitted(self) -> Allocation:
        rows = self._rows("fitted")
        size, total = rows["N"], rows["D_total"]
        active, unique = rows.get("active_params", size), rows.get("D_unique", total)
        return Allocation(size, active, unique, total, np.zeros(len(size), int))

    def loss(self, runs: Allocation) -> Array:
        if self.scenario is None:
            return self.source.predict(runs.columns())
        return self.scenario.apply(self.source, runs.columns())

    def draws(self, runs: Allocation) -> Array:
        return self.source.predict_draws(runs.columns())

    def interval(self, runs: Allocation, mean: bool) -> tuple[Array, Array]:
        """`runs` holds flat arrays of one length."""
        if isinstance(self.source, Contract):
            return self.source.interval(runs.columns(), mean)
        from ..fitting.predict import interval

        return interval(self.source, runs.columns(), mean)

    def distances(self, run: Allocation) -> dict[str, dict[str, Any]]:
        """For each axis, the run's value, the validated range, and the distance from the fit."""
        columns, beyond = run.columns(), self._outside(run)
        far = distances(self._rows("fitted"), columns, self._inputs)
        return {
            axis: {"value": value, "low": known.min(), "high": known.max()}
            | far[axis]
            | {"outside": beyond[axis]}
            for axis, (known, value) in paired(
                self._rows("validated"), columns, self._inputs
            ).items()
        }

    @cached_property
    def has_draws(self) -> bool:
        return len(self.draws_ignore_repeats) > 1

    @cached_property
    def ignores_repeats(self) -> bool:
        return bool(_is_flat(self.loss(self._less_data)))

    @cached_property
    def draws_ignore_repeats(self) -> Array:
        return _is_flat(self.draws(self._less_data))

    @cached_property
    def can_show_harm(self) -> bool:
        """Whether more epochs ever raise the loss."""
        runs = self._probes._replace(total=self._probes.unique * _PROBED_EPOCHS)
        return bool((np.diff(np.log(self.loss(runs))) > _ROUNDING).any())

    @property
    def untrained_loss(self) -> float | None:
        known = [fit.params["L0"] for fit in self.fits if fit.law.wrapped()]
        size = None if self.fits[0].settings["transform"] else self.source.source.get("vocab_size")
        return max(known) if known else math.log(size) if size else None

    @property
    def floor(self) -> float:
        """E, of the law or of a mean of laws; 0 where there is none."""
        source = self.source
        members = [(1.0, source)] if isinstance(source, Fit) else source.members
        return math.prod(fit.params.get("E", 0.0) ** weight for weight, fit in members)

    def noise(self, runs: Allocation) -> Array:
        """Each run's standard deviation around the law, in ln(loss)."""
        if isinstance(self.source, Contract):
            return self.source.noise.near(runs.columns())
        return np.full(len(runs.size), self.source.bootstrap["noise"] or 0.0)

    def is_supported(self, runs: Allocation) -> Array:
        return np.asarray(~np.any(list(self._outside(runs).values()), axis=0))

    @cached_property
    def _probes(self) -> Allocation:
        """Fitted runs, from the most data for each parameter to the least."""
        order = np.argsort(self.fitted.size / self.fitted.unique)
        return self.fitted.take(
            order[np.linspace(0, len(order) - 1, _PROBED_RUNS, dtype=int), None]
        )

    @property
    def _less_data(self) -> Allocation:
        return self._probes._replace(unique=self._probes.total / _PROBED_EPOCHS[::4])

    @property
    def _inputs(self) -> tuple[str, ...]:
        return self.source.law.needs() if isinstance(self.source, Fit) else self.source.inputs

    def _outside(self, runs: Allocation) -> dict[str, Array]:
        return outside(self._rows("validated"), runs.columns(), self._inputs)

    def _rows(self, which: str) -> dict[str, Array]:
        return self.source.rows if isinstance(self.source, Fit) else getattr(self.source, which)


def _is_flat(losses: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray((np.ptp(losses, axis=-1) <= _ROUNDING).all(-1))
