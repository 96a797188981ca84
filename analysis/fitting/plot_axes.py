"""The scales, colours and marks that every plot of a fit shares."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from exposure.kernels import Array

INK, FAINT, BLUE = "#222222", "#b4b4b4", "#31688e"
TEXT: dict[str, Any] = {"fontsize": 9, "parse_math": False}  # a user's name may hold a $
TITLE: dict[str, Any] = TEXT | {"fontsize": 10}
# Viridis without its palest end, which a white page hides.
_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256)))
_MOST_VECTOR_DOTS = 5000


def short(value: float) -> str:
    """1.3B, 350M and 2e19."""
    value = float(f"{value:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e15:
            return f"{value / size:g}{suffix}"
    return f"{value:g}".replace("e+", "e").replace("-", "\N{MINUS SIGN}", value < 0)


def frame(
    axes: Axes, title: str, x_label: str, y_label: str, x: Array, y: Array | None = None
) -> None:
    """Labels the axes, and gives each a log scale that fits its values, if those are positive."""
    axes.set_title(title, loc="left", **TITLE)
    axes.set_xlabel(x_label, **TEXT)
    axes.set_ylabel(y_label, **TEXT)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.grid(color="#ececec", linewidth=0.6)
    axes.set_axisbelow(True)
    for values, axis, set_scale, set_limits in (
        (x, axes.xaxis, axes.set_xscale, axes.set_xlim),
        (y, axes.yaxis, axes.set_yscale, axes.set_ylim),
    ):
        if values is not None and np.min(values) > 0:
            low, high = widened(values, 0.05)
            set_scale("log")
            set_limits(low, high)
            _log_ticks(axis, low, high)


def widened(values: Array, share: float) -> tuple[float, float]:
    """Their range, and that share of it again at each end, on a log scale."""
    low, high = float(np.min(values)), float(np.max(values))
    margin = (high / low) ** share if high > 1.001 * low else 1.1
    return low / margin, high * margin


def sweep(values: Array, share: float = 0.0) -> Array:
    return np.geomspace(*widened(values, share), 200)


def colour_bar(axes: Axes, label: str, values: Array) -> ScalarMappable:
    low, high = widened(values, 0)
    colours = ScalarMappable(LogNorm(low, high), _COLOURS)
    bar = axes.figure.colorbar(colours, ax=axes, aspect=30, pad=0.02)
    bar.set_label(label, labelpad=2, **TEXT)
    bar.ax.tick_params(labelsize=8)
    bar.ax.spines[:].set_visible(False)
    _log_ticks(bar.ax.yaxis, low, high)
    return colours


def dots(axes: Axes, x: Array, y: Array, colour: Any = BLUE, **style: Any) -> None:
    style = {"s": 22 if len(x) < 100 else 14, "linewidths": 0.3, "zorder": 3} | style
    is_crowded = len(x) > _MOST_VECTOR_DOTS
    axes.scatter(x, y, color=colour, edgecolors="white", rasterized=is_crowded, **style)


def legend(axes: Axes, place: Any = "best") -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc=place, fontsize=8, edgecolor="#dddddd", framealpha=0.9, handlelength=1.4)


def _log_ticks(axis: Axis, low: float, high: float) -> None:
    if high / low < 6:
        axis.set_major_locator(MaxNLocator(9, steps=[1, 2, 5, 10]))
        axis.set_ticks([], minor=True)
    else:
        steps = (1, 2, 5) if high / low < 50 else (1, 3) if high / low < 300 else (1,)
        axis.set_major_locator(LogLocator(subs=steps, numticks=8))
    axis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
    axis.set_minor_formatter(NullFormatter())
