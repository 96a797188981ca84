"""Figures of a fit, checked by what they draw."""

import itertools
from dataclasses import dataclass

import matplotlib
import numpy as np
import pytest

from exposure import ExposureError, analysis
from exposure.analysis.fitting import plots
from exposure.analysis.laws.law import Law, Parameter

TRUTH = {"E": 1.7, "A": 400.0, "alpha": 0.34, "B": 410.0, "beta": 0.28}


def joint(sizes=(1e7, 1e8, 1e9), epochs=(1,)):
    rows = []
    for size, unique, passes in itertools.product(sizes, (1e9, 1e10, 1e11), epochs):
        loss = 1.7 + 400 / size**0.34 + 410 / (unique * passes) ** 0.28
        counts = {"D_unique": unique, "D_total": unique * passes, "multiplicity": {passes: unique}}
        rows.append({"N": size, "loss": loss, **counts})
    return rows


def fitted(rows, law, **options):
    return analysis.fit(rows, law, **{"bootstrap": 0, "starts": 4} | options)


@dataclass(frozen=True)
class Plane(Law):
    name = r"$\unparsable{$"
    columns = (r"$\shift{$", "width")

    def parameters(self, runs):
        return [Parameter("slope", (0.1, 1.0))]

    def loss(self, p, runs):
        return 9 + p["slope"] * runs[r"$\shift{$"] + runs["width"]


def test_iso_flop_optima_are_those_of_the_closed_form():
    axes = plots.iso_flop_figure(fitted(joint(), "chinchilla")).axes[0]
    (optima,) = (line for line in axes.lines if line.get_label() == "Optimum")
    a, alpha, b, beta = (TRUTH[name] for name in ("A", "alpha", "B", "beta"))
    products = 10.0 ** np.arange(16, 21)  # each N * D_total in the table
    sizes = (alpha * a / (beta * b) * products**beta) ** (1 / (alpha + beta))
    losses = TRUTH["E"] + a / sizes**alpha + b / (products / sizes) ** beta
    shown = sizes < 2e9
    assert optima.get_xdata() == pytest.approx(sizes[shown], rel=0.02)
    assert optima.get_ydata() == pytest.approx(losses[shown], rel=1e-4)


def test_residuals_are_signed_and_against_each_scale():
    rows = joint(epochs=(1, 4))
    rows[3]["loss"] *= 1.2
    figure = plots.residuals_figure(
        fitted(rows, "chinchilla", fix={"alpha": 0.34}, huber_delta=1e-5)
    )
    points = [axes.collections[0].get_offsets()[3].tolist() for axes in figure.axes]
    expected = [[scale, -np.log(1.2)] for scale in (1e7, 4e10, 6 * 1e7 * 4e10, 4)]
    np.testing.assert_allclose(points, expected, rtol=0.01)


def test_the_histogram_model_is_drawn_under_whole_passes():
    rows, held = joint(epochs=(1, 2, 8)), {"preset": "muennighoff2023-base"}
    drawn = []
    for data in ("exponential", "histogram"):
        fit = fitted(rows, "muennighoff", variant={"data": data}, fix={"R_D_star": 5}, **held)
        drawn.append(plots.curves_figure(fit).axes[2].lines[0].get_xydata())
    assert drawn[1][[0, -1], 0] == pytest.approx([1, 8])
    np.testing.assert_allclose(*drawn, rtol=0.005)


@pytest.mark.parametrize(
    ("rows", "law", "options", "titles"),
    [
        (joint([1e8], [4]), "chinchilla", {"fix": {"A": 400, "alpha": 0.34}}, 3),
        ({"x": [1, 2, 4, 8, 16], "loss": [3, 2.5, 2.2, 2, 1.9]}, "m2", {"bootstrap": 10}, 1),
        (
            [
                {"N": n, "experts": e, "loss": 9 * n**-0.08 * e**-0.02}
                for n, e in itertools.product((1e7, 1e8, 1e9), (1, 8, 64))
            ],
            "routed",
            {},
            2,
        ),
        ({r"$\shift{$": [-1, 0, 2], "width": [1, 2, 3], "loss": [9.5, 11, 13]}, Plane(), {}, 1),
    ],
)
@pytest.mark.filterwarnings("error")
def test_each_kind_of_law_gets_its_own_panels(tmp_path, rows, law, options, titles):
    fit = fitted(rows, law, **options)
    assert sum(bool(axes.get_title("left")) for axes in plots.fit_figure(fit).axes) == titles
    assert (plots.iso_flop_figure(fit) is None) == (law != "chinchilla")
    plots.plot_fit(fit, tmp_path / "fit.svg")
    assert "<svg" in (tmp_path / "fit.svg").read_text(encoding="utf-8")


def test_formats(tmp_path):
    fit = fitted({"x": [1, 2, 4], "loss": [3, 2.5, 2.2]}, "m1")
    before = matplotlib.rcParams.copy()
    for name, start in (("fit.PNG", b"\x89PNG"), ("new/fit.pdf", b"%PDF")):
        plots.plot_fit(fit, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    assert dict.items(matplotlib.rcParams) == dict.items(before)
    with pytest.raises(ExposureError, match="names no format"):
        plots.plot_fit(fit, tmp_path / "fit.json")
    with pytest.raises(ExposureError, match="Cannot write"):
        plots.plot_fit(fit, tmp_path / "fit.PNG" / "fit.png")
