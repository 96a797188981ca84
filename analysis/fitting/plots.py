"""Figures of a fit. They use neither pyplot nor its global settings."""

import os
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from exposure.checks import local_folder, shown
from exposure.errors import ExposureError
from exposure.ledger.files import replacing

from ..laws.law import JOINT_COLUMNS
from . import plot_panels as panels
from .plot_axes import TITLE
from .result import Fit

Panel = Callable[[Axes, Fit], None]
# Without a date, the same fit gives the same PDF.
_FORMATS: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_WIDTH, _HEIGHT, _RESIDUAL_HEIGHT = 4.4, 3.5, 2.2  # of a panel, in inches
_MOST_RESIDUALS = 4


def plot_fit(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write `fit_figure` as .png, .svg or .pdf."""
    target = plot_path(path)
    figure, kind = fit_figure(fit), target.suffix[1:].lower()
    try:
        with replacing(target) as file:
            figure.savefig(file, format=kind, dpi=200, metadata=_FORMATS[kind])
    except OSError as error:
        raise ExposureError(
            f"Cannot write {shown(path)}: {error.strerror}. Choose another path."
        ) from None


def plot_path(path: str | os.PathLike[str]) -> Path:
    """Refuses a bad name, so that a caller can find out before it fits."""
    target = local_folder(path, "the place for a plot")
    if target.suffix[1:].lower() not in _FORMATS:
        raise ExposureError(f"{shown(path)} names no format. End it in .png, .svg or .pdf.")
    return target


def fit_figure(fit: Fit) -> Figure:
    """The curves and any iso-FLOP slices, above the residuals."""
    top = _curve_panels(fit) + [panels.iso_flops] * _is_joint(fit)
    figure = _figure(fit, (top, _HEIGHT), (_residual_panels(fit), _RESIDUAL_HEIGHT))
    error = np.sqrt(np.mean(fit.residuals() ** 2))
    title = f"{fit.law.label}: {len(fit.rows['loss']):,} rows, log RMSE {error:.2g} on those rows"
    # Matplotlib's own wrapping parses mathtext, whatever it is told.
    figure.suptitle(textwrap.fill(title, int(12 * figure.get_figwidth())), **TITLE)
    return figure


def curves_figure(fit: Fit) -> Figure:
    return _figure(fit, (_curve_panels(fit), _HEIGHT))


def residuals_figure(fit: Fit) -> Figure:
    return _figure(fit, (_residual_panels(fit), _RESIDUAL_HEIGHT))


def iso_flop_figure(fit: Fit) -> Figure | None:
    """None for a law that does not divide compute between parameters and tokens."""
    return _figure(fit, ([panels.iso_flops], _HEIGHT)) if _is_joint(fit) else None


def _figure(fit: Fit, *rows: tuple[Sequence[Panel], float]) -> Figure:
    heights = [height for _, height in rows]
    width = max(_WIDTH * len(rows[0][0]), 5.5)
    figure = Figure((width, sum(heights)), layout=ConstrainedLayoutEngine(wspace=0.06))
    strips = figure.add_gridspec(len(rows), 1, height_ratios=heights)
    for number, (row, _) in enumerate(rows):
        places = strips[number].subgridspec(1, len(row)) if len(row) > 1 else [strips[number]]
        for index, panel in enumerate(row):
            panel(figure.add_subplot(places[index]), fit)
    return figure


def _is_joint(fit: Fit) -> bool:
    return {"N", "D_total"} <= set(fit.law.needs()) <= {*JOINT_COLUMNS, "multiplicity"}


def _has_repeats(fit: Fit) -> bool:
    return bool(np.max(panels.measured(fit).get("epochs", 1)) > 1.1)


def _curve_panels(fit: Fit) -> list[Panel]:
    if _is_joint(fit):
        return [panels.by_tokens, panels.by_epochs if _has_repeats(fit) else panels.by_compute]
    if set(fit.law.needs()) == {"N", "experts"}:
        orders = (("N", "experts"), ("experts", "N"))
        return [partial(panels.by_experts, x=x, colour=colour) for x, colour in orders]
    return [panels.curve if len(fit.law.needs()) == 1 else panels.agreement]


def _residual_panels(fit: Fit) -> list[Panel]:
    scales = [name for name in fit.law.needs() if name != "multiplicity"]
    if _is_joint(fit):
        scales = ["N", "D_total", "C"] + ["epochs"] * _has_repeats(fit)
    return [partial(panels.residuals, against=name) for name in scales[:_MOST_RESIDUALS]]
