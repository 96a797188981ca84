"""The path from a table to a contract: splits, the rule, the draws and the hidden test."""

import itertools
import json
import math
from functools import cache

import grids
import numpy as np
import pytest
import studies
from studies import VOCABULARY, study
from synthetic_runs import runs

from exposure.analysis import fit, select
from exposure.analysis.fitting.sample import Sample
from exposure.analysis.selection.evidence import cluster_size, evidence, series_size
from exposure.analysis.selection.rule import Rule, Trial
from exposure.analysis.selection.scores import scores
from exposure.analysis.selection.splits import largest
from exposure.errors import ExposureError

QUICK = {"laws": ["chinchilla:exponents=tied", "chinchilla"], "bootstrap": 40}
TARGET = {"N": np.array([1e8, 1e10]), "D_unique": 3e11, "D_total": 3e11}


@cache
def usual():
    return select(study(studies.skewed), vocab_size=VOCABULARY, bootstrap=40)


def by_name(contract):
    return {candidate["name"]: candidate for candidate in contract.candidates}


def with_checkpoints(rows, shares, noise=0.0):
    """Each run, stopped at each share of its tokens."""
    count, rng = len(rows["N"]), np.random.default_rng(1)
    size, tokens = np.tile(rows["N"], len(shares)), np.outer(shares, rows["D_total"]).ravel()
    offsets = np.tile(
        rows["loss"] / studies.skewed(rows["N"], None, rows["D_total"]), len(shares)
    ) * np.exp(noise * rng.standard_normal(len(size)))
    loss = studies.skewed(size, None, tokens) * offsets
    group = np.tile(np.arange(count), len(shares))
    return {"N": size, "D_unique": tokens, "D_total": tokens, "loss": loss, "group": group}


@pytest.mark.parametrize("by", ["compute", "unique"])
def test_whole_groups_are_split_in_order_of_scale(by):
    rows = with_checkpoints(study(studies.skewed, 40), [0.01, 0.3, 1])
    contract = select(rows, split_by=by, **QUICK)
    scale = rows["D_unique"] * (rows["N"] if by == "compute" else 1)
    splits = contract.rows["split"]
    assert all(len(set(splits[rows["group"] == group])) == 1 for group in range(40))
    in_order = splits[-40:][np.argsort(scale[-40:])]
    assert in_order.tolist() == ["fit"] * 25 + ["selection"] * 11 + ["hidden"] * 4
    assert contract.rows["checkpoint"].tolist() == [True] * 80 + [False] * 40
    assert any("80 row(s) stop short" in caution for caution in contract.cautions)
    assert {len(member.names) for member in contract.fits} == {108}


def test_a_budget_is_never_divided():
    scale = np.array([1, 2, 3, 9.9999, 10, 10.0001])
    assert largest(scale, np.arange(6), 0.1).tolist() == [False] * 3 + [True] * 3


def test_hidden_losses_change_nothing_but_the_test():
    rows, before = study(studies.skewed), usual()
    rows["loss"][before.rows["split"] == "hidden"] *= (
        0.3  # also the lowest loss, which E's prior uses
    )
    after = select(rows, vocab_size=VOCABULARY, bootstrap=40)
    first, second = (json.loads(each.to_json(whole=True)) for each in (before, after))
    assert {key for key in first if first[key] != second[key]} == {"test", "rows", "cautions"}
    assert np.array_equal(before.interval(TARGET), after.interval(TARGET))
    assert (before.test["verdict"], after.test["verdict"]) == ("proceed", "abort")
    assert after.test["log_bias"] - before.test["log_bias"] == pytest.approx(-math.log(0.3))
    assert "Do not trust" in after.cautions[0]


def test_hiding_runs_is_the_same_as_never_having_them():
    rest = grids.take(study(studies.skewed), usual().rows["split"] != "hidden")
    blind = select(rest, vocab_size=VOCABULARY, bootstrap=40, hidden=0)
    assert np.array_equal(blind.predict_draws(TARGET), usual().predict_draws(TARGET))
    assert usual().is_tested
    assert not blind.is_tested
    assert "untested" in blind.cautions[0]
    assert blind.support["C"][1] < usual().support["C"][1]


