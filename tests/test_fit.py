"""The fitter: its objective, options, certificate, intervals and remarks."""

import grids
import numpy as np
import pytest
from scipy.optimize import least_squares
from synthetic_runs import BASE, CASES, L0, joint_grid, runs

from exposure.analysis import fit, predict
from exposure.analysis.fitting.bootstrap import group_counts
from exposure.errors import ExposureError, ExposureWarning

NOISY = runs("chinchilla", joint_grid([1]), noise=0.02)


def said(result, words):
    return any(words in text for text in (*result.cautions, *result.notes))


def huber(result, rows, delta):
    r = np.abs(np.log(result.predict(rows) / rows["loss"]))
    return np.where(r < delta, r**2 / 2, delta * (r - delta / 2)).sum()


@pytest.mark.parametrize("delta", [0.002, 0.02, 1.0])
def test_the_minimum_is_scipy_s(delta):
    def residuals(v):
        terms = (
            np.exp(v[1] - v[3] * np.log(NOISY["N"])),
            np.exp(v[2] - v[4] * np.log(NOISY["D_total"])),
        )
        return np.log((v[0] + sum(terms)) / NOISY["loss"])

    tight = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-14)
    oracle = least_squares(
        residuals, [1.8, 6, 7.6, 0.35, 0.37], loss="huber", f_scale=delta, **tight
    )
    result = fit(NOISY, "chinchilla", huber_delta=delta, bootstrap=0)
    assert result.objective == pytest.approx(oracle.cost, rel=1e-7)
    assert result.objective == pytest.approx(huber(result, NOISY, delta))
    assert result.certificate["gradient_norm"] < 1e-5
    assert result.certificate["agree"] == result.certificate["starts"]


def test_a_weight_is_a_number_of_copies():
    weights = np.random.default_rng(0).integers(0, 4, 30)
    weighted = fit(NOISY, "chinchilla", weights=weights, bootstrap=0)
    copied = fit(grids.take(NOISY, np.repeat(np.arange(30), weights)), "chinchilla", bootstrap=0)
    assert weighted.objective == pytest.approx(copied.objective, rel=1e-8)
    assert weighted.params == pytest.approx(copied.params, rel=1e-3)


def test_more_rows_than_one_batch_holds():
    rng = np.random.default_rng(0)
    size, tokens = 10 ** rng.uniform(7, 10, 13_000), 10 ** rng.uniform(8, 11, 13_000)
    rows = runs("chinchilla", {"N": size, "D_unique": tokens, "D_total": tokens})
    assert fit(rows, "chinchilla", starts=2, bootstrap=0).params == pytest.approx(BASE)


@pytest.mark.parametrize("name", BASE)
def test_any_parameter_can_be_held(name):
    exact = fit(runs("chinchilla"), "chinchilla", fix={name: BASE[name]}, bootstrap=0)
    assert exact.params == pytest.approx(BASE)
    wrong = fit(runs("chinchilla"), "chinchilla", fix={name: 0.9 * BASE[name]}, bootstrap=0)
    assert (wrong.params[name], wrong.fixed) == (0.9 * BASE[name], [name])
    assert wrong.objective > 1e-5


def test_the_prior_keeps_the_floor_up_and_is_in_the_objective():
    rows = runs("no overfit", joint_grid([1]), noise=0.002, E=0.3)
    options = {"variant": {"overfit": "none"}, "vocab_size": 32_000, "bootstrap": 0}
    free, held = (fit(rows, "saturating", prior=prior, **options) for prior in (False, True))
    limit = rows["loss"].min() / 1.5
    assert free.params["E"] == pytest.approx(0.3, abs=0.02)
    assert said(free, "E has collapsed")
    assert 0.95 * limit < held.params["E"] < limit
    penalty = 30 / 4 * np.log(limit / held.params["E"]) ** 2
    assert held.objective == pytest.approx(huber(held, rows, 0.05) + penalty)
    assert said(held, "the prior holds it")
    assert not fit(rows, "saturating", variant={"wrapper": "none"}, bootstrap=0).settings["prior"]


def test_the_untrained_loss_is_given_and_never_fitted():
    rows, options = runs("no overfit"), {"variant": {"overfit": "none"}, "bootstrap": 0}
    from_table = fit(rows | {"vocab_size": [32_000] * 120}, "saturating", **options)
    assert (from_table.params["L0"], from_table.fixed) == (L0, ["L0"])
    assert said(fit(rows, "saturating", fix={"L0": 4}, **options), "above L0 = 4")


def test_a_bound_is_reported():
    result = fit(runs("m2", eps_inf=-0.005), "m2", bootstrap=0)
    assert (result.params["eps_inf"], result.certificate["bounds_hit"]) == (0, ["eps_inf"])
    assert result.certificate["gradient_norm"] < 1e-5


