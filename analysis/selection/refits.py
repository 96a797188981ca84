"""One form on one set of rows: its best fit, and its refit on each draw."""

import dataclasses

import numpy as np

from ..fitting.bootstrap import Draws, refit
from ..fitting.fit import assemble
from ..fitting.problem import Array, Problem
from ..fitting.result import Fit
from ..fitting.sample import Sample
from ..fitting.search import search
from ..fitting.settings import Settings, held_values
from ..laws.law import Runs
from .axes import scale_of
from .candidates import Form
from .splits import towards_scale


class Refits:
    """`counts` says how often each draw holds each row. `points` has the table's own fit first."""

    def __init__(
        self, form: Form, sample: Sample, counts: Array, settings: Settings, vocab_size: int | None
    ) -> None:
        law, kept = form.law, form.keeps(sample.runs)
        sample = sample.take(kept)
        if form.is_weighted:
            weights = towards_scale(scale_of(sample.runs, sample.inputs), sample.weights)
            sample = dataclasses.replace(sample, weights=weights)
        fixed = held_values(law, sample.runs, {}, None, vocab_size)
        problem = Problem(law, sample.runs, settings.objective_for(law, fixed), fixed)
        found = search(problem, sample.weights, law.starts, np.random.default_rng(settings.seed))
        drawn = np.full((len(counts), len(problem.free)), np.nan)
        weights, self._unconverged = counts[:, kept] * sample.weights, 0
        if (enough := sample.distinct(weights) >= len(problem.free)).any():
            ends = refit(problem, found, weights[enough], len(np.unique(sample.groups)))
            drawn[enough] = np.where(np.isfinite(ends.objective)[:, None], ends.points, np.nan)
            self._unconverged = int((~ends.converged).sum())
        self._problem, self._found, self._sample = problem, found, sample
        self._settings = dataclasses.replace(settings, crop=form.crop or None)
        self._points = np.vstack([found.best, drawn])
        self._params = problem.params(self._points)
        self._is_good = np.asarray(np.isfinite([*self._params.values()]).all(0))

    def logs(self, runs: Runs) -> Array:
        """ln(prediction), by draw and row. NaN for a draw that failed."""
        params = {name: values[:, None] for name, values in self._params.items()}
        with np.errstate(all="ignore"):
            logs = np.log(self._problem.law.predict(params, runs))
        return np.where(self._is_good[:, None], logs, np.nan)

    def fit(self, used: Array) -> Fit:
        """Its intervals are from all draws, but it holds only those that are `used`."""
        good = self._is_good[1:]
        drawn = Draws(self._points[1:][good], int((~good).sum()), self._unconverged)
        fit = assemble(self._problem, self._found, drawn, self._sample, self._settings)
        draws = {name: self._params[name][1:][used] for name in fit.draws if used.any()}
        return dataclasses.replace(fit, draws=draws)