def test_the_hidden_scores_are_those_of_a_plain_fit():
    rows, contract = study(studies.skewed), usual()
    is_hidden = contract.rows["split"] == "hidden"
    plain = fit(grids.take(rows, ~is_hidden), "chinchilla", huber_delta=0.02, bootstrap=0)
    assert contract.chosen == "chinchilla"
    expected = grids.log_rmse(plain, grids.take(rows, is_hidden))
    assert contract.test["log_rmse"] == pytest.approx(expected, rel=1e-4)
    sizes = rows["N"][~is_hidden]
    far = contract.distance(TARGET)["N"]
    assert far["log"] == pytest.approx(np.log(TARGET["N"] / sizes.max()))
    assert far["relative"] == pytest.approx(far["log"] / np.log(sizes.max() / sizes.min()))


def test_the_selection_score_is_a_forecast():
    rows, splits = study(studies.skewed), usual().rows["split"]
    early = fit(grids.take(rows, splits == "fit"), "chinchilla", huber_delta=0.02, bootstrap=0)
    expected = grids.log_rmse(early, grids.take(rows, splits == "selection"))
    assert by_name(usual())["chinchilla"]["scores"]["log_rmse"] == pytest.approx(expected, rel=1e-4)


def test_each_draw_has_its_own_winner():
    contract = usual()
    wins = {c["name"]: c["frequency"] for c in contract.candidates if c["frequency"]}
    assert len(wins) > 1
    assert sum(wins.values()) == pytest.approx(1)
    assert np.mean(contract.drawn_shares[:, 0] == 1) == pytest.approx(wins["chinchilla"])
    drawn, taken = contract.predict_draws(TARGET), [0] * len(contract.fits)
    for forecast, shares in zip(drawn, contract.drawn_shares, strict=True):
        expected = 1.0
        for place in np.flatnonzero(shares):
            expected *= contract.fits[place].predict_draws(TARGET)[taken[place]] ** shares[place]
            taken[place] += 1
        assert forecast == pytest.approx(expected)


def test_duplicated_checkpoints_do_not_narrow_the_intervals():
    rows = study(studies.skewed, 40)
    once = select(with_checkpoints(rows, [0.5, 1]), **QUICK)
    copied = select(with_checkpoints(rows, [0.5, 1] * 5), **QUICK)
    jittered = select(with_checkpoints(rows, [0.5, 1] * 5, noise=1e-4), **QUICK)
    for mean in (False, True):
        widths = [
            np.ptp(np.log(c.interval(TARGET, mean)), axis=0) for c in (once, copied, jittered)
        ]
        assert widths[1] == pytest.approx(widths[0], rel=0.01)
        assert widths[2] == pytest.approx(widths[0], rel=0.1)
    assert copied.evidence["equivalent_runs"] == pytest.approx(once.evidence["equivalent_runs"])
    assert copied.evidence["rows"] == 360
    assert 36 <= copied.evidence["equivalent_runs"] < 40


@pytest.mark.parametrize("noise", [0, 0.003, 0.01])
def test_a_law_that_shows_harm_wins_where_the_loss_rises(noise):
    contract = select(study(studies.penalty, 80, noise), vocab_size=VOCABULARY, bootstrap=0)
    assert {member.law.name for _, member in contract.members} <= {"penalty", "crowding"}
    longer = {"N": 3e8, "D_unique": 1e9, "D_total": 1e9 * np.geomspace(1, 32, 41)}
    best = studies.penalty(*longer.values()).argmin()
    assert 0 < best < 40
    assert abs(contract.predict(longer).argmin() - best) <= 2


