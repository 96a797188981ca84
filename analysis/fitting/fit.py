"""Fits one law to a run table."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from exposure.errors import ExposureError

from ..laws.catalogue import choose_law
from ..laws.law import Law
from . import remarks
from .bootstrap import LEVEL, TAILS, Draws, resample, run_noise
from .certificate import certify
from .choice import choose
from .problem import Problem
from .result import Fit
from .sample import Sample, read_for, sample_of
from .search import Search, search
from .settings import Settings, held_values


def fit(
    source: Any,
    law: str | Law,
    *,
    variant: Mapping[str, Any] | None = None,
    fix: Mapping[str, float | str] | None = None,
    preset: str | None = None,
    vocab_size: int | None = None,
    objective: str = "huber",
    huber_delta: float = 0.05,
    prior: bool = True,
    weights: Any = None,
    size: str | None = None,
    transform: str | None = None,
    crop: float | str | None = None,
    starts: int | None = None,
    bootstrap: int = 200,
    seed: int = 0,
    **table_options: Any,
) -> Fit:
    """`source` and `table_options` are those of `read_table`, or `source` is what it returns."""
    law = choose_law(law, variant)
    settings = Settings(
        objective, huber_delta, prior, preset, size, transform, crop, starts, bootstrap, seed
    )
    table = read_for([*law.needs(), "loss"], source, size, **table_options)
    if size is None and "active_params" in table.columns:
        settings.size = law.sparse_size
    whole = sample_of(table, law, settings.size, transform, weights)
    vocab_size = table.vocab_size if vocab_size is None else vocab_size
    fixed = held_values(law, whole.runs, fix or {}, preset, vocab_size)
    if objective == "paper" and type(law).paper_residual is Law.paper_residual:
        raise ExposureError(
            f"The {law.name} law has no objective of its own. Use huber, perhaps with the paper's "
            "--huber-delta."
        )
    rng = np.random.default_rng(settings.seed)
    law, sample, choice = choose(law, whole, settings, fixed, rng)
    result = dataclasses.replace(
        fit_sample(law, sample, settings, fixed, rng), choice=choice, source=table.describe()
    )
    result.notes.extend([*table.notes, *remarks.notes(result, len(whole) - len(sample))])
    result.cautions.extend(remarks.cautions(result))
    return result


def fit_sample(
    law: Law,
    sample: Sample,
    settings: Settings,
    fixed: Mapping[str, float],
    rng: np.random.Generator,
) -> Fit:
    """The numbers of a fit, without its remarks."""
    problem = Problem(law, sample.runs, settings.objective_for(law, fixed), fixed)
    free = [q.name for q in problem.free]
    if (distinct := sample.distinct(sample.weights)) < len(free):
        raise ExposureError(
            f"{law.label} has {len(free)} free parameters ({', '.join(free)}), but there are only "
            f"{distinct} run(s) that differ in {', '.join(law.needs())}. Add runs, hold parameters "
            "with --fix, or choose a smaller law."
        )
    found = search(problem, sample.weights, settings.starts or law.starts, rng)
    drawn = resample(problem, found, sample, settings.bootstrap, rng)
    return assemble(problem, found, drawn, sample, settings)


def assemble(
    problem: Problem, found: Search, drawn: Draws, sample: Sample, settings: Settings
) -> Fit:
    law, free = problem.law, [q.name for q in problem.free]
    params = {name: float(v[0]) for name, v in problem.params(found.best[None]).items()}
    groups = len(np.unique(sample.groups))
    certificate = certify(problem, found, sample.weights, drawn.points, groups)
    draws = {n: v for n, v in problem.params(drawn.points).items() if n in free and len(v)}
    with np.errstate(all="ignore"):
        residuals = np.log(law.loss(params, problem.runs) / sample.runs["loss"])
        paper = law.paper_residual(params, problem.runs)
    noise, freedom = run_noise(sample, residuals, len(free))
    open_ended = certificate["unidentified"] if noise is not None else free
    return Fit(
        law,
        params,
        found.objective,
        sample.runs | {"group": sample.groups, "weight": sample.weights},
        names=sample.names.tolist(),
        fixed=[name for name in params if name not in free],
        settings=dataclasses.asdict(settings) | {"prior": bool(problem.objective.priors)},
        scores={
            "log_rmse": float(np.sqrt(np.average(residuals**2, weights=sample.weights))),
            "paper_objective": _mean_square(paper, sample),
        },
        certificate=certificate,
        intervals={
            name: np.quantile(draws[name], TAILS).tolist()
            if name in draws and name not in open_ended
            else None
            for name in free
        },
        bootstrap={
            "level": LEVEL,
            "groups": groups,
            "draws": settings.bootstrap,
            "failed": drawn.failed,
            "unconverged": drawn.unconverged,
            "noise": noise,
            "degrees_of_freedom": freedom,
        },
        draws=draws,
    )


def _mean_square(residuals: Any, sample: Sample) -> float | None:
    if residuals is None or not np.isfinite(residuals).all():
        return None
    return float(np.average(residuals**2, weights=sample.weights))
