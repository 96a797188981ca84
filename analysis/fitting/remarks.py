"""What a reader of a fit should know: notes on how it was made, and cautions against it."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..laws.catalogue import choose_preset
from ..laws.law import JOINT_COLUMNS, Law, Runs
from ..laws.metrics import choose_transform
from ..laws.sizes import SIZES
from ..tables.sheet import listed
from .problem import FLOOR_RATIO
from .result import Fit
from .sample import next_epochs

_UNEVEN = ("repeated_subset", "upweighted_source", "with_replacement", "duplicates")
_SPOKEN = {"R_D_star": "R_D_star (R_D*)", "R_N_star": "R_N_star (R_N*)"}
# In ln(loss). Anything less may be the seed.
_LEAST_HARM, _LEAST_BIAS = 0.02, 0.003
_WIDE_DATA = 30  # the largest D_unique over the smallest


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
            f"The form and the crop were chosen among {len(fit.choice)} candidates, by forecasting "
            "the largest fifth of the scales. The intervals take that choice as given."
        )
    if cropped:
        yield f"{cropped} rows with x below {rows['x'].min():g} were cropped."


def unidentified(fit: Fit) -> Iterator[str]:
    certificate = fit.certificate
    for key, verdict in (
        ("unidentified", "not identified: other values fit these runs exactly as well"),
        ("poorly_identified", "poorly identified: very different values fit about as well"),
    ):
        for needs in dict.fromkeys(certificate[key].values()):
            names = [_SPOKEN.get(n, n) for n, theirs in certificate[key].items() if theirs == needs]
            yield f"{', '.join(names)} {'are' if names[1:] else 'is'} {verdict}. Add {needs}."


def cautions(fit: Fit) -> Iterator[str]:
    certificate, drawn = fit.certificate, fit.bootstrap
    yield from unidentified(fit)
    if certificate["agree"] < 2:
        yield (
            "Fewer than two random starts reached this minimum, so there may be a lower one. "
            "Try more with --starts."
        )
    if not certificate["converged"]:
        yield "The objective was still falling slowly when the descent stopped."
    if drawn["draws"] and (drawn["failed"] == drawn["draws"] or drawn["noise"] is None):
        yield (
            f"There are no intervals: too few of the {drawn['draws']} draws of {drawn['groups']} "
            "group(s) succeeded. Add independent runs, fix some parameters, or draw more."
        )
    elif drawn["failed"] > 0.1 * drawn["draws"]:
        yield (
            f"{drawn['failed']} of {drawn['draws']} bootstrap draws failed, so the intervals are "
            "rough. Add runs, or fix some parameters."
        )
    yield from misfits(fit)


def misfits(fit: Fit) -> Iterator[str]:
    """Where the runs go against what the law assumes."""
    yield from uneven_passes(fit.law, fit.rows, fit.names)
    if set(JOINT_COLUMNS) <= set(fit.law.needs()):
        yield from _unseen_harm(fit)
    yield from _out_of_reach(fit)
    if fit.law.wrapped():
        yield from _collapse(fit)
    if fit.law.wrapped() and "D_unique" in fit.law.needs():
        yield from _small_data_bias(fit)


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
    before, after = next_epochs(fit.rows)
    loss, law = (np.log(v[after] / v[before]) for v in (fit.rows["loss"], fit.predict(fit.rows)))
    beyond_noise = max(_LEAST_HARM, 6 * np.median(abs(fit.residuals())))
    harmed = int(np.sum(loss > beyond_noise))
    if harmed > 1 and not np.any(law > 1e-9):
        yield (
            f"In {harmed} places the loss rises with further epochs, and this fit is monotone: it "
            "cannot show harm. The penalty law can."
        )


def _out_of_reach(fit: Fit) -> Iterator[str]:
    loss = fit.rows["loss"]
    for name in ("L0", "eps_0"):
        if above := int(np.sum(loss > fit.params.get(name, np.inf))):
            yield (
                f"{above} run(s) have a loss above {name} = {fit.params[name]:.4g}, which the law "
                "cannot reach. Check that value, and the units of the loss."
            )
    if fit.law.needs() == ("x",) and loss[fit.rows["x"].argmax()] > loss[fit.rows["x"].argmin()]:
        yield "The loss rises with x. If it is an accuracy, pass --transform."


def _collapse(fit: Fit) -> Iterator[str]:
    lowest, floor = fit.rows["loss"].min(), fit.params["E"]
    if "E" in fit.fixed or floor >= lowest / FLOOR_RATIO:
        return
    if fit.settings["prior"]:
        yield (
            f"The runs pull E towards collapse, and the prior holds it at {floor:.4g}. Far "
            "forecasts rest on that prior."
        )
    else:
        yield (
            f"E has collapsed to {floor:.4g}, far below the lowest loss, {lowest:.4g}, so far "
            "forecasts may be too low. Use the Huber objective with its prior, or fix E."
        )


def _small_data_bias(fit: Fit) -> Iterator[str]:
    unique = fit.rows["D_unique"]
    top = fit.residuals()[unique >= np.quantile(unique, 0.8)]
    if len(top) < 3 or unique.max() < _WIDE_DATA * unique.min():
        return
    if top.mean() > max(2 * top.std(ddof=1) / np.sqrt(len(top)), _LEAST_BIAS):
        yield (
            f"On the runs with the most data, the law is {np.expm1(top.mean()):.1%} too high. Very "
            "small D_unique in a fit biases it upwards there: leave those runs out with --where."
        )