def test_harm_in_the_small_runs_refutes_a_law_that_forecasts_the_large_ones():
    cells = itertools.product([3e7, 1e8, 3e8, 1e9], [2e8, 1e9, 5e9], [1, 4, 16, 64])
    size, unique, epochs = np.array(list(cells)).T
    rows = {"N": size, "D_unique": unique, "D_total": unique * epochs}
    is_harmed = (epochs == 64) & (size * unique < 1e17)
    noise = 0.005 * np.random.default_rng(0).standard_normal(len(size))
    rows["loss"] = studies.muennighoff(*rows.values()) * np.exp(noise + 0.15 * is_harmed)
    found = by_name(select(rows, laws=["muennighoff", "penalty"], bootstrap=0))
    assert found["muennighoff"]["scores"]["log_rmse"] < found["penalty"]["scores"]["log_rmse"]
    assert (found["muennighoff"]["status"], found["penalty"]["status"]) == ("refuted", "chosen")


def test_a_lucky_forecast_does_not_save_a_law_that_misses_the_fitted_runs():
    rows = study(studies.penalty, 24, seed=[5, 1, 77])
    found = by_name(select(rows, laws=["muennighoff", "penalty"], bootstrap=0))
    assert found["muennighoff"]["scores"]["log_rmse"] < found["penalty"]["scores"]["log_rmse"]
    assert (found["muennighoff"]["status"], found["penalty"]["status"]) == ("refuted", "chosen")


@pytest.mark.parametrize("name", ["chinchilla", "muennighoff", "saturating"])
def test_without_noise_the_true_law_wins(name):
    rows = study(getattr(studies, name), noise=0)
    contract = select(rows, vocab_size=VOCABULARY, bootstrap=0)
    assert contract.chosen == name
    assert contract.test["log_rmse"] < 2e-4


def statuses(errors, averages=(), patterned=(), refuted=(), medians=0.0, regrets=0.0, **terms):
    places = np.arange(len(errors))
    columns = (errors, medians, regrets, np.isin(places, refuted), np.isin(places, patterned))
    trial = [np.broadcast_to(column, len(errors))[:, None] for column in columns]
    return Rule(**terms).statuses(Trial(*trial, np.isin(places, averages)))[:, 0].tolist()


def test_the_rule():
    assert statuses([0.0126, 0.0124, 0.01]) == ["worse", "chosen", "within tolerance"]
    assert statuses([0.0126, 0.0124, 0.01], tolerance=0) == ["worse", "worse", "chosen"]
    assert statuses([0.01, 0.05], regrets=[0.2, 0]) == ["regret too high", "chosen"]
    assert statuses([np.nan, 0.3], medians=0.2) == ["failed", "error too high"]
    assert statuses([0.01, 0.05], refuted=[0]) == ["refuted", "chosen"]
    assert statuses([0.01, 0.05], refuted=[0, 1]) == ["chosen", "worse"]
    yields = "yields to an average"
    assert statuses([0.01, 0.02, 0.008], averages=[1]) == ["chosen", "worse", yields]
    assert statuses([0.01, 0.02, 0.008], averages=[1], patterned=[0]) == [yields, "chosen", yields]
    assert statuses([0.01, 0.02, 0.006], averages=[1], patterned=[0]) == [yields, "worse", "chosen"]
    assert statuses([0.01, 0.02], patterned=[0]) == ["chosen", "worse"]


def test_no_selection_is_a_result():
    rows = study(studies.skewed)
    rows["loss"] *= np.where(usual().rows["split"] == "fit", 1, 0.6)
    contract = select(rows, **QUICK)
    assert (contract.chosen, contract.test) == (None, None)
    assert {candidate["status"] for candidate in contract.candidates} == {"error too high"}
    assert contract.bootstrap == {"draws": 40, "failed": 0, "no_selection": 40}
    with pytest.raises(ExposureError, match="No law was selected"):
        contract.predict(TARGET)


def test_without_a_vocabulary_the_wrapped_laws_are_left_out():
    contract = select(study(studies.coupled, 20), bootstrap=40)
    reasons = {name: each["reason"] for name, each in by_name(contract).items()}
    assert "--vocab-size" in reasons["saturating"]
    assert reasons["penalty"] == "no fitted run repeats its data"
    assert reasons["average of crowding and crowding (exponents=tied)"] is None
    assert contract.test["log_rmse"] < 0.02


