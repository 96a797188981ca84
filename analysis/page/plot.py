"""A plot that stretches to the page's width.

Matplotlib scales and draws the shapes, and the page colours them and sets all text. So labels keep
their size on a phone, and no name meets mathtext or a font that lacks its glyphs.
"""

import io
import math
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from markupsafe import Markup
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import Locator, LogLocator, MaxNLocator

from exposure.kernels import Array

from .wording import scientific

_SVG = "{http://www.w3.org/2000/svg}"
_SIZE = (12, 4)  # inches: only the precision of the shapes depends on it
_SHAPES = Markup('<svg viewBox="{}" preserveAspectRatio="none" aria-hidden="true">{}</svg>')
_SHAPE = Markup('<path class="{}" d="{}"/>')
_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))
_STEPS = [1, 2, 2.5, 5, 10]


class Mark(NamedTuple):
    """Something that the page places on the plot, by shares of its width and height."""

    kind: str
    x: float
    y: float
    label: str


class Plot:
    def __init__(
        self,
        x_range: tuple[float, float],
        y_range: tuple[float, float],
        log: bool = False,
        log_x: bool = False,
    ):
        self._figure = Figure(_SIZE, frameon=False)
        self._axes = self._figure.add_axes((0, 0, 1, 1), yscale="log" if log else "linear")
        self._axes.set(xscale="log" if log_x else "linear", xlim=x_range, ylim=y_range)
        self._axes.set_axis_off()
        self.log, self.log_x = log, log_x
        self.marks: list[Mark] = []

    def line(self, kind: str, x: Array, y: Array) -> None:
        """NaN breaks it. A point that stands alone becomes a dot."""
        self._axes.plot(x, y, gid=f"line {kind}", clip_on=False, linestyle="-", marker="")
        known = np.pad(np.isfinite(y), 1)
        for alone in np.flatnonzero(known[1:-1] & ~known[:-2] & ~known[2:]):
            self.mark(f"dot {kind}", x[alone], y[alone])

    def area(self, kind: str, x: Array, low: Any, high: Any) -> None:
        # In runs without NaN, each as one polygon: a collection would be written by reference.
        low, high = np.broadcast_arrays(low, high)
        edges = np.flatnonzero(np.diff(np.isfinite(low + high), prepend=False, append=False))
        for run in map(slice, edges[::2], edges[1::2]):
            outline = np.r_[x[run], x[run][::-1]], np.r_[low[run], high[run][::-1]]
            self._axes.fill(*outline, gid=f"area {kind}", clip_on=False)

    def mark(self, kind: str, x: float, y: float | None = None, label: str = "") -> None:
        """Without `y`, at the top."""
        point = x, self._axes.get_ylim()[1] if y is None else y
        across, up = (self._axes.transData - self._axes.transAxes).transform(point)
        self.marks.append(Mark(kind, float(across), float(np.clip(up, 0, 1)), label))

    def ticks(self, form: str = "", whole: str = "") -> None:
        """`form` is their format, and `whole` names the axes that count something."""
        (left, right), (low, high) = self._axes.get_xlim(), self._axes.get_ylim()
        across, up = (MaxNLocator(5, steps=_STEPS, integer=axis in whole) for axis in "xy")
        decades = LogLocator(subs=(1, 3) if high < 1000 * low else (1,), numticks=6)
        for x, label in (
            _powers(left, right) if self.log_x else _labelled(across, left, right, form)
        ):
            self.mark("x-tick", x, low, label)
        for y, label in _labelled(decades if self.log else up, low, high, form):
            self.mark("y-tick", left, y, label)

    def svg(self) -> Markup:
        drawn = io.StringIO()
        FigureCanvasSVG(self._figure).print_svg(drawn)  # type: ignore[no-untyped-call]
        root = ElementTree.fromstring(drawn.getvalue())
        shapes = (
            _SHAPE.format(group.get("id"), " ".join(map(_rounded, path.get("d", "").split())))
            for group in root.iter(f"{_SVG}g")
            for path in group.findall(f"{_SVG}path")
        )
        return _SHAPES.format(root.get("viewBox"), Markup().join(shapes))


def _rounded(word: str) -> str:
    return word if word.isalpha() else f"{float(word):.1f}"


def _labelled(locator: Locator, low: float, high: float, form: str) -> list[tuple[float, str]]:
    ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
    return [
        (tick, format(tick, form) if form else _compact(tick, min(filter(None, ticks), default=0)))
        for tick in ticks
    ]


def _powers(low: float, high: float) -> list[tuple[float, str]]:
    """At most six round values for a log axis."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    steps = (1,) if high > 100 * low else (1, 2, 5)
    ticks = [tick for p in powers for step in steps if low <= (tick := step * 10.0**p) <= high]
    ticks = ticks[:: len(ticks) // 7 + 1]
    return [(tick, scientific(tick, 4)) for tick in ticks]


def _compact(value: float, least: float) -> str:
    """Thousands are spelled out on an axis that has few of them."""
    for size, suffix in _SUFFIXES:
        if size <= value < 1e15 and (size > 1000 or least >= 5000):
            return f"{value / size:.7g}{suffix}"
    return f"{value:,.6g}"
