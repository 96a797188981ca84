"""The fitter against published fits of public data."""

import grids
import numpy as np
import pytest

from exposure.analysis import fit

pytestmark = pytest.mark.skipif(not grids.FOLDER.is_dir(), reason=grids.ABSENT)


@pytest.mark.parametrize("seed", range(3))
def test_chinchilla(seed):
    path = grids.FOLDER / "chinchilla.csv"
    result = fit(path, "chinchilla", where="in_paper_fit", huber_delta=0.001, seed=seed)
    assert len(result.names) == 240
    assert result.objective <= 0.00101828
    assert [round(result.params[n], 3) for n in ("E", "alpha", "beta")] == [1.817, 0.347, 0.367]
    errors = [result.draws[name].std() for name in ("E", "alpha", "beta")]
    assert errors == pytest.approx([0.026, 0.015, 0.021], rel=0.25)


def test_presets_score_as_published():
    rows = grids.grid("chinchilla", in_paper_fit=True)
    result = fit(rows, "chinchilla", preset="besiroglu2024", huber_delta=0.001)
    assert result.objective == pytest.approx(0.00101875, rel=2e-4)
    rows = grids.grid("muennighoff", in_paper_fit=True)
    result = fit(rows, "muennighoff", preset="muennighoff2023", huber_delta=0.001)
    assert result.objective == pytest.approx(0.015825935, rel=1e-6)
    assert (
        round(1 - np.mean((result.predict(rows) - rows["loss"]) ** 2) / rows["loss"].var(), 4)
        == 0.7722
    )


@pytest.mark.parametrize(("seed", "draws"), [(0, 200), (1, 0), (2, 0)])
def test_the_published_decays_are_only_a_local_minimum(seed, draws):
    rows = grids.grid("muennighoff", in_paper_fit=True)
    options = {"huber_delta": 0.001, "seed": seed, "bootstrap": draws}
    result = fit(rows, "muennighoff", preset="muennighoff2023-base", **options)
    assert result.objective == pytest.approx(0.015804662, rel=1e-7)
    assert (round(result.params["R_D_star"], 1), round(result.params["R_N_star"], 2)) == (
        95.4,
        1.71,
    )
    rivals = [m["params"] for m in result.certificate["minima"] if m["rival"]]
    assert pytest.approx({"R_D_star": 15.372, "R_N_star": 5.315}, rel=2e-3) in rivals
    assert any("(R_D*) is poorly identified" in text for text in result.cautions)


def test_muennighoff_with_all_seven_free():
    rows = grids.grid("muennighoff", in_paper_fit=True)
    result = fit(rows, "muennighoff", huber_delta=0.001, bootstrap=0)
    assert result.objective == pytest.approx(0.006565896, rel=1e-5)
    assert result.params["R_D_star"] == pytest.approx(25.17, rel=1e-2)
    assert (
        "R_N_star" in result.certificate["unidentified"] | result.certificate["poorly_identified"]
    )


# At the smaller delta some minima are flat, and equal objectives give slightly different forecasts.
@pytest.mark.parametrize(("delta", "slack"), [(0.05, 2e-4), (0.001, 2e-3)])
def test_every_listed_minimum_is_reached(delta, slack):
    cases = list(grids.references(delta))
    assert len(cases) == 60
    for seed, case in enumerate(cases):
        result = fit(case.fitted, seed=seed, **case.options)
        assert result.objective == pytest.approx(case.objective, rel=1e-3), case.label
        assert grids.log_rmse(result, case.held_out) == pytest.approx(case.error, abs=slack), (
            case.label
        )


def test_gadre_s_forecast():
    rows = grids.grid("gadre", corpus="redpajama")
    ratio, size = rows["D_total"] / rows["N"], rows["N"]
    five = grids.take(
        rows, ((ratio == 20) & (size < 1e9)) | ((ratio == 320) & (size == size.min()))
    )
    result = fit(five, "chinchilla", variant={"exponents": "tied"}, objective="squares")
    assert (round(result.params["E"], 4), round(result.params["alpha"], 4)) == (1.8366, 0.2729)
    target = grids.grid("gadre", run="rpj-open_lm_1b-32.0")
    assert abs(result.predict(target) / target["loss"] - 1) == pytest.approx([0.007103], abs=5e-6)


def test_routed():
    result = fit(grids.grid("routed", router=["S-Base", "Dense"]), "routed", objective="paper")
    expected = {"a": -0.0838, "b": -0.1234, "c": 0.0104, "d": 1.1216, "E_start": 2.39, "E_max": 218}
    digits = {"E_start": 2, "E_max": 0}
    assert {n: round(v, digits.get(n, 4)) for n, v in result.params.items()} == expected
    assert round(result.scores["log_rmse"], 4) == 0.0074


def test_every_learning_curve_is_fitted():
    curves = list(grids.learning_curves())
    assert len(curves) == 92
    errors = []
    for _, fitted, held_out in curves:
        fits = [fit(fitted, law, bootstrap=0) for law in ("m1", "m2", "m3", "m4", "bnsl")]
        errors.append([grids.log_rmse(result, held_out) for result in fits])
        m1, m2, m3, m4, _ = (result.objective for result in fits)
        assert max(m2, m3) <= m1 * 1.0001  # each holds m1 as a special case
        assert m4 <= m2 * 1.0001
    assert np.isfinite(errors).all()
    m1, m2, _, m4, bnsl = np.mean(errors, axis=0)
    assert max(m4, bnsl) < m2 < m1