def test_draws_with_too_few_runs_fail_and_are_counted():
    contract = select(study(studies.skewed, 12), laws="chinchilla", bootstrap=60)
    assert 10 < contract.bootstrap["failed"] < 50
    assert len(contract.predict_draws(TARGET)) == 60 - contract.bootstrap["failed"]
    assert any("draws failed" in caution for caution in contract.cautions)


def test_exclusions_are_listed_and_restored():
    rows = study(studies.skewed) | {"run": [f"r{row}" for row in range(60)]}
    spoiled = np.flatnonzero(usual().rows["split"] == "selection")[:6]
    rows["loss"][spoiled] *= 1.1
    rows["spiked"] = np.isin(np.arange(60), spoiled)
    options = {"laws": "chinchilla", "bootstrap": 0}
    contract = select(rows, exclude={"spiked": "a loss spike"}, **options)
    names = [f"r{row}" for row in spoiled]
    assert contract.exclusions == [{"where": "spiked", "reason": "a loss spike", "runs": names}]
    assert not set(names) & set(contract.fits[0].names)
    whole = select(rows, **options)
    assert contract.sensitivity["log_rmse"] == whole.test["log_rmse"] > contract.test["log_rmse"]
    assert contract.sensitivity["largest_shift"] > 0.003


def test_a_curve_gets_its_break_and_its_crop():
    laws = ["m2", "bnsl:breaks=1"]
    broken = select(runs("one break", noise=0.002), laws=laws, bootstrap=20)
    assert broken.chosen == "bnsl (breaks=1)"
    assert broken.test["regret"] is None
    rows = runs("m2", noise=0.001)
    rows["loss"][:8] = rows["loss"][8]
    cropped = select(rows, laws="m2", bootstrap=20)
    kept = cropped.rows["split"] != "cropped"
    assert cropped.chosen.startswith("m2 from x = ")
    assert not kept[:8].any()
    assert cropped.support["x"][0] == rows["x"][kept].min()
    assert select(rows, laws="m2", bootstrap=0, crop=False).chosen == "m2"
    assert select(runs("m1"), bootstrap=0, crop=False).chosen == "m1"


def test_scores_against_a_plain_count():
    rng = np.random.default_rng(0)
    rows = study(studies.skewed, 15, noise=0.05)
    sample = Sample(rows, np.arange(15), np.arange(15), np.ones(15), ["N", "D_unique", "D_total"])
    loss, cost = rows["loss"], rows["N"] * rows["D_total"]
    predicted = loss * np.exp(rng.normal(0.02, 0.1, 15))
    affordable = [[run for run in range(15) if cost[run] <= 1.01 * budget] for budget in cost]
    ours, best = (
        [min(among, key=values.__getitem__) for among in affordable] for values in (predicted, loss)
    )
    errors, found = np.log(predicted / loss), scores(sample, predicted)
    relative = abs(predicted / loss - 1)
    assert found.pop("relative_error") == pytest.approx(
        {"median": np.median(relative), "90%": sorted(relative)[13], "largest": max(relative)}
    )
    assert found["regret"] > 0
    assert found == pytest.approx(
        {
            "log_rmse": np.mean(errors**2) ** 0.5,
            "log_bias": np.mean(errors),
            "rmsle": np.mean(np.log((1 + predicted) / (1 + loss)) ** 2) ** 0.5,
            "regret": np.mean(loss[ours] - loss[best]),
            "log_regret": np.mean(np.log(loss[ours] / loss[best])),
            "displacement_N": np.mean(abs(np.log(rows["N"][ours] / rows["N"][best]))),
            "displacement_T": np.mean(abs(np.log(rows["D_total"][ours] / rows["D_total"][best]))),
        }
    )


def test_variance_equivalent_sizes():
    assert cluster_size(100, 10, 0.8) == pytest.approx(12.2, abs=0.005)
    lags = abs(np.subtract.outer(np.arange(12), np.arange(12)))
    assert series_size(12, 0.7 ** np.arange(1, 30)) == pytest.approx(1 / np.mean(0.7**lags))


