"""The contract file, its forecasts, scenarios and pilots, and the commands."""

import json
import math
import os
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import studies
from helpers import REPOSITORY, cli
from studies import study
from synthetic_runs import runs

from exposure.analysis import Contract, Fit, fit, pilot, predict, select
from exposure.analysis.laws.chinchilla import Chinchilla
from exposure.analysis.selection.contract import load_forecaster
from exposure.analysis.selection.scenarios import Scenario
from exposure.cli import selecting
from exposure.errors import ExposureError, ExposureWarning

SAMPLE = Path(__file__).parent / "samples" / "contract1.json"
TARGETS = {"N": [1e8, 1e10], "D_unique": [2e9, 2e11], "D_total": [2e9, 2e11]}


@cache
def contract():
    return select(study(studies.skewed), laws="chinchilla", bootstrap=40, scenarios="N=3B:0.5")


def written(path, rows):
    pyarrow.csv.write_csv(pa.table(rows), path)
    return path


def later(ratio):
    """A run beyond the study, whose loss is that many times the truth."""
    loss = studies.skewed(5e9, None, 3e11) * ratio
    return {"N": [5e9], "D_unique": [3e11], "D_total": [3e11], "loss": [loss]}


def test_a_file_of_format_1_still_forecasts():
    document, (near, far) = json.loads(SAMPLE.read_text()), predict(SAMPLE, TARGETS)
    free, tied = (member["params"] for member in document["members"])
    for row, size, tokens in zip((near, far), TARGETS["N"], TARGETS["D_total"], strict=True):
        h = [
            p["A"] / size ** p["alpha"]
            + p["B"] / tokens ** p.get("beta", p["alpha"])
            + p["c"] * (size / tokens) ** p["phi"]
            for p in (free, tied)
        ]
        wrapped = tied["E"] + (math.log(32_000) - tied["E"]) * h[1] / (1 + h[1])
        assert row["loss"] == pytest.approx(math.sqrt((free["E"] + h[0]) * wrapped))
        assert row["low"] < studies.coupled(size, None, tokens) < row["high"] < 1.2 * row["low"]
    assert (near["supported"], far["supported"]) == (True, False)
    assert "N" in far["outside"]
    assert Contract.load(SAMPLE).scenarios == [Scenario("N", 7e9, 0.5)]


def test_a_saved_contract_comes_back_whole(tmp_path):
    contract().save(path := tmp_path / "contract.json")
    json.loads(path.read_text(), parse_constant=pytest.fail)
    again = load_forecaster(path)
    assert again.to_json(whole=True) == contract().to_json(whole=True)
    assert predict(path, TARGETS) == predict(contract(), TARGETS)
    with pytest.raises(ExposureError, match="a contract, not a fit"):
        Fit.load(path)
    fit(study(studies.skewed), "chinchilla", bootstrap=0).save(path)
    assert isinstance(load_forecaster(path), Fit)
    with pytest.raises(ExposureError, match="a fit, not a contract"):
        Contract.load(path)
    path.write_text("my notes")
    with pytest.raises(ExposureError, match="exists and is not a fit"):
        contract().save(path)


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["format_version"], 0),
        (["chosen"], "another"),
        (["shares", 0], 0.9),
        (["drawn_shares"], []),
        (["rows", "N", 0], -1),
        (["rows", "loss"], [1.0]),
        (["rows", "checkpoint", 0], "no"),
        (["split", 0], "other"),
        (["calibration", "drift"], "wide"),
        (["calibration", "reach"], 0),
        (["candidates", 0], {}),
        (["test"], {}),
        (["settings"], {}),
        (["scenarios", 0], {"axis": "N"}),
        (["fits"], []),
        (["fits", 0, "params", "E"], None),
        (["fits", 0, "kind"], 3),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, keys, value):
    document = json.loads(SAMPLE.read_text())
    reduce(lambda part, key: part[key], keys[:-1], document)[keys[-1]] = value
    (path := tmp_path / "damaged.json").write_text(json.dumps(document))
    with pytest.raises(ExposureError, match="is damaged"):
        Contract.load(path)


def test_a_newer_file_is_refused(tmp_path):
    newer = json.loads(SAMPLE.read_text()) | {"format_version": 2}
    (path := tmp_path / "newer.json").write_text(json.dumps(newer))
    with pytest.raises(ExposureError, match=r"contract of format 2.*Upgrade"):
        Contract.load(path)


def test_a_law_of_your_own_competes_and_loads_only_when_given(tmp_path):
    @dataclass(frozen=True)
    class Mine(Chinchilla):
        name = "mine"

    laws = ["chinchilla:exponents=tied", Mine()]
    select(study(studies.skewed, noise=0), laws=laws, bootstrap=10).save(tmp_path / "mine.json")
    assert Contract.load(tmp_path / "mine.json", Mine()).chosen == "mine"
    with pytest.raises(ExposureError, match="never supplies code"):
        Contract.load(tmp_path / "mine.json")


def test_columns_broadcast_and_a_new_run_varies_more_than_the_mean():
    columns = {"N": [[1e8], [1e9]], "D_unique": 1e10, "D_total": [1e10, 2e10, 4e10]}
    loss = contract().predict(columns)
    (low, high), (least, most) = (contract().interval(columns, mean) for mean in (False, True))
    assert contract().predict_draws(columns).shape == (40, *loss.shape) == (40, 2, 3)
    assert ((low < least) & (least < loss) & (loss < most) & (most < high)).all()
    assert contract().outside(columns)["epochs"].tolist() == [[False, True, True]] * 2
    assert contract().interval({"N": 1e8, "D_unique": 1e10, "D_total": 1e10})[0] == low[0, 0]