def test_one_epoch_says_nothing_of_the_decay():
    result = fit(runs("exponential", joint_grid([1]), 0.005), "muennighoff")
    assert list(result.certificate["unidentified"]) == ["R_D_star"]
    assert result.intervals["R_D_star"] is None
    assert said(result, "Add runs that repeat the same data")
    assert said(result, "E, A, B, alpha, beta refitted")
    with pytest.warns(ExposureWarning, match="do not identify R_D_star"):
        (far,) = predict(result, {"N": [1e9], "D_unique": [1e8], "D_total": [3e9]})
    assert far["high"] / far["low"] > 1.2


@pytest.mark.parametrize("bootstrap", [0, 100])
def test_other_designs_that_leave_parameters_open(bootstrap):
    rows = runs("exponential", noise=0.005)
    small = grids.take(rows, rows["N"] < rows["D_unique"] / 200)
    result = fit(small, "muennighoff", fix=BASE, bootstrap=bootstrap)
    assert list(result.certificate["unidentified"]) == ["R_N_star"]
    assert said(result, "E, A, B, alpha, beta fixed")
    one_size = fit(grids.take(rows, rows["N"] == 1e7), "chinchilla", bootstrap=bootstrap)
    assert list(one_size.certificate["unidentified"]) == ["E", "A", "alpha"]
    narrow = runs("m2", {"x": np.linspace(1e5, 2e5, 12)}, 0.01)
    assert "c" in fit(narrow, "m2", bootstrap=bootstrap).certificate["poorly_identified"]
    assert not fit(rows, "muennighoff", bootstrap=bootstrap).cautions


def test_groups_are_drawn_whole():
    groups = np.array([7, 7, 2, 9, 9, 9])
    counts = group_counts(groups, 500, np.random.default_rng(0))
    assert (counts[:, [0, 3, 3]] == counts[:, [1, 4, 5]]).all()
    assert (counts[:, [0, 2, 3]].sum(1) == 3).all()
    assert counts.mean(0) == pytest.approx(np.ones(6), abs=0.15)


def test_copies_of_runs_do_not_narrow_the_intervals():
    once, tenfold = (
        fit(NOISY, "chinchilla"),
        fit(grids.take(NOISY, np.tile(np.arange(30), 10)), "chinchilla"),
    )
    for first, second in zip(predict(once, NOISY), predict(tenfold, NOISY), strict=True):
        assert second["high"] - second["low"] == pytest.approx(
            first["high"] - first["low"], rel=1e-2
        )


def test_failed_draws_are_counted():
    few = grids.take(NOISY, [0, 3, 9, 11, 18, 25, 29])
    result = fit(few, "chinchilla")
    # Of the 7^7 ways to draw, this many give fewer than five different runs.
    assert result.bootstrap["failed"] / 200 == pytest.approx(1 - 463_680 / 7**7, abs=0.1)
    assert len(result.draws["E"]) == 200 - result.bootstrap["failed"]
    assert said(result, "bootstrap draws failed")
    alone = fit(NOISY | {"group": ["one run"] * 30}, "chinchilla")
    assert said(alone, "There are no intervals")
    assert alone.intervals["E"] is predict(alone, NOISY)[0]["low"] is None


def test_the_seed_decides_everything():
    first, again, other = (fit(NOISY, "chinchilla", seed=s).to_json(True) for s in (1, 1, 2))
    assert first == again != other


def test_remarks_on_the_runs():
    rows = runs("histogram", noise=0.002) | {"topology": ["epochs"] * 119 + ["repeated_subset"]}
    assert said(fit(rows, "muennighoff", bootstrap=0), "assumes whole passes")
    assert not fit(rows, "muennighoff", variant={"data": "histogram"}, bootstrap=0).cautions
    harmed = runs("penalty", noise=0.002)
    assert said(fit(harmed, "muennighoff", bootstrap=0), "cannot show harm")
    assert not fit(harmed, "penalty", bootstrap=0).cautions
    assert said(fit(NOISY, "chinchilla", preset="besiroglu2024"), "Besiroglu et al. (2024)")
    rows = runs("saturating")
    assert not fit(rows, "saturating", vocab_size=32_000, bootstrap=0).cautions
    rows["loss"] *= np.select([rows["D_unique"] < 2e8, rows["D_unique"] > 5e10], [0.9, 0.97], 1)
    assert said(fit(rows, "saturating", vocab_size=32_000, bootstrap=0), "Very small D_unique")


@pytest.mark.parametrize(("case", "breaks"), [("m2", 0), ("one break", 1), ("two breaks", 2)])
def test_the_number_of_breaks_is_chosen(case, breaks):
    result = fit(runs(case), "bnsl", bootstrap=0)
    assert (result.law.breaks, len(result.names)) == (breaks, 40)
    assert sum(candidate["chosen"] for candidate in result.choice) == 1


