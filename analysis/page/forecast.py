"""One page on a contract, or on a plain fit."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from exposure import __version__

from ..fitting.result import Fit
from ..planning.forecast import Source
from ..planning.inputs import data_cap as read_cap
from ..planning.question import question_of
from ..planning.result import plain
from ..planning.wording import count
from ..selection.contract import Contract, load_forecaster
from .forecast_charts import Evidence, outlook_chart, residual_chart
from .rendering import render
from .wording import counted
from .writing import Page, write


class Verdict(NamedTuple):
    level: str  # passed, warning or error
    sentence: str
    detail: str


@dataclass(frozen=True)
class ForecastReport(Page):
    forecaster: Fit | Contract
    verdict: Verdict
    frontier: list[dict[str, Any]]

    def to_json(self) -> str:
        facts = {"verdict": self.verdict._asdict(), "frontier": self.frontier}
        return json.dumps(self._facts() | facts, indent=2)


def forecast_report(
    source: Source, file: Path | None, data_cap: Any, flops_per_parameter: Any
) -> ForecastReport:
    forecaster, cap = load_forecaster(source), read_cap(data_cap)
    asked = question_of(True, flops_per_parameter=flops_per_parameter)
    evidence, verdict = Evidence(forecaster), _verdict(forecaster)
    outlook = outlook_chart(evidence, asked, cap)
    subject = evidence.name or "A contract"
    page = render(
        "forecast.html",
        version=__version__,
        subject=subject if isinstance(source, Fit | Contract) else Path(source).name,
        verdict=verdict,
        forecaster=forecaster,
        contract=forecaster if isinstance(forecaster, Contract) else None,
        evidence=evidence,
        residuals=residual_chart(evidence),
        outlook=outlook,
        count=count,
    )
    write(file, page)
    frontier = [] if isinstance(outlook, str) else plain(outlook.facts.get("frontier", []))
    return ForecastReport(file, page, forecaster, verdict, frontier)


def _verdict(forecaster: Fit | Contract) -> Verdict:
    if isinstance(forecaster, Fit):
        return Verdict(
            "warning",
            "A fit, not tested as a forecast",
            f"{forecaster.law.label} has a log RMSE of {forecaster.scores['log_rmse']:.3g} on the "
            "runs that it was fitted to. To test it on larger ones, use exposure select.",
        )
    chosen, test, limit = forecaster.chosen, forecaster.test, forecaster.settings["max_error"]
    if chosen is None:
        detail = "No candidate forecast the selection runs within the limits on error and regret."
        return Verdict("error", "No law was selected", detail)
    if test is None:
        detail = f"{chosen} was chosen, but no run was hidden to test it on."
        return Verdict("warning", "Selected, but untested", detail)
    error, hidden = test["log_rmse"], counted(test["runs"], "hidden run")
    if error is None:
        return Verdict("error", f"Failed on {hidden}", f"{chosen} gave no finite forecast of them.")
    detail = f"{chosen} was chosen, and forecast them with a log RMSE of {error:.3g}."
    if test["coverage"] is not None:
        detail += f" Its 90% intervals held {test['coverage']:.0%} of them."
    if test["verdict"] == "abort" or test["relative_error"]["median"] > limit:
        return Verdict("error", f"Failed on {hidden}", detail)
    if cautions := len(forecaster.cautions):
        return Verdict(
            "warning", f"Tested on {hidden}, with {counted(cautions, 'caution')}", detail
        )
    return Verdict("passed", f"Tested on {hidden}", detail)
