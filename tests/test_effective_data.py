"""Effective data against the published figures."""

import math

import pytest
import torch

from exposure import Recorder
from exposure.analysis import audit
from exposure.analysis.laws.effective import elasticity, marginal_value, worth


@pytest.mark.parametrize(
    ("epochs", "ratio", "marginal"), [(4, 3.73, 0.823), (16.39, 10.73, 0.368), (41, 15.24, 0.074)]
)
def test_worked_figures(epochs, ratio, marginal):
    assert round(worth(epochs, 15.3878), 2) == ratio
    assert round(marginal_value(epochs, 15.3878), 3) == marginal


def test_each_model():
    q = 3 / (1 + 3)
    assert worth(4, 3, "geometric") == pytest.approx(1 + q + q**2 + q**3)
    assert (worth(4.0, 3, "fresh"), worth(4.0, 3, "cap"), worth(4.0, math.inf, "cap")) == (4, 1, 1)
    for model in ("exponential", "geometric"):
        assert worth(7.5, math.inf, model) == 7.5
        assert worth(7.5, 1e15, model) == pytest.approx(7.5, rel=1e-12)


def test_the_elasticity_is_the_slope_in_logs():
    slope = math.log(worth(10.0001, 15) / worth(9.9999, 15)) / math.log(10.0001 / 9.9999)
    assert elasticity(10, 15) == pytest.approx(slope)


def record_units(run, units):
    with Recorder(run) as rec:
        rec.observe(torch.ones(len(units), 10, dtype=int), spans=[[(u, 0, 10)] for u in units])
        rec.step()


def test_no_constant_is_used_unasked_and_a_preset_is_labelled(run):
    record_units(run, list(range(10)) * 4)
    assert audit(run).effective_data is None
    effective = audit(run, preset="muennighoff2023").effective_data
    assert round(effective["D_eff"]) == round(effective["D_eff_histogram"]) == 373
    assert effective["whole_passes"]
    assert "Muennighoff" in effective["label"]


def test_a_repeated_subset_is_worth_less_position_by_position(run):
    record_units(run, list(range(9)) + [9] * 31)
    effective = audit(run, r_star=5).effective_data
    assert effective["D_eff"] == pytest.approx(100 + 500 * (1 - math.exp(-3 / 5)))
    assert effective["D_eff_histogram"] == pytest.approx(100 + 50 * (1 - math.exp(-30 / 5)))
    assert not effective["whole_passes"]