@pytest.mark.parametrize("is_series", [False, True])
def test_the_evidence_in_correlated_rows(is_series):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(500), 10)
    residuals = 2 * rng.standard_normal(500)[groups] + rng.standard_normal(5000)  # rho is 0.8
    found = evidence(residuals, groups, np.arange(5000), np.full(5000, is_series))
    assert found["equivalent_runs"] == pytest.approx(50 * 12.2, rel=0.04)


def test_intervals_cover_new_runs():
    inside = []
    for seed in range(40):
        rows = study(studies.skewed, 40, 0.01, seed, seeds=2)
        inside.append(select(rows, seed=seed, **QUICK).test["coverage"])
    assert 0.85 <= np.mean(inside) <= 0.97


def test_one_diverged_run_does_not_swamp_the_intervals():
    rows = study(studies.skewed)
    rows["loss"][np.flatnonzero(usual().rows["split"] == "fit")[0]] = 10.4
    assert select(rows, **QUICK).test["log_width"] < 0.06


def test_a_wrong_form_widens_the_intervals_with_distance():
    contract = select(study(studies.coupled, noise=0), laws="chinchilla", bootstrap=20)
    assert contract.calibration["drift"] > 0.003
    sizes = np.geomspace(1e9, 1e13, 5)
    low, high = contract.interval({"N": sizes, "D_unique": 20 * sizes, "D_total": 20 * sizes}, True)
    assert all(a < b for a, b in itertools.pairwise(high / low))


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (6, {}, "only 2 are left to fit"),
        (9, {}, "chinchilla needs 7 different runs to fit, and has 5"),
        (30, {"hidden": 1}, "a share of the groups"),
        (30, {"selection": 0}, "no run to choose by"),
        (30, {"tolerance": math.nan}, "finite"),
        (30, {"split_by": "N"}, "compute or unique"),
        (30, {"laws": ["m1", "chinchilla"]}, "cannot compete"),
        (30, {"laws": "chinchilla:wrapper=exp"}, "no variant"),
        (30, {"laws": "saturating"}, "--vocab-size"),
        (30, {"vocab_size": 1}, "vocab_size is 1"),
        (30, {"exclude": {"N > 0": ""}}, "a reason"),
        (30, {"exclude": {"N > 0": "all"}}, "no hidden run"),
        (30, {"scenarios": ["N:3"]}, "AXIS=VALUE:RATE"),
        (30, {"scenarios": ["x=3"]}, "does not use"),
    ],
)
def test_refusals(count, options, message):
    with pytest.raises(ExposureError, match=message):
        select(study(studies.skewed, count), bootstrap=0, **options)


def test_a_faulty_joint_table_is_not_taken_for_a_curve():
    rows = study(studies.skewed, 30) | {"x": np.arange(1.0, 31)}
    rows["N"][3] = -1
    with pytest.raises(ExposureError, match="N is -1"):
        select(rows)
    with pytest.raises(ExposureError, match="x is 0"):
        select({"x": rows["x"] - 1, "loss": rows["loss"]})


@pytest.mark.skipif(not grids.FOLDER.is_dir(), reason=grids.ABSENT)
def test_accuracy_and_coverage_on_the_public_grids():
    tables = [(name, grids.grid(name)) for name in ("chinchilla", "muennighoff")]
    tables += [("gadre", grids.grid("gadre", corpus=c)) for c in ("c4", "redpajama", "refinedweb")]
    errors, inside = [], []
    for name, rows in tables:
        fitted, held_out = grids.split(rows, "high-C")
        contract = select(fitted, vocab_size=grids.VOCABULARY[name], hidden=0, bootstrap=40)
        low, high = contract.interval(held_out)
        errors.append(grids.log_rmse(contract, held_out))
        inside.extend((low <= held_out["loss"]) & (held_out["loss"] <= high))
    assert np.exp(np.mean(np.log(errors))) <= 0.0135
    assert np.mean(inside) >= 0.75
