"""The panels of a fit's figure. Each draws on the axes that it is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from exposure.kernels import Array

from ..laws.sizes import FLOPS_PER_PARAMETER
from .bootstrap import LEVEL, TAILS
from .plot_axes import BLUE, FAINT, INK, colour_bar, dots, frame, legend, sweep
from .result import Fit

_LINES, _SLICES = 7, 6
_NEAR = 0.1  # in natural logs: a run this close to a line is shown with it
_LABELS = {
    "D_total": "Tokens processed",
    "D_unique": "Unique tokens",
    "C": "Compute (FLOPs)",
    "epochs": "Epochs",
    "experts": "Experts",
}
_SIZES = {
    "total": "Parameters",
    "active": "Active parameters",
    "geometric": "\N{SQUARE ROOT}(total \N{MULTIPLICATION SIGN} active parameters)",
}


def measured(fit: Fit) -> dict[str, Array]:
    """The fitted rows, with their epochs and compute where those follow."""
    rows = dict(fit.rows)
    if "D_total" in rows:
        rows["epochs"] = rows["D_total"] / rows.get("D_unique", rows["D_total"])
        if "N" in rows and "C" not in rows:
            active = rows.get("active_params", rows["N"])
            rows["C"] = FLOPS_PER_PARAMETER * active * rows["D_total"]
    return rows


def residuals(axes: Axes, fit: Fit, against: str) -> None:
    rows, errors = measured(fit), fit.residuals()
    axes.axhline(0, color=INK, linewidth=0.8)
    dots(axes, rows[against], errors, alpha=0.8)
    frame(axes, "", _label(fit, against), "ln(predicted / measured)", rows[against])
    reach = 1.1 * np.max(np.abs(errors), initial=1e-6, where=np.isfinite(errors))
    axes.set_ylim(-reach, reach)


def curve(axes: Axes, fit: Fit) -> None:
    """For a law of one column."""
    (name,), rows = fit.law.needs(), fit.rows
    is_log = rows[name].min() > 0
    x = sweep(rows[name], 0.05) if is_log else np.linspace(rows[name].min(), rows[name].max(), 200)
    dots(axes, rows[name], rows["loss"], INK, label="Measured")
    axes.plot(x, fit.predict({name: x}), color=BLUE, label="Fitted law")
    if fit.draws:
        band = np.quantile(fit.predict_draws({name: x}), TAILS, axis=0)
        label = f"{LEVEL:.0%} interval of the mean law"
        axes.fill_between(x, *band, color=BLUE, alpha=0.2, linewidth=0, label=label)
    _loss_frame(axes, fit, "Fitted curve", name, rows)
    legend(axes)


def agreement(axes: Axes, fit: Fit) -> None:
    """For any law."""
    losses = fit.rows["loss"], fit.predict(fit.rows)
    line = sweep(both := np.concatenate(losses), 0.05)
    axes.plot(line, line, color=INK, linewidth=0.8)
    dots(axes, *losses)
    frame(axes, "Predicted against measured", "Measured loss", "Predicted loss", both, both)


def by_experts(axes: Axes, fit: Fit, x: str, colour: str) -> None:
    """`x` and `colour` are N and experts, in either order."""
    rows, line = fit.rows, sweep(fit.rows[x], 0.02)
    colours = colour_bar(axes, _label(fit, colour), rows[colour])
    for value in _spread(rows[colour], 2 * _LINES):
        axes.plot(line, fit.predict({x: line, colour: value}), **_stroke(colours, value))
    dots(axes, rows[x], rows["loss"], colours.to_rgba(rows[colour]))
    _loss_frame(axes, fit, f"Loss by {'experts' if x == 'experts' else 'model size'}", x, rows)


def by_tokens(axes: Axes, fit: Fit) -> None:
    rows = measured(fit)
    epochs, chosen, passes = _usual_epochs(rows)
    colours = colour_bar(axes, _label(fit, "N"), rows["N"])
    sizes, tokens = rows["N"][chosen], rows["D_total"][chosen]
    for size in _spread(sizes, _LINES):
        line = sweep(np.outer(tokens[_is_near(sizes, size, 3)], [0.7, 1.4]))
        axes.plot(line, _loss(fit, size, line, epochs), **_stroke(colours, size))
    _others(axes, rows["D_total"][~chosen], rows["loss"][~chosen], "Other epoch counts")
    dots(axes, tokens, rows["loss"][chosen], colours.to_rgba(sizes))
    _loss_frame(axes, fit, f"Loss by tokens, {passes}", "D_total", rows)
    legend(axes)


def by_compute(axes: Axes, fit: Fit) -> None:
    rows = measured(fit)
    colours, budgets = colour_bar(axes, _label(fit, "N"), rows["N"]), sweep(rows["C"], 0.05)
    lowest = np.min(_slices(fit, rows, budgets, sweep(rows["N"], 0.5), 1), axis=1)
    axes.plot(budgets, lowest, color=INK, linewidth=1.1, label="Compute-optimal, by the law")
    dots(axes, rows["C"], rows["loss"], colours.to_rgba(rows["N"]))
    _loss_frame(axes, fit, "Loss by compute", "C", rows)
    legend(axes)


def by_epochs(axes: Axes, fit: Fit) -> None:
    """At some model sizes, a line follows the longest series of runs on the same unique data."""
    rows = measured(fit)
    sizes, unique, epochs = rows["N"], rows["D_unique"], rows["epochs"]
    colours = colour_bar(axes, _label(fit, "N"), sizes)
    keys = np.round(np.log(np.column_stack([sizes, unique])) / _NEAR)
    cells = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    distinct = np.unique(np.column_stack([cells, np.round(np.log(epochs), 2)]), axis=0)
    lengths = np.bincount(distinct[:, 0].astype(int))
    length = lengths[cells]
    is_long = length >= max(2, length.max() / 4)
    series = [
        cells[np.argmax(length * (sizes == size))]
        for size in (_spread(sizes[is_long], _LINES) if is_long.any() else ())
    ]
    for cell in series:
        first, line = np.argmax(cells == cell), sweep(np.r_[1, epochs[cells == cell]])
        losses = _loss(fit, sizes[first], unique[first] * line, line)
        axes.plot(line, losses, **_stroke(colours, sizes[first]))
    chosen = np.isin(cells, series) | (not series)
    _others(axes, epochs[~chosen], rows["loss"][~chosen], "Other runs")
    dots(axes, epochs[chosen], rows["loss"][chosen], colours.to_rgba(sizes[chosen]))
    _loss_frame(axes, fit, "Loss by epochs, on fixed data", "epochs", rows)
    legend(axes)


def iso_flops(axes: Axes, fit: Fit) -> None:
    """A slice is dotted where it needs a model size or a token count beyond those fitted."""
    rows = measured(fit)
    epochs, chosen, passes = _usual_epochs(rows)
    budgets, sizes = _spread(rows["C"][chosen], _SLICES), sweep(rows["N"], 0.15)
    colours, losses = (
        colour_bar(axes, _LABELS["C"], budgets),
        _slices(fit, rows, budgets, sizes, epochs),
    )
    tokens = budgets[:, None] / (_flops(rows) * sizes)
    is_inside = _is_within(sizes, rows["N"]) & _is_within(tokens, rows["D_total"])
    shown = [np.min(losses, axis=1)]
    for budget, line, inside in zip(budgets, losses, is_inside, strict=True):
        axes.plot(sizes, line, linestyle=":", **_stroke(colours, budget))
        axes.plot(sizes, np.where(inside, line, np.nan), **_stroke(colours, budget))
        near = chosen & _is_near(rows["C"], budget)
        dots(axes, rows["N"][near], rows["loss"][near], colours.to_rgba(np.array(budget)), s=18)
        shown.append(rows["loss"][near])
    best = np.argmin(losses, axis=1)
    is_minimum = (best > 0) & (best < len(sizes) - 1)
    if is_minimum.any():
        optima = sizes[best[is_minimum]], shown[0][is_minimum]
        axes.plot(*optima, "*--", color=INK, markersize=8, linewidth=0.7, zorder=4, label="Optimum")
    reach = {"N": sizes[[9, -10]], "loss": np.concatenate([*shown, shown[0] * 1.1])}
    _loss_frame(axes, fit, f"Iso-FLOP slices, {passes}", "N", reach)
    legend(axes, "lower left")


def _loss(fit: Fit, size: Any, tokens: Array, epochs: Any) -> Array:
    columns = {"N": size, "D_total": tokens, "D_unique": tokens / epochs}
    if "multiplicity" in fit.law.needs():
        columns["multiplicity"] = np.frompyfunc(_whole_passes, 2, 1)(tokens / epochs, epochs)
    return fit.predict(columns)


def _whole_passes(unique: float, epochs: float) -> dict[int, float]:
    whole, part = divmod(max(epochs, 1), 1)
    return {int(whole): unique * (1 - part), int(whole) + 1: unique * part}


def _flops(rows: Mapping[str, Array]) -> float:
    return float(np.median(rows["C"] / rows["N"] / rows["D_total"]))


def _slices(fit: Fit, rows: Mapping[str, Array], budgets: Array, sizes: Array, at: float) -> Array:
    """The loss of each size at each budget, trained for `at` epochs."""
    losses = _loss(fit, sizes, budgets[:, None] / (_flops(rows) * sizes), at)
    return np.where(np.isnan(losses), np.inf, losses)


def _usual_epochs(rows: Mapping[str, Array]) -> tuple[float, Array, str]:
    """One, unless hardly any run makes one pass; the runs that do; and that in words."""
    is_fresh = _is_near(rows["epochs"], 1)
    if is_fresh.sum() >= min(3, len(is_fresh)):
        return 1, is_fresh, "one pass"
    (epochs,) = _spread(rows["epochs"], 1)
    return epochs, _is_near(rows["epochs"], epochs), f"{epochs:.3g} epochs"


def _spread(values: Array, count: int) -> Array:
    """Up to `count` of them, well apart, preferring those with many others near."""
    logs = np.log(ordered := np.sort(values))
    crowd = np.searchsorted(logs, logs + _NEAR) - np.searchsorted(logs, logs - _NEAR)
    gap = max(np.ptp(logs) / (2 * count), _NEAR)
    picks: list[float] = []
    while crowd.any() and len(picks) < count:
        pick = len(crowd) - 1 - np.argmax(crowd[::-1])  # in a tie, the largest
        picks.append(ordered[pick])
        crowd[np.abs(logs - logs[pick]) < gap] = 0
    return np.sort(picks)


def _is_near(values: Array, target: float, slack: float = 1) -> Array:
    return np.asarray(np.abs(np.log(values / target)) <= slack * _NEAR)


def _is_within(values: Array, fitted: Array) -> Array:
    return np.asarray((values >= fitted.min()) & (values <= fitted.max()))


def _stroke(colours: Any, value: float) -> dict[str, Any]:
    return {"color": colours.to_rgba(value), "linewidth": 1.2}


def _others(axes: Axes, x: Array, y: Array, label: str) -> None:
    if len(x):
        dots(axes, x, y, FAINT, s=7, linewidths=0, zorder=1, label=label)


def _loss_frame(axes: Axes, fit: Fit, title: str, x: str, shown: Mapping[str, Array]) -> None:
    transform = fit.settings.get("transform")
    y = f"Accuracy as a loss ({transform})" if transform else "Loss"
    frame(axes, title, _label(fit, x), y, shown[x], shown["loss"][np.isfinite(shown["loss"])])


def _label(fit: Fit, name: str) -> str:
    if name == "N":
        return _SIZES[fit.settings.get("size") or fit.law.sparse_size or "total"]
    theirs = [source["columns"].get(name) for source in fit.source.get("sources", [])]
    return str(_LABELS.get(name) or next(filter(None, theirs), name))
