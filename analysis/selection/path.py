"""Fit, select and refit: once on the table itself, and once on each draw of its groups.

Arrays with an axis of draws have the table itself first.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from exposure.errors import ExposureError

from ..fitting.bootstrap import group_counts, refit
from ..fitting.fit import fit_sample
from ..fitting.problem import Array, Problem
from ..fitting.result import Fit
from ..fitting.sample import Sample
from ..fitting.search import search
from ..fitting.settings import Settings, held_values
from .candidates import Candidate, Form
from .rule import Rule
from .scores import frontier, root_mean_square, scores
from .study import Development

Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class Path:
    chosen: str | None
    fits: list[Fit]
    shares: Array
    drawn_shares: Array
    candidates: list[dict[str, Any]]
    bootstrap: dict[str, Any]
    forward: Array  # the winner's ln(prediction) of the selection rows, by draw and row


class _Refits:
    """One form, on one set of rows."""

    def __init__(self, form: Form, sample: Sample, settings: Settings, vocab: int | None) -> None:
        self.form, self.kept = form, form.keeps(sample.runs)
        self.sample = sample.take(self.kept)
        self.settings = dataclasses.replace(settings, bootstrap=0, crop=form.crop or None)
        self.fixed = held_values(form.law, self.sample.runs, {}, None, vocab)
        objective = settings.objective_for(form.law, self.fixed)
        self.problem = Problem(form.law, self.sample.runs, objective, self.fixed)
        starts = settings.starts or form.law.starts
        self.found = search(self.problem, self.sample.weights, starts, self._rng())

    def params(self, counts: Array) -> dict[str, Array]:
        """For each row of counts. NaN where it keeps too few runs, or the descent fails."""
        weights = counts[:, self.kept] * self.sample.weights
        points = np.full((len(counts), len(self.problem.free)), np.nan)
        if (enough := self.sample.distinct(weights) >= len(self.problem.free)).any():
            groups = len(np.unique(self.sample.groups))
            ends = refit(self.problem, self.found, weights[enough], groups)
            points[enough] = np.where(np.isfinite(ends.objective)[:, None], ends.points, np.nan)
        return self.problem.params(np.vstack([self.found.best, points]))

    def fit(self) -> Fit:
        return fit_sample(self.form.law, self.sample, self.settings, self.fixed, self._rng())

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed)


def walk(
    runs: Development,
    candidates: Sequence[Candidate],
    rule: Rule,
    settings: Settings,
    vocab: int | None,
    progress: Progress,
) -> Path:
    sample, late = runs.sample, runs.sample.take(runs.late)
    counts = _counts(runs, settings)
    rivals = [candidate for candidate in candidates if not candidate.left_out]
    forms = list(dict.fromkeys(form for candidate in rivals for form in candidate.forms))
    logs = []
    for done, form in enumerate(forms):
        progress(f"Fitting {form.law.label}", 0.6 * done / len(forms))
        logs.append(_forecast(form, runs, counts[1:], settings, vocab))
    mixes = np.array([[(form in c.forms) / len(c.forms) for form in forms] for c in rivals])
    forecasts = np.array([np.mean([logs[forms.index(f)] for f in c.forms], 0) for c in rivals])

    weights = counts[:, runs.late] * late.weights
    errors = root_mean_square(forecasts - np.log(late.runs["loss"]), weights)
    regrets = np.array([frontier(late, forecast, weights)["log_regret"] for forecast in forecasts])
    is_finite, allowed = np.isfinite(errors), rule.acceptable(errors, regrets)
    if not is_finite[:, 0].any():
        raise ExposureError("No candidate gives a finite forecast. Check the losses and the laws.")
    # A draw with no selection still shows how far a forecast may stray, so it keeps its best.
    is_selected = allowed.any(0)
    close = rule.close(errors, np.where(is_selected, allowed, is_finite))
    winners = close.argmax(0)
    shares = mixes[winners] * is_finite.any(0)[:, None]

    refits = {}
    for done, place in enumerate(used := np.flatnonzero(shares.any(0))):
        progress(f"Refitting {forms[place].law.label}", 0.6 + 0.4 * done / len(used))
        final = _Refits(forms[place], sample, settings, vocab)
        draws = 1 + np.flatnonzero(shares[1:, place])
        drawn = {name: values[1:] for name, values in final.params(counts[draws]).items()}
        shares[draws[~np.isfinite([*drawn.values()]).all(0)]] = 0
        refits[place] = final, draws, drawn
    good = shares.any(1)
    fits = [
        _with_draws(final.fit(), {name: values[good[draws]] for name, values in drawn.items()})
        for final, draws, drawn in refits.values()
    ]
    wins = np.bincount(winners[1:][(good & is_selected)[1:]], minlength=len(rivals))
    records = {}
    for place, candidate in enumerate(rivals):
        records[candidate.name] = {
            "status": _status(place == winners[0], close[place, 0], errors[place, 0], rule)
            if allowed[place, 0] or not errors[place, 0] <= rule.max_error
            else "regret too high",
            "scores": scores(late, np.exp(forecasts[place, 0])) if is_finite[place, 0] else None,
            "frequency": float(wins[place] / good[1:].sum()) if good[1:].any() else None,
        }
    return Path(
        rivals[winners[0]].name if is_selected[0] else None,
        fits,
        shares[0, used],
        shares[1:][good[1:]][:, used],
        [_record(candidate, records) for candidate in candidates],
        {
            "draws": settings.bootstrap,
            "failed": int((~good).sum()),
            "no_selection": int((good & ~is_selected)[1:].sum()),
        },
        forecasts[winners[0]],
    )


def _counts(runs: Development, settings: Settings) -> Array:
    """Fit groups and selection groups are drawn apart, so that each draw can do both."""
    rng = np.random.default_rng(settings.seed)
    counts = np.ones((1 + settings.bootstrap, len(runs.sample)))
    for rows in (~runs.late, runs.late):
        counts[1:, rows] = group_counts(runs.sample.groups[rows], settings.bootstrap, rng)
    return counts


def _forecast(
    form: Form, runs: Development, counts: Array, settings: Settings, vocab: int | None
) -> Array:
    """ln(prediction) of the selection rows, from the fit rows alone."""
    late = runs.sample.take(runs.late)
    try:
        params = _Refits(form, runs.early, settings, vocab).params(counts[:, ~runs.late])
    except ExposureError:
        return np.full((1 + len(counts), len(late)), np.nan)
    with np.errstate(all="ignore"):
        columns = {name: values[:, None] for name, values in params.items()}
        return np.asarray(np.log(form.law.predict(columns, late.runs)))


def _with_draws(fit: Fit, drawn: dict[str, Array]) -> Fit:
    draws = {name: drawn[name] for name in fit.intervals if len(drawn[name])}
    return dataclasses.replace(fit, draws=draws)


def _status(is_winner: bool, is_close: bool, error: float, rule: Rule) -> str:
    if not error <= rule.max_error:
        return "error too high" if np.isfinite(error) else "failed"
    return "chosen" if is_winner else "within tolerance" if is_close else "worse"


def _record(candidate: Candidate, records: dict[str, dict[str, Any]]) -> dict[str, Any]:
    absent = {"status": "left out", "scores": None, "frequency": None}
    return {
        "name": candidate.name,
        "laws": [form.law.label for form in candidate.forms],
        "parameters": candidate.parameters,
        **records.get(candidate.name, absent),
        "reason": candidate.left_out,
    }
