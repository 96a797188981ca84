"""A fit, for the terminal."""

import textwrap
from collections.abc import Iterable, Iterator

from exposure.analysis.fitting.result import Fit

from .text import printable

_WIDTH = 100
_OBJECTIVES = {
    "huber": "summed Huber loss on log residuals, delta {huber_delta:g}",
    "squares": "summed squares of the raw residuals",
    "paper": "the mean square that the law's authors minimise",
}


def summary(fit: Fit) -> str:
    remarks = [f"caution: {text}" for text in fit.cautions] + [f"note: {n}" for n in fit.notes]
    return paragraphs(_heading(fit), _parameters(fit), _certificate(fit), remarks)


def paragraphs(*blocks: Iterable[str]) -> str:
    wrapped = ("\n".join(map(_wrapped, block)) for block in blocks)
    return "\n\n".join(filter(None, wrapped))


def _wrapped(line: str) -> str:
    return textwrap.fill(
        printable(line),
        _WIDTH,
        subsequent_indent="    ",
        break_on_hyphens=False,
        break_long_words=False,
    )


def _heading(fit: Fit) -> Iterator[str]:
    yield f"{fit.law.label}, on {len(fit.names):,} runs in {fit.bootstrap['groups']:,} groups"
    yield f"loss = {fit.law.formula()}"
    if "D_total" in fit.law.needs():
        yield "U is D_unique, and T is D_total."


def _parameters(fit: Fit) -> Iterator[str]:
    certificate, width = fit.certificate, max(map(len, ["parameter", *fit.params]))
    flags = {
        "fixed": fit.fixed,
        "not identified": certificate["unidentified"],
        "poorly identified": certificate["poorly_identified"],
        "at a bound": certificate["bounds_hit"],
    }
    yield f"{'parameter':{width}}  {'value':>11}  90% interval"
    for name, value in fit.params.items():
        interval = fit.intervals.get(name)
        span = "{:.4g} to {:.4g}".format(*interval) if interval else ""
        said = ", ".join(flag for flag, names in flags.items() if name in names)
        yield f"{name:{width}}  {value:11.5g}  {span:24}  {said}"


def _certificate(fit: Fit) -> Iterator[str]:
    certificate, drawn = fit.certificate, fit.bootstrap
    kind = _OBJECTIVES[fit.settings["objective"]].format(**fit.settings)
    yield f"objective  {fit.objective:.9g}: {kind}{', plus the prior on E' * fit.settings['prior']}"
    yield f"log RMSE   {fit.scores['log_rmse']:.3g} on the fitted runs"
    if not fit.intervals:
        return
    yield (
        f"starts     {certificate['agree']} of {certificate['starts']} agree; gradient norm "
        f"{certificate['gradient_norm']:.1g}; bounds hit: "
        f"{', '.join(certificate['bounds_hit']) or 'none'}; distinct minima: "
        f"{certificate['distinct_minima']}"
    )
    for minimum in certificate["minima"]:
        if minimum["rival"]:
            values = ", ".join(f"{name}={value:.4g}" for name, value in minimum["params"].items())
            yield f"also       a local minimum of {minimum['objective']:.9g}, at {values}"
    if drawn["draws"]:
        yield (
            f"bootstrap  {drawn['draws']} draws of whole groups; {drawn['failed']} failed"
            + (f", {drawn['unconverged']} stopped early" if drawn["unconverged"] else "")
        )
