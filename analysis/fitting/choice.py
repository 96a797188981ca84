"""Chooses a curve's number of breaks, and where to crop it, by forecasting its largest scales."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from exposure.errors import ExposureError

from ..laws.law import Law
from .problem import Array, Problem
from .sample import Sample
from .settings import Settings
from .solver import descend

_HELD_OUT = 0.2
_CROPS = (0.0, 0.25, 0.5)  # shares of the distinct x, from the smallest
# A simpler candidate wins if its score is within this ratio of the best, or is negligible.
_TOLERANCE, _NEGLIGIBLE = 1.2, 1e-6


def choose(
    law: Law,
    sample: Sample,
    settings: Settings,
    fixed: Mapping[str, float],
    rng: np.random.Generator,
) -> tuple[Law, Sample, list[dict[str, Any]]]:
    """The law to fit, the rows to fit it to, and the score of every candidate."""
    laws, crop = list(law.alternatives()), settings.crop
    if "x" not in law.needs():
        if crop not in (None, "none"):
            raise ExposureError(f"The {law.name} law has no x to crop. Use --where to drop runs.")
        return law, sample, []
    if isinstance(crop, float):
        sample = sample.take(sample.runs["x"] >= crop)
        if not len(sample):
            raise ExposureError(f"No row has an x of {crop:g} or more. Lower --crop.")
    shares = _CROPS if crop == "auto" or (crop is None and len(laws) > 1) else _CROPS[:1]
    if len(laws) > 1:
        laws = [o for o in laws if {q.name for q in o.parameters(sample.runs)} >= set(fixed)]
    scales = np.unique(sample.runs["x"])
    crops = np.unique(scales[(np.array(shares) * len(scales)).astype(int)])
    if len(laws) * len(crops) == 1 or len(scales) < 2:
        return laws[0], sample, []
    held = sample.runs["x"] >= scales[-max(round(_HELD_OUT * len(scales)), 1)]
    scored = [
        (option, start, score)
        for option in laws
        for start, score in _scores(option, sample, held, crops, settings, fixed, rng)
    ]
    if not scored:
        return laws[0], sample, []
    enough = max(min(score for *_, score in scored) * _TOLERANCE, _NEGLIGIBLE)
    scored.sort(key=lambda candidate: candidate[1])  # a break that explains rows beats losing them
    winner = next(candidate for candidate in scored if candidate[2] <= enough)
    table = [
        {"law": c[0].label, "crop": c[1], "log_rmse": c[2], "chosen": c is winner} for c in scored
    ]
    return winner[0], sample.take(sample.runs["x"] >= winner[1]), table


def _scores(
    law: Law,
    sample: Sample,
    held: Array,
    crops: Array,
    settings: Settings,
    fixed: Mapping[str, float],
    rng: np.random.Generator,
) -> list[tuple[float, float]]:
    """Every crop at once, as weights of 0 on the rows that it leaves out."""
    early, late = sample.take(~held), sample.take(held)
    problem = Problem(law, early.runs, settings.objective_for(law, fixed), fixed)
    weights = early.weights * (early.runs["x"] >= crops[:, None])
    possible = early.distinct(weights) > len(problem.free)
    crops, starts = crops[possible], settings.starts or law.starts
    if not len(crops):
        return []
    races = np.repeat(np.arange(len(crops)), starts)
    points = rng.random((len(races), len(problem.free)))
    ends = descend(problem, points, weights[possible][races], steps=60, tolerance=1e-5, races=races)
    winners = ends.objective.reshape(-1, starts).argmin(1) + starts * np.arange(len(crops))
    params = {name: v[:, None] for name, v in problem.params(ends.points[winners]).items()}
    with np.errstate(all="ignore"):
        errors = np.log(law.predict(params, late.runs) / late.runs["loss"])
        scores = np.sqrt(np.average(errors**2, axis=1, weights=late.weights))
    return [(float(c), float(s)) for c, s in zip(crops, scores, strict=True) if np.isfinite(s)]