def test_an_accuracy_comes_back_as_one():
    rows = runs("m2", {"x": np.geomspace(1e4, 1e9, 30)}, noise=0.002)
    rows["loss"] = 1 - rows["loss"]
    made = select(rows, laws="m2", transform="error", crop=False, bootstrap=20)
    (row,) = predict(made, {"x": [1e10]})
    assert row["low"] < row["loss"] == pytest.approx(0.795, abs=0.002)
    assert row["loss"] < row["high"]


@pytest.mark.parametrize(
    ("text", "edge", "rate"),
    [
        ("N=1B:0.5", (1e9, 4e10, 16e10), 0.5),
        ("U=1e10", (4e9, 1e10, 4e10), 0),
        ("epochs=2:-1", (4e9, 4e10, 8e10), -1),
        ("C=9.6e20:0.25", (2e9, 2e10, 8e10), 0.25),
        ("N=7B:0", (4e9, 4e10, 16e10), 0),
    ],
)
def test_a_scenario_keeps_a_share_of_the_gain_beyond_its_break(text, edge, rate):
    names, run = ("N", "D_unique", "D_total"), (4e9, 4e10, 16e10)
    exact = fit(study(studies.skewed, noise=0), "chinchilla", bootstrap=0)
    expected = studies.skewed(*edge) ** (1 - rate) * studies.skewed(*run) ** rate
    stressed = Scenario.parse(text).apply(exact, dict(zip(names, run, strict=True)))
    assert stressed == pytest.approx(expected, rel=1e-6)


def test_the_settling_run_does_settle_the_scenario():
    (stated,) = contract().breaks
    run = {name: [value] for name, value in stated["settling_run"].items()}
    assert run["N"][0] > 3e9
    unbroken, broken = (
        pilot(contract(), {name: run[name] for name in TARGETS} | {"loss": run[loss]})
        for loss in ("loss", "stressed")
    )
    assert (unbroken["verdict"], broken["verdict"]) == ("proceed", "revise")
    assert broken["scenarios"] == {"N=3e+09:0.5": pytest.approx(0, abs=1e-12)}


@pytest.mark.parametrize(
    ("ratio", "verdict"), [(1, "proceed"), (1.02, "revise"), (1.2, "abort"), (0.8, "abort")]
)
def test_a_pilot(ratio, verdict):
    assert pilot(contract(), later(ratio))["verdict"] == verdict


def test_old_runs_are_no_pilot():
    rows = study(studies.skewed)
    with pytest.raises(ExposureError, match="already holds"):
        pilot(contract(), rows)
    grown = pilot(contract(), {name: [*rows[name], *later(1.2)[name]] for name in rows})
    assert (grown["runs"], grown["verdict"]) == (1, "abort")


def test_a_failed_test_follows_the_contract_into_its_forecasts():
    rows = study(studies.skewed)
    rows["loss"][contract().rows["split"] == "hidden"] *= 1.3
    with pytest.warns(ExposureWarning, match="missed its hidden runs"):
        predict(select(rows, laws="chinchilla", bootstrap=20), TARGETS)


def test_the_commands(tmp_path):
    table, path = written(tmp_path / "runs.csv", study(studies.skewed)), tmp_path / "c.json"
    options = ("--law", "chinchilla", "--bootstrap", 40, "--scenario", "N=3B:0.5")
    done = cli("select", table, "-o", path, *options, "--json")
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["test"]["log_rmse"] == pytest.approx(contract().test["log_rmse"])
    done = cli("predict", path, written(tmp_path / "targets.csv", TARGETS), "--json")
    for row, ours in zip(json.loads(done.stdout), predict(contract(), TARGETS), strict=True):
        for key in ("loss", "low", "high", "supported"):
            assert row[key] == pytest.approx(ours[key])
    for ratio, code, verdict in ((1.02, 0, "revise"), (1.2, 1, "abort")):
        done = cli("pilot", path, written(tmp_path / "pilot.csv", later(ratio)))
        assert (done.returncode, done.stdout.split(":")[0]) == (code, verdict)

    terminal = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    done = cli("select", table, *options, "--exclude", "N < 3e7", "--because", "tiny", env=terminal)
    assert "100%" in done.stderr
    for text in (
        "Chosen: chinchilla",
        "where N < 3e7: tiny",
        "would settle it",
        "independent runs",
    ):
        assert text in " ".join(done.stdout.split())
    done = cli("select", table, "-o", path, *options, "--max-error", 0)
    assert (done.returncode, done.stdout.split("\n")[0]) == (1, "No selection")
    with pytest.raises(ExposureError, match="No law was selected"):
        predict(path, TARGETS)


def test_the_command_and_its_twin_share_their_defaults_and_are_documented():
    from inspect import signature

    ours, theirs = (signature(each).parameters for each in (select, selecting.select))
    assert {n: ours[n].default for n in ours if n in theirs and n != "exclude"} == {
        n: theirs[n].default for n in ours if n in theirs and n != "exclude"
    }
    manual = (REPOSITORY / "docs" / "forecasting.md").read_text(encoding="utf-8")
    assert not [name for name in ours if name in theirs and name.replace("_", "-") not in manual]
