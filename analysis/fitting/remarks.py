"""What a reader of a fit should know: notes on how it was made, and cautions against it."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..laws.catalogue import choose_preset
from ..laws.law import Law, Runs
from ..laws.metrics import choose_transform
from ..laws.sizes import SIZES
from ..tables.sheet import listed
from .problem import FLOOR_RATIO
from .result import Fit

_UNEVEN = ("repeated_subset", "upweighted_source", "with_replacement", "duplicates")
_SPOKEN = {"R_D_star": "R_D_star (R_D*)", "R_N_star": "R_N_star (R_N*)"}
# Rising by less than this, in ln(loss), may be the seed.
_HARM = 0.02


def notes(fit: Fit, cropped: int) -> Iterator[str]:
    settings, rows = fit.settings, fit.rows
    if settings["preset"]:
        label = choose_preset(settings["preset"]).label
        yield f"Preset {settings['preset']}: {label}. Its values were not fitted to these runs."
    yield from fit.law.notes({name: fit.params[name] for name in fit.fixed})
    if settings["size"]:
        yield SIZES[settings["size"]]
    elif "N" in fit.law.needs() and np.any(rows.get("active_params", rows["N"]) != rows["N"]):
        yield f"{SIZES['total']} Some models are sparse: see --size."
    if settings["transform"]:
        yield f"The law describes {choose_transform(settings['transform']).label}."
    if fit.choice:
        yield (
            f"This is the simplest of {len(fit.choice)} candidates that forecast the largest fifth "
            "of the scales about as well as the best. The intervals take that choice as given."
        )
    if cropped:
        yield f"{cropped} rows with x below {rows['x'].min():g} were cropped."


def cautions(fit: Fit) -> Iterator[str]:
    certificate, drawn = fit.certificate, fit.bootstrap
    for key, verdict in (
        ("unidentified", "not identified: other values fit these runs exactly as well"),
        ("poorly_identified", "poorly identified: very different values fit about as well"),
    ):
        for needs in dict.fromkeys(certificate[key].values()):
            names = [_SPOKEN.get(n, n) for n, theirs in certificate[key].items() if theirs == needs]
            yield f"{', '.join(names)} {'are' if names[1:] else 'is'} {verdict}. Add {needs}."
    if certificate["agree"] < 2:
        yield (
            "Fewer than two random starts reached this minimum, so there may be a lower one. "
            "Try more with --starts."
        )
    if not certificate["converged"]:
        yield "The objective was still falling slowly when the descent stopped."
    if drawn["draws"] and (drawn["failed"] == drawn["draws"] or drawn["noise"] is None):
        yield (
            f"There are no intervals: {drawn['draws']} draws of {drawn['groups']} group(s) are too "
            "few for these parameters. Add independent runs, or fix some parameters."
        )
    elif drawn["failed"] > 0.1 * drawn["draws"]:
        yield (
            f"{drawn['failed']} of {drawn['draws']} bootstrap draws failed, so the intervals are "
            "rough. Add runs, or fix some parameters."
        )
    yield from uneven_passes(fit.law, fit.rows, fit.names)
    if "D_unique" in fit.law.needs():
        yield from _unseen_harm(fit)
    if fit.law.wrapped():
        yield from _wrapper_cautions(fit)


def uneven_passes(law: Law, runs: Runs, names: Sequence[str]) -> Iterator[str]:
    if "D_unique" not in law.needs() or "multiplicity" in law.needs():
        return
    uneven = [kind in _UNEVEN for kind in runs.get("topology", [None] * len(names))]
    if any(uneven):
        yield (
            "The law assumes whole passes, but these runs repeat some data more than the rest: "
            f"{listed([name for name, bad in zip(names, uneven, strict=True) if bad])}. The "
            "histogram model allows for that: --law muennighoff --variant data=histogram."
        )


def _unseen_harm(fit: Fit) -> Iterator[str]:
    """Looks at neighbouring runs of one model on the same data."""
    order = np.lexsort([fit.rows[name] for name in ("D_total", "D_unique", "N")])
    size, unique, total, loss, law = (
        np.diff(np.log(column[order]))
        for column in (
            *map(fit.rows.get, ("N", "D_unique", "D_total", "loss")),
            fit.predict(fit.rows),
        )
    )
    longer = (size == 0) & (unique == 0) & (total > 0)
    if (harmed := int(np.sum(longer & (loss > _HARM)))) > 1 and not np.any(longer & (law > 1e-9)):
        yield (
            f"In {harmed} places the loss rises with further epochs, and this fit is monotone: it "
            "cannot show harm. The penalty law can."
        )


def _wrapper_cautions(fit: Fit) -> Iterator[str]:
    loss, floor = fit.rows["loss"], fit.params["E"]
    if above := int(np.sum(loss > fit.params["L0"])):
        yield (
            f"{above} run(s) have a loss above L0 = {fit.params['L0']:.4g}, which the law cannot "
            "reach. Check the vocabulary size, and that the loss is in nats."
        )
    if "E" not in fit.fixed and floor < loss.min() / FLOOR_RATIO:
        yield (
            f"The runs pull E towards collapse, and the prior holds it at {floor:.4g}. Far "
            "forecasts rest on that prior."
            if fit.settings["prior"]
            else f"E has collapsed to {floor:.4g}, far below the lowest loss, {loss.min():.4g}, so "
            "far forecasts will be too low. Turn the prior on."
        )
    if "D_unique" not in fit.rows:
        return
    unique = fit.rows["D_unique"]
    top = fit.residuals()[unique >= np.quantile(unique, 0.8)]
    if (
        unique.max() > 30 * unique.min()
        and top.mean() > max(2 * top.std() / np.sqrt(max(len(top) - 1, 1)), 0.003)
        and len(top) > 2
    ):
        yield (
            f"On the runs with the most data, the law is {np.expm1(top.mean()):.1%} too high. Very "
            "small D_unique in a fit biases it upwards there: leave those out with --where."
        )
