"""Fit, select and refit: once on the table itself, and once on each draw of its groups.

Arrays with an axis of draws have the table itself first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from exposure.errors import ExposureError

from ..fitting.bootstrap import group_counts
from ..fitting.problem import Array
from ..fitting.result import Fit
from ..fitting.settings import Settings
from ..laws.law import JOINT_COLUMNS
from .candidates import Candidate, Form
from .neighbours import Neighbours
from .refits import Refits
from .refutation import misfits, misses_harm
from .rule import Rule, Trial
from .scores import frontier, quantile, root_mean_square, scores
from .study import Development

Progress = Callable[[str, float], None]
_FEWEST_DRAWS = 10


@dataclass(frozen=True)
class Path:
    winner: Candidate  # with no selection, the one of lowest error
    is_selected: bool
    fits: list[Fit]
    shares: Array
    drawn_shares: Array
    candidates: list[dict[str, Any]]
    bootstrap: dict[str, int]
    forward: Array  # the winner's ln(forecast) of the selection rows, by draw and row


def walk(
    runs: Development,
    candidates: Sequence[Candidate],
    rule: Rule,
    settings: Settings,
    vocab_size: int | None,
    progress: Progress,
) -> Path:
    counts, late = _counts(runs, settings), runs.sample.take(runs.late)
    rivals = [candidate for candidate in candidates if not candidate.left_out]
    forms = list(dict.fromkeys(form for candidate in rivals for form in candidate.forms))
    ahead, final = {}, {}
    for done, form in enumerate(forms):
        progress(f"Fitting {form.law.label}", done / len(forms))
        early = Refits(form, runs.early, counts[1:, ~runs.late], settings, vocab_size)
        ahead[form] = early.logs(late.runs)
        final[form] = Refits(form, runs.sample, counts[1:], settings, vocab_size)
    progress("Choosing", 1.0)
    forecasts = np.array([np.mean([ahead[form] for form in c.forms], 0) for c in rivals])
    trial = _trial(runs, counts, rivals, forecasts, final)
    status = rule.statuses(trial)
    is_selected, is_good = (status == "chosen").any(0), (status != "failed").any(0)
    if not is_good[0]:
        raise ExposureError("No candidate gives a finite forecast. Check the losses and the laws.")
    if is_good[1:].sum() < _FEWEST_DRAWS:
        is_good[1:] = False
    # A draw with no selection still shows how far a forecast may stray, so it keeps its best.
    least_bad = np.where(status == "failed", np.inf, trial.errors).argmin(0)
    winners = np.where(is_selected, (status == "chosen").argmax(0), least_bad)
    mixes = np.array([[(form in c.forms) / len(c.forms) for form in forms] for c in rivals])
    shares = mixes[winners] * is_good[:, None]
    used = np.flatnonzero(shares.any(0))

    outcomes = {}
    for candidate, own, forecast in zip(rivals, status, forecasts, strict=True):
        wins = (own == "chosen")[1:][is_good[1:]]
        outcomes[candidate.name] = {
            "status": own[0],
            "scores": None if own[0] == "failed" else scores(late, np.exp(forecast[0])),
            "frequency": float(wins.mean()) if len(wins) else None,
        }
    return Path(
        rivals[winners[0]],
        bool(is_selected[0]),
        [final[forms[place]].fit(shares[1:, place] > 0) for place in used],
        shares[0, used],
        shares[is_good][1:, used],
        [_record(candidate, outcomes.get(candidate.name)) for candidate in candidates],
        {
            "draws": settings.bootstrap,
            "failed": int((~is_good).sum()),
            "no_selection": int((is_good & ~is_selected)[1:].sum()),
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


def _trial(
    runs: Development,
    counts: Array,
    rivals: Sequence[Candidate],
    forecasts: Array,
    final: dict[Form, Refits],
) -> Trial:
    sample, late = runs.sample, runs.sample.take(runs.late)
    weights = counts[:, runs.late] * late.weights
    misses = forecasts - np.log(late.runs["loss"])
    errors = root_mean_square(misses, weights)
    logs = np.array([np.mean([final[f].logs(sample.runs) for f in c.forms], 0) for c in rivals])
    kept = np.array([candidate.forms[0].keeps(sample.runs) for candidate in rivals])
    residuals = np.where(kept[:, None], logs - np.log(sample.runs["loss"]), 0.0)
    errors[~np.isfinite(root_mean_square(residuals, counts))] = np.nan
    is_average = np.array([len(candidate.forms) > 1 for candidate in rivals])
    is_refuted = np.zeros(errors.shape, bool)
    if set(JOINT_COLUMNS) <= set(sample.inputs):
        parameters = np.array([candidate.parameters for candidate in rivals])
        # An average gives up the smallest runs by design.
        is_refuted = misfits(sample, residuals, parameters) & ~is_average[:, None]
        is_refuted |= misses_harm(sample, residuals, counts)
    groups = Neighbours(sample.runs, sample.groups, sample.inputs)
    return Trial(
        errors,
        quantile(abs(misses), weights, 0.5),
        np.array([frontier(late, forecast, weights)["log_regret"] for forecast in forecasts]),
        is_refuted,
        np.array([groups.is_patterned(own, counts) for own in residuals]),
        is_average,
    )


def _record(candidate: Candidate, outcome: dict[str, Any] | None) -> dict[str, Any]:
    return {
        "name": candidate.name,
        "laws": [form.law.label for form in candidate.forms],
        "parameters": candidate.parameters,
        **(outcome or {"status": "left out", "scores": None, "frequency": None}),
        "reason": candidate.left_out,
    }
