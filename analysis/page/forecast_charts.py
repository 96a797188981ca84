"""The plots of a contract or a fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from exposure.errors import ExposureError

from ..fitting.predict import interval
from ..fitting.problem import Array
from ..fitting.result import Fit
from ..fitting.support import support
from ..planning.forecast import Forecast
from ..planning.frontier import frontier
from ..planning.inputs import Cap
from ..planning.optimum import Optimiser
from ..planning.question import market_of
from ..selection.axes import scale_of
from ..selection.contract import Contract
from .charts import Chart, loss_axis
from .plot import Plot

_MOST_DOTS, _WORST = 600, 5
_POINTS, _BEYOND = 41, 100  # the forecast is drawn to this many times the largest run
_SPLITS = {
    "fit": "Fitted",
    "selection": "Selection, then fitted",
    "hidden": "Hidden",
    "excluded": "Left out",
}


@dataclass(frozen=True)
class Evidence:
    """What a fit and a contract have in common."""

    source: Fit | Contract

    @property
    def name(self) -> str | None:
        return self.source.law.label if isinstance(self.source, Fit) else self.source.chosen

    @property
    def members(self) -> list[tuple[float, Fit]]:
        if isinstance(self.source, Fit):
            return [(1.0, self.source)]
        return self.source.members if self.name else []

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.source.law.needs() if isinstance(self.source, Fit) else self.source.inputs

    @property
    def support(self) -> dict[str, tuple[float, float]]:
        source = self.source
        return support(source.rows, self.inputs) if isinstance(source, Fit) else source.support

    @cached_property
    def splits(self) -> Array:
        given = self.source.rows.get("split", np.full(len(self.source.names), "fit"))
        return np.where(np.isin(given, list(_SPLITS)), given, "excluded")

    @cached_property
    def scale(self) -> Array:
        return scale_of(self.source.rows, self.inputs)

    @property
    def scale_name(self) -> str:
        return "Compute, in FLOPs" if "C" in self.support else self.inputs[0]


def residual_chart(evidence: Evidence) -> Chart | None:
    if evidence.name is None:
        return None
    source, splits, scale = evidence.source, evidence.splits, evidence.scale
    predicted = source.predict(source.rows)
    with np.errstate(all="ignore"):
        errors = np.log(predicted / source.rows["loss"])
    rows = np.flatnonzero(np.isfinite(errors) & (scale > 0))
    if not len(rows):
        return None
    rows = rows[np.argsort(-abs(errors[rows]), kind="stable")]
    reach = 1.1 * max(abs(errors[rows[0]]), 1e-3)
    ends = _padded(scale[rows])
    plot = Plot(ends, (-reach, reach), log_x=True)
    plot.line("even", np.array(ends), np.zeros(2))
    for row in _sample(rows):
        plot.mark(f"dot {splits[row]}", scale[row], errors[row])
    plot.ticks()
    worst = [
        (source.names[i], _SPLITS[splits[i]], source.rows["loss"][i], predicted[i], errors[i])
        for i in rows[:_WORST]
    ]
    legend = {f"dot {split}": label for split, label in _SPLITS.items() if split in splits}
    return Chart(plot, legend, {"worst": worst, "undrawn": len(errors) - len(_sample(rows))})


def outlook_chart(evidence: Evidence, asked: dict[str, Any], cap: Cap) -> Chart | str:
    """The frontier of a joint law, a curve's own forecast, or the reason why there is neither."""
    source, inputs = evidence.source, evidence.inputs
    if evidence.name and len(inputs) == 1 and evidence.scale.min() > 0:
        x = _ladder(evidence.scale)
        runs = {inputs[0]: x}
        low, high = interval(source, runs) if isinstance(source, Fit) else source.interval(runs)
        least, most = evidence.support[inputs[0]]
        inside = (0.999 * least <= x) & (x <= 1.001 * most)
        columns = {"budget": x, "loss": source.predict(runs), "low": low, "high": high}
        return _band(evidence, evidence.scale, columns | {"supported": inside}, "Forecast", {})
    try:
        forecast = Forecast(source)
        optimiser = Optimiser(forecast, market_of(forecast, asked, cap, None, False))
    except ExposureError as error:
        return str(error)
    active = source.rows.get("active_params", source.rows["N"])
    costs = optimiser.market.k * active * source.rows["D_total"]
    if not (rows := frontier(optimiser, _ladder(costs))):
        return "The law gives no finite loss at these budgets."
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    facts = {"frontier": rows, "cap": cap.tokens if np.isfinite(cap.tokens) else None}
    facts["ignores_repeats"] = forecast.ignores_repeats
    return _band(evidence, costs, columns, "Best loss", facts)


def _band(
    evidence: Evidence, scale: Array, columns: dict[str, Array], label: str, facts: dict[str, Any]
) -> Chart:
    x, loss, inside = columns["budget"], columns["loss"], columns["supported"]
    measured = evidence.source.rows["loss"]
    # Runs far above the frontier, and a band that explodes, would flatten the line.
    top = np.nanmax(np.fmin(columns["high"], 1.25 * loss))
    limits, is_log = loss_axis(np.r_[top, np.fmax(columns["low"], 0.8 * loss), measured.min()])
    plot = Plot(_padded(x), limits, is_log, log_x=True)
    legend = {"line forecast": label} if inside.any() else {}
    plot.area("forecast", x, *(np.clip(columns[end], *limits) for end in ("low", "high")))
    plot.line("forecast", x, np.where(inside, loss, np.nan))
    beside = np.convolve(~inside, [1, 1, 1])[1:-1] > 0
    plot.line("forecast unsupported", x, np.where(beside, loss, np.nan))
    legend["line forecast unsupported"] = "Outside the support"
    if np.isfinite(columns["low"]).any():
        legend["area forecast"] = "90% interval for a new run"
    rows = np.flatnonzero((measured <= limits[1]) & (scale >= x[0]))
    for row in _sample(rows[np.argsort(measured[rows])]):
        plot.mark("dot measured", scale[row], measured[row])
    plot.ticks()
    return Chart(plot, legend | {"dot measured": "Runs"}, facts | {"above": len(scale) - len(rows)})


def _ladder(scale: Array) -> Array:
    return np.geomspace(scale.min(), _BEYOND * scale.max(), _POINTS)


def _padded(values: Array) -> tuple[float, float]:
    margin = max((values.max() / values.min()) ** 0.02, 1.1)
    return values.min() / margin, values.max() * margin


def _sample(rows: Array) -> Array:
    """Evenly spaced, with the first among them."""
    return rows[:: len(rows) // _MOST_DOTS + 1]