def test_an_early_stretch_of_another_shape_is_cropped():
    rows = runs("m2")
    rows["loss"][:8] *= np.random.default_rng(0).uniform(1.2, 2, 8)
    for law, crop in (("bnsl", None), ("m2", "auto"), ("m2", rows["x"][10])):
        result = fit(rows, law, crop=crop, bootstrap=0)
        assert result.predict(rows)[10:] == pytest.approx(rows["loss"][10:])
        assert said(result, "10 rows with x below")
    assert len(fit(rows, "bnsl", crop="none", bootstrap=0).names) == 40


def test_the_papers_objectives_are_kept_apart():
    rows = runs("m4", noise=0.01)
    x, loss = rows["x"], rows["loss"]
    common, own = (fit(rows, "m4", fix={"eps_0": 1}, objective=o) for o in ("huber", "paper"))
    p = own.params
    relation = np.log((loss - p["eps_inf"]) / (1 - loss) ** p["g"] / (p["beta"] * x ** p["c"]))
    assert own.objective == pytest.approx(np.mean(relation**2))
    assert own.objective == pytest.approx(own.scores["paper_objective"])
    assert own.objective < common.scores["paper_objective"]
    assert common.scores["log_rmse"] < own.scores["log_rmse"]
    bent = fit(rows, "bnsl", variant={"breaks": 1}, objective="paper", bootstrap=0)
    assert bent.objective == pytest.approx(
        np.mean(np.log((1 + bent.predict(rows)) / (1 + loss)) ** 2)
    )


@pytest.mark.parametrize("size", ["total", "active", "geometric"])
def test_sparse_sizes(size):
    rows = runs("chinchilla")
    spread = np.resize([1.0, 2.0, 3.0], 120)
    total, active = {
        "total": (1, spread**-2),
        "active": (spread**2, 1),
        "geometric": (spread, 1 / spread),
    }[size]
    sparse = rows | {"N": rows["N"] * total, "active_params": rows["N"] * active}
    result = fit(sparse, "chinchilla", size=size, bootstrap=0)
    assert result.params == pytest.approx(BASE)
    assert [row["loss"] for row in predict(result, sparse)] == pytest.approx(rows["loss"])
    assert said(result, "rule of thumb") == (size == "geometric")


def test_the_routed_law_takes_active_parameters():
    rows = runs("routed")
    sparse = rows | {"active_params": rows["N"], "N": rows["N"] * rows["experts"]}
    assert fit(sparse, "routed", bootstrap=0).params == pytest.approx(CASES["routed"][3])


@pytest.mark.parametrize(
    ("law", "options", "message"),
    [
        ("kaplan", {}, "no law 'kaplan'"),
        ("chinchilla", {"variant": {"wrapper": "exp"}}, "no variant 'wrapper'"),
        ("saturating", {"variant": {"wrapper": "log"}}, "Choose from: ratio, exp, none"),
        ("saturating", {}, "Pass --vocab-size"),
        ("saturating", {"vocab_size": 1}, "vocab_size is 1"),
        ("chinchilla", {"fix": {"gamma": 1}}, "It has: E, A, B, alpha, beta"),
        ("chinchilla", {"fix": {"A": -1}}, "of 0 or more"),
        ("chinchilla", {"fix": {"E": "nan"}}, "finite number"),
        ("chinchilla", {"preset": "muennighoff2023"}, "R_D_star, R_N_star, which chinchilla lacks"),
        ("chinchilla", {"preset": "best"}, "no preset"),
        ("chinchilla", {"huber_delta": 0}, "huber_delta is 0"),
        ("chinchilla", {"objective": "paper"}, "no objective of its own"),
        ("chinchilla", {"objective": "l1"}, "no objective 'l1'"),
        ("chinchilla", {"starts": 0}, "starts is 0"),
        ("chinchilla", {"bootstrap": 1e9}, "from 0 to 100,000"),
        ("chinchilla", {"seed": -1}, "seed is -1"),
        ("chinchilla", {"crop": 5}, "no x to crop"),
        ("chinchilla", {"size": "dense"}, "no size"),
        ("chinchilla", {"transform": "root:0"}, "no transform"),
        ("chinchilla", {"transform": "error"}, "between 0 and 1"),
        ("chinchilla", {"weights": [1, 2]}, "30 rows"),
        ("chinchilla", {"weights": [1] * 4 + [0] * 26}, r"5 free parameters .* only 4 run"),
        ("muennighoff", {"fix": {"A": 0}}, "no finite objective"),
        ("m2", {"columns": {"x": "N"}, "crop": 1e12}, "Lower --crop"),
        ("m2", {"columns": {"x": "N"}, "where": "N < 1e8"}, "only 2 run"),
    ],
)
def test_bad_options_are_refused(law, options, message):
    with pytest.raises(ExposureError, match=message):
        fit(NOISY, law, **options)
