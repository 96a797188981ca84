"""Saved fits, forecasts from them, and the two commands."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from synthetic_runs import BASE, CASES, chinchilla, joint_grid, runs
from typer.testing import CliRunner

from exposure.analysis import Fit, fit, predict
from exposure.analysis.laws.catalogue import LAWS, PRESETS
from exposure.cli.main import app
from exposure.errors import ExposureError

HERE = Path(__file__).parent
SAMPLE = HERE / "samples" / "fit1.json"
MANUAL = (HERE.parent / "docs" / "laws.md").read_text(encoding="utf-8")
TARGET = {"N": [1e9], "D_unique": [2e10], "D_total": [2e10]}


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def written(path, rows):
    pyarrow.csv.write_csv(pa.table(rows), path)
    return path


def test_a_fit_of_format_1_still_forecasts():
    (row,) = predict(SAMPLE, TARGET)
    assert row["loss"] == pytest.approx(
        chinchilla(json.loads(SAMPLE.read_text())["params"], 1e9, 2e10)
    )
    assert [row["low"], row["high"]] == pytest.approx([2.389889, 2.498942], rel=1e-5)


@pytest.mark.parametrize("case", ["histogram", "exp wrapper", "routed", "m4", "one break"])
def test_a_saved_fit_is_the_same_fit(case, tmp_path):
    rows = runs(case, noise=0.01)
    result = fit(rows, CASES[case][0], variant=CASES[case][1], vocab_size=32_000, bootstrap=20)
    result.save(tmp_path / "fit.json")
    json.loads((tmp_path / "fit.json").read_text(), parse_constant=pytest.fail)
    assert Fit.load(tmp_path / "fit.json").to_json(True) == result.to_json(True)
    assert predict(tmp_path / "fit.json", rows) == predict(result, rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format 2, .* Upgrade"),
        ({"format_version": "1"}, "damaged"),
        ({"kind": None}, "not a fit"),
        ({"law": "os.system"}, "no law"),
        ({"built_in": False}, "never supplies code"),
        ({"variant": {"exponents": "tied"}}, "damaged"),
        ({"params": BASE | {"E": float("nan")}}, "'params' is not valid"),
        ({"params": {"E": 1.0}}, "'params' is not valid"),
        ({"draws": {name: [1.0] * len(name) for name in BASE}}, "'draws' is not valid"),
        ({"rows": {"N": [1.0]}}, "'rows' is not valid"),
        ({"bootstrap": {}}, "lacks 'noise'"),
        ({"certificate": {}}, "lacks 'unidentified'"),
        ({"settings": {}}, "'settings' is not valid"),
    ],
)
def test_a_changed_file_is_refused(change, message, tmp_path):
    (tmp_path / "fit.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(ExposureError, match=message):
        Fit.load(tmp_path / "fit.json")


def test_only_a_fit_is_ever_replaced(tmp_path):
    result, table = Fit.load(SAMPLE), written(tmp_path / "runs.csv", TARGET)
    before = table.read_bytes()
    for path in (table, tmp_path):
        with pytest.raises(ExposureError, match="exists and is not a fit"):
            result.save(path)
    assert table.read_bytes() == before
    with pytest.raises(ExposureError, match="Cannot write"):
        result.save(table / "fit.json")
    with pytest.raises(ExposureError, match="Cannot read"):
        Fit.load(tmp_path / "fit.json")
    for _ in range(2):
        result.save(tmp_path / "fit.json")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fit.json", "runs.csv"]


def test_the_manual_s_own_law(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = joint_grid([1])
    rows["loss"] = ((8e13 / rows["N"]) ** (0.076 / 0.095) + 5e13 / rows["D_total"]) ** 0.095
    written("runs.csv", rows)
    (block,) = re.findall(r"```python\n(.*?)```", MANUAL.split("## Your own law")[1], re.S)
    names = {"__name__": __name__}
    exec(block, names)
    expected = {"N_c": 8e13, "D_c": 5e13, "alpha_N": 0.076, "alpha_D": 0.095}
    assert names["again"].params == pytest.approx(expected, rel=1e-5)
    forecasts = predict("fit.json", rows, law=names["Kaplan"]())
    assert [row["loss"] for row in forecasts] == pytest.approx(rows["loss"])
    with pytest.raises(ExposureError, match="never supplies code"):
        Fit.load("fit.json")


def test_every_law_variant_and_preset_is_documented():
    variants = {f"{k}={v}" for law in LAWS.values() for k, vs in law.variants.items() for v in vs}
    undocumented = {*LAWS, *PRESETS, *variants} - set(re.findall(r"`([^`\n]+)`", MANUAL))
    assert undocumented == {"breaks=1", "breaks=2", "breaks=3"}  # given as a range
    assert {*LAWS, *PRESETS} <= set(
        re.findall(r"[\w-]+", re.sub(r"-\n +", "-", command("fit", "--help")))
    )


def test_support_is_judged_on_each_axis():
    rows = runs("chinchilla", joint_grid([1, 4]))
    cheap = rows["N"] * rows["D_total"] < 1e20
    result = fit({name: column[cheap] for name, column in rows.items()}, "chinchilla", bootstrap=0)
    targets = {
        (1e9, 1e9, 2e9): [],
        (2e10, 1e9, 1e9): ["N"],
        (1e9, 5e7, 1e8): ["D_unique"],
        (1e8, 1e9, 8e9): ["epochs"],
        (1e10, 1e11, 1e11): ["C"],
    }
    table = [dict(zip(TARGET, target, strict=True)) for target in targets]
    for extra in ({}, {"C": 1.0}):  # the fitted table has no C of its own to compare with
        found = predict(result, [row | extra for row in table])
        assert [row["outside"] for row in found] == list(targets.values())
        assert [row["supported"] for row in found] == [True] + [False] * 4
    assert all(row["supported"] for row in predict(result, result.rows))


def test_intervals_cover_new_runs_and_the_mean_law():
    targets = {"N": np.array([3e7, 1e9, 1e11]), "D_unique": np.array([1e9, 3e10, 2e12])}
    targets["D_total"] = targets["D_unique"]
    covered = []
    for seed in range(80):
        result = fit(runs("chinchilla", joint_grid([1]), 0.01, seed), "chinchilla", seed=seed)
        for mean, noise in ((False, 0.01), (True, 0.0)):
            truth = runs("chinchilla", targets, noise, 1000 + seed)["loss"]
            rows = predict(result, targets, mean=mean)
            covered.append([r["low"] < t < r["high"] for r, t in zip(rows, truth, strict=True)])
    assert 0.85 <= np.mean(covered[::2]) <= 0.97
    assert 0.8 <= np.mean(covered[1::2]) <= 0.97


@pytest.mark.parametrize(
    ("transform", "accuracy"),
    [
        ("error", lambda y: 1 - y),
        ("root:5", lambda y: (1 - y) ** 5),
        ("logit", lambda y: 1 / (1 + y)),
    ],
)
def test_forecasts_of_an_accuracy_are_accuracies(transform, accuracy):
    rows = runs("m2", noise=1e-4)
    table = rows | {"loss": accuracy(rows["loss"])}
    assert "pass --transform" in fit(table, "m1", bootstrap=0).cautions[-1]
    (row,) = predict(fit(table, "m2", transform=transform), {"x": [1e10]})
    assert row["loss"] == pytest.approx(accuracy(0.2 + 5 * 1e10**-0.3), rel=1e-3)
    assert row["low"] < row["loss"] < row["high"]


def test_the_commands(tmp_path):
    rows = runs("single exponent", noise=1e-4)
    table = written(tmp_path / "runs.csv", {k.replace("loss", "bits"): v for k, v in rows.items()})
    arguments = [
        "fit",
        table,
        "--law",
        "saturating",
        "--variant",
        "overfit=single",
        "--fix",
        "E=1.9",
    ]
    arguments += ["--vocab-size", 32_000, "--column", "loss=bits", "--where", "N < 5e9"]
    printed = json.loads(command(*arguments, "-o", tmp_path / "fit.json", "--json"))
    truth = CASES["single exponent"][3]
    assert {name: printed["params"][name] for name in truth} == pytest.approx(truth, rel=0.01)
    assert printed["objective"] == Fit.load(tmp_path / "fit.json").objective
    text = command(*arguments, "--plot", tmp_path / "fit.svg")
    assert "saturating (overfit=single), on 100 runs" in text
    assert re.search(r"^E +1.9 +fixed$", text, re.M)
    assert "<svg" in (tmp_path / "fit.svg").read_text()

    plans = {"run": ["near\x1b[2J", "far"], "N": [1e9, 1e12], "tokens": [2e10, 2e13]}
    arguments = ["predict", tmp_path / "fit.json", written(tmp_path / "plans.csv", plans)]
    near, far = json.loads(command(*arguments, "--json"))
    assert (near["supported"], far["supported"]) == (True, False)
    expected = runs("single exponent", TARGET)["loss"][0]
    assert near["low"] < near["loss"] == pytest.approx(expected, rel=1e-3)
    text = command(*arguments)
    assert "near\\x1b[2J" in text
    assert "interval for a new run" in text


@pytest.mark.parametrize("fix", [["E"], ["E=1", "E=2"]])
def test_a_malformed_pair_is_refused(fix):
    with pytest.raises(ExposureError, match="NAME=VALUE"):
        command("fit", "runs.csv", "--law", "m1", *(f"--fix={text}" for text in fix))
