"""Every law against its formula written out, finite differences, and the worked figures."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from synthetic_runs import BASE, CASES, DECAYS, L0, joint_grid, runs

from exposure.analysis import fit
from exposure.analysis.fitting.problem import Objective, Problem, floor_prior
from exposure.analysis.laws import tracing
from exposure.analysis.laws.catalogue import LAWS, choose_law
from exposure.analysis.laws.law import Law, Parameter
from exposure.analysis.laws.metrics import choose_transform
from exposure.analysis.laws.sizes import model_size
from exposure.errors import ExposureError

STEP = 1e-6


def law_of(case):
    return choose_law(*CASES[case][:2])


def problem_of(case, objective=None, **fixed):
    law = law_of(case)
    return Problem(
        law, runs(case, noise=0.03), objective, fixed | ({"L0": L0} if law.wrapped() else {})
    )


def differences(function, points):
    moves = STEP * np.eye(points.shape[1])
    return np.stack([(function(points + m) - function(points - m)) / (2 * STEP) for m in moves], 1)


def test_every_law_and_variant_has_a_case():
    for name, law in LAWS.items():
        cases = [law_of(case) for case in CASES if CASES[case][0] == name]
        assert cases
        for key, allowed in law.variants.items():
            assert key == "breaks" or {getattr(case, key) for case in cases} == set(allowed)


@pytest.mark.parametrize("case", CASES)
def test_the_formula(case):
    rows = runs(case)
    loss = law_of(case).predict(CASES[case][3] | {"L0": L0}, rows)
    assert loss == pytest.approx(rows["loss"], rel=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_the_jacobian_matches_finite_differences(case):
    kinds = ["huber", "squares"] + ["paper"] * (CASES[case][0] in ("m2", "m4", "bnsl", "routed"))
    for kind in kinds:
        problem = problem_of(case, Objective(kind))
        points = np.random.default_rng(1).uniform(0.1, 0.8, (5, len(problem.free)))
        expected = differences(lambda at, problem=problem: problem.jacobian(at)[0], points)
        assert problem.jacobian(points)[1] == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("fixed", [{}, {"a": 50.0}, {"alpha": 0.3, "delta": 0.7}])
@pytest.mark.parametrize("kind", ["huber", "squares"])
def test_the_gradient_with_weights_a_prior_and_fixed_values(kind, fixed):
    problem = problem_of("saturating", Objective(kind, 0.3, [floor_prior]), **fixed)
    rng = np.random.default_rng(2)
    points = rng.uniform(0.1, 0.9, (6, len(problem.free)))
    weights = rng.integers(0, 3, (6, problem.rows)).astype(float)
    expected = differences(lambda at: problem.model(at, weights).objective, points)
    assert problem.model(points, weights).gradient == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("ufunc", tracing._SLOPES, ids=lambda ufunc: ufunc.__name__)
def test_each_traced_operation(ufunc):
    scales = np.array([[0.5, 1.0, 2.0], [1.5, 0.3, 0.9]])

    def formula(a, b):
        return ufunc(*(a * scales[0], b * scales[1])[: ufunc.nin])

    point, found = np.array([[0.7, 1.1]]), np.empty((1, 2, 3))
    leaves = [tracing.Traced(point[:, [j]]) for j in range(2)]
    tracing.differentiate(formula(*leaves), leaves, found)
    expected = differences(lambda at: formula(at[:, :1], at[:, 1:]), point)
    assert found == pytest.approx(expected, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(
    "operation", [np.sin, math.exp, lambda a: np.where(a > 0, a, 1), lambda a: a or 1]
)
def test_an_operation_that_cannot_be_traced_is_named(operation):
    @dataclass(frozen=True)
    class Odd(Law):
        name, columns = "odd", ("x",)

        def parameters(self, runs):
            return [Parameter("a", (1, 2))]

        def loss(self, p, runs):
            return operation(p["a"]) * runs["x"]

    with pytest.raises(ExposureError, match="Write it with numpy's add"):
        fit(runs("m1"), Odd())


@pytest.mark.parametrize("start", [(2, 2), (0, 1), (1, math.inf)])
def test_a_range_of_starts_is_checked(start):
    with pytest.raises(ExposureError, match="finite range"):
        Parameter("a", start, log=True)


@pytest.mark.parametrize("case", CASES)
def test_the_parameters_are_recovered(case):
    law, variant, _, truth, _ = CASES[case]
    result = fit(runs(case), law, variant=variant, vocab_size=32_000, bootstrap=0)
    assert {name: result.params[name] for name in truth} == pytest.approx(truth, rel=1e-4)
    assert not result.certificate["unidentified"]


@pytest.mark.parametrize("g", [1e-3, 0.3, 1.0, 8.0])
def test_m4_is_solved_inside_its_bracket(g):
    rows = runs("m4", {"x": np.geomspace(1e-3, 1e25, 60)}, g=g)
    loss = law_of("m4").predict(CASES["m4"][3] | {"g": g}, rows)
    assert loss == pytest.approx(rows["loss"], rel=1e-7)


def test_m4_with_no_g_is_m2():
    rows = runs("m2")
    loss = law_of("m4").predict(CASES["m2"][3] | {"g": 0.0, "eps_0": 1.0}, rows)
    assert loss == pytest.approx(rows["loss"], rel=1e-9)


def test_breaks_are_ordered_at_every_point():
    problem = Problem(choose_law("bnsl", {"breaks": "3"}), runs("one break"))
    points = np.random.default_rng(0).normal(0.5, 1, (500, len(problem.free)))
    p = problem.params(points)
    assert np.all(
        np.diff([np.full(500, 1e3), p["d1"], p["d2"], p["d3"], np.full(500, 1e9)], axis=0) > 0
    )


def test_a_sharp_break_does_not_overflow():
    p = CASES["one break"][3] | {"f1": 1e-3}
    expected = 0.1 + 2 * 1e12**-0.05 * (1e12 / 1e5) ** -0.4
    assert law_of("one break").predict(p, {"x": np.array([1e12])}) == pytest.approx([expected])


def test_the_extended_exponent_is_clamped():
    for beta_0 in (-3.0, 9.0):
        rows = runs("extended", beta_0=beta_0, b=0.5)
        p = CASES["extended"][3] | {"beta_0": beta_0, "b": 0.5, "L0": L0}
        assert law_of("extended").predict(p, rows) == pytest.approx(rows["loss"])


def test_the_histogram_model_is_the_exponential_one_under_whole_passes():
    rows = runs("exponential")
    passes = np.round(rows["D_total"] / rows["D_unique"])
    rows["multiplicity"] = [{m: u} for m, u in zip(passes, rows["D_unique"], strict=True)]
    assert law_of("histogram").predict(BASE | DECAYS, rows) == pytest.approx(rows["loss"])


def test_endless_decays_give_chinchilla():
    endless = {"R_D_star": "inf", "R_N_star": math.inf}
    result = fit(runs("chinchilla"), "muennighoff", fix=BASE | endless)
    assert result.objective < 1e-25
    assert result.predict(joint_grid([900])) == pytest.approx(
        runs("chinchilla", joint_grid([900]))["loss"]
    )


def test_the_rule_of_thumb_for_sparse_models():
    assert round(model_size(46.7e9, 12.9e9, "geometric") / 1e9) == 25


def test_a_jump_in_exact_match_is_smooth_per_token():
    root, per_token = choose_transform("root:5"), np.array([0.3, 0.5, 0.7, 0.9])
    exact = root.to_metric(1 - per_token)
    assert [round(p, digits) for p, digits in zip(exact, (3, 2, 2, 2), strict=True)] == [
        0.002,
        0.03,
        0.17,
        0.59,
    ]
    assert root.to_loss(exact) == pytest.approx(1 - per_token)
