"""The report of a contract or a fit."""

import html
import json
import re

import numpy as np
import pytest
import synthetic_runs as truth
from helpers import cli

from exposure import ExposureError
from exposure.analysis import fit, plan, report, select

LAWS = ["chinchilla", "penalty"]


def section(made, name):
    found = re.search(f'<section id="{name}">(.*?)</section>', made.html, re.S)
    return found and found[1]


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def places(markup, kind):
    """Each mark's share of the plot's width and height, and its label."""
    pattern = f'<span class="{kind}" style="left:(.*?)%;bottom:(.*?)%"><b>(.*?)</b>'
    return np.array([[float(v or 0) for v in found] for found in re.findall(pattern, markup)])


@pytest.fixture(scope="module")
def contract():
    return select(truth.runs("penalty", noise=0.01), laws=LAWS, bootstrap=20)


def test_a_contract(contract):
    made = report(contract)
    ids = re.findall('<section id="(.*?)"', made.html)
    assert ids[:5] == ["candidates", "frequencies", "test", "residuals", "frontier"]
    assert made.verdict.sentence.startswith(f"Tested on {contract.test['runs']} hidden runs")
    assert made.html.index('class="verdict') < made.html.index("<section")
    for item in contract.candidates:
        if item["scores"]:
            assert f"{item['scores']['log_rmse']:.4f}" in section(made, "candidates")
        if item["frequency"]:
            assert f"{item['name']} {item['frequency']:.1%}" in words(section(made, "frequencies"))
    assert 'class="area forecast"' in section(made, "frontier")


def test_residuals_are_where_the_axes_say(contract):
    markup, rows = section(report(contract), "residuals"), contract.rows_in("hidden")
    across, up, dots = (places(markup, kind) for kind in ("x-tick", "y-tick", "dot hidden"))
    compute = np.polyval(np.polyfit(across[:, 0], np.log(across[:, 2]), 1), dots[:, 0])
    errors = np.polyval(np.polyfit(up[:, 1], up[:, 2], 1), dots[:, 1])
    expected = np.log(contract.predict(rows) / rows["loss"])
    order = np.argsort(expected)
    assert np.sort(errors) == pytest.approx(expected[order], abs=1e-4)
    assert compute[np.argsort(errors)] == pytest.approx(
        np.log(6 * rows["N"] * rows["D_total"])[order], abs=0.01
    )


def test_the_frontier_is_the_plans(contract):
    for cap in (None, "1B"):
        rows = report(contract, data_cap=cap).frontier
        for row in rows[::13]:
            made = plan(contract, compute=row["budget"], data_cap=cap)
            for name in ("loss", "low", "high", "N", "supported"):
                assert row[name] == pytest.approx(getattr(made, name), rel=1e-4)
        assert rows[-1]["D_unique"] == (1e9 if cap else rows[-1]["D_total"])


@pytest.mark.parametrize(
    ("options", "level", "sentence"),
    [({"hidden": 0}, "warning", "untested"), ({"max_error": 0}, "error", "No law was selected")],
)
def test_verdicts(options, level, sentence):
    rows = truth.runs("chinchilla", noise=0.01)
    made = report(select(rows, laws="chinchilla", bootstrap=0, **options))
    assert (made.verdict.level, sentence in made.verdict.sentence) == (level, True)
    assert section(made, "test") is None
    assert bool(made.frontier) == bool(section(made, "residuals")) == (level != "error")
    assert not re.search(r"\b(nan|None)\b", words(made.html.partition("<body>")[2]))


def test_a_break_among_the_hidden_runs_fails():
    rows = truth.runs("chinchilla", noise=0.01)
    cost = rows["N"] * rows["D_total"]
    rows["loss"][cost >= np.quantile(cost, 0.93)] *= 1.2
    contract = select(rows, laws="chinchilla", bootstrap=20)
    made = report(contract)
    assert (made.verdict.level, made.verdict.sentence[:9]) == ("error", "Failed on")
    assert any("hidden runs missed" in text for text in plan(contract, compute=1e20).cautions)


@pytest.mark.parametrize(
    ("case", "text"),
    [("chinchilla", "no limit on fresh data"), ("m2", "one variable"), ("routed", "routing")],
)
def test_a_plain_fit_has_the_sections_that_it_can(case, text):
    made = report(fit(truth.runs(case, noise=0.01), case, bootstrap=20))
    assert "not tested" in made.verdict.sentence
    assert section(made, "candidates") is None
    assert section(made, "residuals").count('<span class="dot fit"') == len(made.forecaster.names)
    assert text in section(made, "frontier")


def test_files_and_options(contract, tmp_path):
    file, page = tmp_path / "contract.json", tmp_path / "page.html"
    contract.save(file)
    report(file, page)
    done = cli("report", file, "-o", page, "--data-cap", "1B", "--json")
    assert json.loads(done.stdout)["frontier"][-1]["D_unique"] == 1e9
    assert "capped at 1B" in page.read_text("utf-8")
    for source, options, message in (
        (file, {"path": file}, "is not a report"),
        (file, {"until_step": 3}, "--until-step is for a ledger"),
        (tmp_path, {"data_cap": 1e9}, "--data-cap is for a contract"),
        (page, {}, "is not a"),
        (tmp_path / "absent.json", {}, "Cannot read"),
    ):
        with pytest.raises(ExposureError, match=message):
            report(source, **options)
