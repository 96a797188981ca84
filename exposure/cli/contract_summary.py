"""A contract and a pilot's verdict, for the terminal."""

from collections.abc import Iterator
from typing import Any

from exposure.analysis.selection.contract import Contract

from .fit_summary import paragraphs

_SPLITS = ("fit", "selection", "hidden", "excluded", "cropped")


def summary(contract: Contract) -> str:
    remarks = [f"caution: {text}" for text in contract.cautions]
    remarks += [f"note: {text}" for text in contract.notes]
    return paragraphs(_heading(contract), _candidates(contract), _record(contract), remarks)


def pilot_summary(result: dict[str, Any]) -> str:
    forecasts = [
        f"{row['run']}: measured {row['measured']:.4g}, forecast {row['loss']:.4g} "
        f"({_number(row['low'], '.4g')} to {_number(row['high'], '.4g')})"
        for row in result["forecasts"]
    ]
    stressed = [
        f"scenario   {name} has a log RMSE of {_number(error, '.3g')}"
        for name, error in result["scenarios"].items()
    ]
    return paragraphs(
        [f"{result['verdict']}: {result['advice']}"],
        forecasts,
        [*_judged("pilot", result), *stressed],
        [f"note: {text}" for text in result["notes"]],
    )


def _heading(contract: Contract) -> Iterator[str]:
    yield f"Chosen: {contract.chosen}" if contract.chosen else "No selection"
    for weight, fit in contract.members if contract.chosen else []:
        yield f"{'loss' if weight == 1 else fit.law.label} = {fit.law.formula()}"
        yield "    " + ", ".join(f"{name}={value:.4g}" for name, value in fit.params.items())
    counts = {split: int((contract.rows["split"] == split).sum()) for split in _SPLITS}
    yield "Runs: " + ", ".join(f"{count:,} {split}" for split, count in counts.items() if count)


def _candidates(contract: Contract) -> Iterator[str]:
    yield f"log RMSE     bias  regret  wins  {'status':20}  candidate, simplest first"
    for each in contract.candidates:
        scores = each["scores"] or {}
        yield (
            f"{_number(scores.get('log_rmse'), '.4f'):>8}  "
            f"{_number(scores.get('log_bias'), '+.4f'):>7}  "
            f"{_number(scores.get('regret'), '.4f'):>6}  {_number(each['frequency'], '.0%'):>4}  "
            f"{each['status']:20}  {each['name']}" + (f": {each['reason']}" * bool(each["reason"]))
        )


def _record(contract: Contract) -> Iterator[str]:
    if contract.test:
        yield from _judged("test", contract.test)
    spans = (f"{axis} {low:.3g} to {high:.3g}" for axis, (low, high) in contract.support.items())
    yield f"support    {', '.join(spans)}"
    if contract.evidence:
        yield (
            "evidence   {rows:,} fitted rows in {groups:,} groups are worth {equivalent_runs:,.1f} "
            "independent runs"
        ).format(**contract.evidence)
    yield (
        "bootstrap  {draws} draws of the whole path; {failed} failed, {no_selection} selected "
        "nothing"
    ).format(**contract.bootstrap)
    for each in contract.exclusions:
        yield f"excluded   {len(each['runs'])} run(s) where {each['where']}: {each['reason']}"
    if restored := contract.sensitivity:
        yield (
            f"restored   with those runs, {restored['chosen'] or 'no law'} wins, and forecasts of "
            f"the largest runs move by up to {_number(restored['largest_shift'], '+.3g')} in logs"
        )
    for each in contract.breaks:
        yield (
            f"{'scenario' if each['stated'] else 'if a break':10} {each['rate']:.0%} of the "
            f"forecast gain beyond {each['axis']} = {each['at']:.3g}: "
            + _settled(contract, each["settling_run"])
        )


def _settled(contract: Contract, run: dict[str, float] | None) -> str:
    if run is None:
        return "no single run could tell it from the forecast"
    place = ", ".join(f"{name} = {run[name]:.3g}" for name in contract.inputs if name in run)
    return f"a run at {place} would settle it, with {run['stressed']:.4g} against {run['loss']:.4g}"


def _judged(label: str, result: dict[str, Any]) -> Iterator[str]:
    yield (
        f"{label:10} log RMSE {result['log_rmse']:.3g} and bias {result['log_bias']:+.3g} on "
        f"{result['runs']:,} run(s); {_number(result['coverage'], '.0%')} inside 90% intervals of "
        f"log width {_number(result['log_width'], '.3g')}"
    )
    beyond = [
        f"{axis} {far['log']:.2f} ({_number(far['relative'], '.0%')} of its span)"
        for axis, far in result["distance"].items()
        if (far["log"] or 0) > 0.005
    ]
    if beyond:
        yield f"distance   ln(target/largest fitted): {', '.join(beyond)}"


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
