"""What `plan` reads, what it refuses, and how it exits."""

import dataclasses
import inspect
import json
import math
import re

import numpy as np
import pytest
import synthetic_runs as truth
from helpers import REPOSITORY, cli, collate, documents, record
from test_plan import known

from exposure import Corpus, ExposureError
from exposure.analysis import fit, plan, runs, select
from exposure.analysis.planning.result import Plan


def test_amounts_as_people_write_them():
    expected = plan(known("penalty"), compute=1e21, data_cap=2e10).to_json()
    for cap in ("20B", "20,000,000,000", "2e10", " 20 billion", np.int64(2e10)):
        assert plan(known("penalty"), compute="1e21", data_cap=cap).to_json() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Nothing is asked"),
        ({"compute": 1e20, "target_loss": 3}, "ask different things"),
        *(({"compute": bad}, "positive number") for bad in (0, -1, "nan", "lots", True, 10**400)),
        ({"compute": 1e20, "data_cap": "1,300"}, "may mean 1.3 or 1300"),
        ({"compute": 1e20, "data_cap": "20 gazillion"}, "neither a number nor a folder"),
        ({"compute": 1e20, "data_cap": 0}, "positive number"),
        ({"compute": 1e20, "data_cap": 0.5}, "under one token"),
        ({"compute": 1e20, "data_price": 1}, "takes no prices"),
        ({"budget": 100}, "--compute-price"),
        ({"compute": 1}, "does not buy any run"),
        ({"compute": 1e9, "models": [{"N": 1e9}]}, "does not buy one batch"),
        ({"compute": 1e20, "models": []}, "0 models"),
        ({"compute": 1e20, "models": [{"name": "a"}]}, "no column N"),
        ({"compute": 1e20, "models": [{"N": 1e9}, {"name": "a"}]}, "N in .*index 1"),
        ({"compute": 1e20, "models": [{"N": 1e9, "batch_size": 8}]}, "column 'batch_size'"),
        ({"compute": 1e20, "models": [{"N": 1e9, "active_params": 2e9}]}, "more active_params"),
        ({"compute": 1e20, "scenario": "soon"}, "AXIS=VALUE:RATE"),
        ({"compute": 1e20, "examples": True}, "--flops-per-parameter"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ExposureError, match=message):
        plan(known("penalty"), **options)


def test_what_cannot_allocate_is_refused():
    with pytest.raises(ExposureError, match="curve in x alone"):
        plan(known("m2"), compute=1e20)
    with pytest.raises(ExposureError, match="routing"):
        plan(known("routed"), compute=1e20)
    rows = truth.runs("chinchilla", noise=0.02)
    with pytest.raises(ExposureError, match="No law was selected"):
        plan(select(rows, laws="chinchilla", max_error=0, bootstrap=0), compute=1e20)


def test_k_must_be_given_where_the_runs_are_not_tokens():
    rows = truth.runs("chinchilla")
    images = fit(rows | {"C": 1200 * rows["N"] * rows["D_total"]}, "chinchilla", bootstrap=0)
    with pytest.raises(ExposureError, match=r"C = 1\.2e\+03\*N"):
        plan(images, compute=1e22)
    made = plan(images, compute=1e22, flops_per_parameter=1200)
    assert pytest.approx(plan(known("chinchilla"), compute=5e19).N, rel=1e-3) == made.N
    assert 1200 * made.N * made.D_total == pytest.approx(1e22)
    unknown = fit(rows | {"C": [None] * len(rows["N"])}, "chinchilla", bootstrap=0)
    with pytest.raises(ExposureError, match="leave C blank"):
        plan(unknown, compute=1e22)


@pytest.mark.parametrize(("size", "counted"), [("total", 8e9), ("active", 1e9)])
def test_compute_counts_active_parameters(size, counted):
    rows = truth.runs("chinchilla")
    sparse = fit(rows | {"active_params": rows["N"] / 8}, "chinchilla", size=size, bootstrap=0)
    made = plan(sparse, compute=6e20)
    assert 6 * made.N * 1e9 / counted * made.D_total == pytest.approx(6e20)
    made = plan(sparse, compute=6e20, models={"N": ["8B"], "active_params": ["1B"]})
    assert (made.N, made.D_total) == pytest.approx((counted, 1e11))


def test_the_cap_from_a_corpus_or_a_ledger(tmp_path, run):
    texts, law = documents(40, 60, 60), known("exponential")
    corpus = Corpus.build([*texts, *texts[:10]], tmp_path / "corpus")
    for given in (corpus, corpus.path, str(corpus.path)):
        assert plan(law, compute=1e12, data_cap=given).D_unique == 40 * 60
    record(run, [collate(texts[:25])] * 3, corpus=corpus)
    assert runs(run, loss="train")["D_total"].to_pylist() == [3 * 25 * 60]
    assert plan(law, compute=1e12, data_cap=run).D_unique == 25 * 60
    record(tmp_path / "strays", [collate(texts[:9] + documents(3, 60, 60, 1))], corpus=corpus)
    with pytest.raises(ExposureError, match="no identity for over 1%"):
        plan(law, compute=1e12, data_cap=tmp_path / "strays")


def test_outside_the_support_the_plan_is_shown_and_fails():
    law = known("exponential")
    inside, beyond = (plan(law, compute=compute) for compute in (1e20, 1e24))
    assert (inside.supported, inside.failed, beyond.supported, beyond.failed) == (1, 0, 0, 1)
    outside = {axis for axis, at in beyond.distances.items() if at["outside"]}
    assert outside == {"N", "D_unique", "C"}
    at = beyond.distances["N"]
    assert at["log"] == pytest.approx(math.log(beyond.N / 1e10))
    assert at["relative"] == pytest.approx(math.log(beyond.N / 1e10) / math.log(1e3))
    accepted = plan(law, compute=1e24, extrapolate=True)
    assert (accepted.N, accepted.supported, accepted.failed) == (beyond.N, False, False)
    assert "times below it" in str(plan(law, compute=1e14))
    assert "edge of the search" in str(plan(known("farseer"), compute=1e21))


@pytest.mark.parametrize(
    ("asked", "scenario", "reason"),
    [
        ({"compute": 1e21}, "N=100B:0", None),
        ({"compute": 1e21}, "N=1B:0.95", None),
        ({"compute": 1e21}, "N=300M:0", "regret"),
        ({"compute": 1e21}, "C=1e20:0", "waste"),
        ({"target_loss": 2.3}, "N=1B:0.95", "target"),
    ],
)
def test_scenarios(asked, scenario, reason):
    made = plan(known("chinchilla"), scenario=scenario, **asked)
    assert (made.scenarios[0]["reversed"], made.failed) == (reason, reason is not None)
    assert made.supported
    if reason == "regret":  # no gain beyond 300M, so the rest goes on tokens
        stalled = truth.chinchilla(truth.BASE, 3e8, 1e21 / 6 / 3e8)
        assert made.scenarios[0]["best"]["loss"] == pytest.approx(stalled, rel=1e-5)
    assert not plan(known("chinchilla"), scenario=scenario, extrapolate=True, **asked).failed


def test_the_command(tmp_path):
    file, models = tmp_path / "contract.json", tmp_path / "models.csv"
    rows = truth.runs("chinchilla", noise=0.01)
    select(rows, laws="chinchilla", scenarios=["N=300M:0"], bootstrap=20).save(file)
    models.write_text("name,N,batch_tokens\nred\x1b[31m,2B,4M\ntiny,20M,1M\n")
    listed = cli("plan", file, "--compute", "1e21", "--models", models, "--frontier")
    assert (listed.returncode, listed.stderr) == (0, "")
    assert "Train red\\x1b[31m (2B parameters)" in listed.stdout
    assert "\x1b" not in listed.stdout
    reversed_ = cli("plan", file, "--compute", "1e21", "--json")
    assert reversed_.returncode == 1
    assert json.loads(reversed_.stdout) == json.loads(plan(file, compute=1e21).to_json())
    assert cli("plan", file, "--compute", "1e25", "--extrapolate").returncode == 0
    infeasible = cli("plan", file, "--target-loss", "1")
    assert (infeasible.returncode, infeasible.stderr.count("\n")) == (2, 1)


def test_every_option_and_field_is_documented():
    text = (REPOSITORY / "docs" / "planning.md").read_text("utf-8")
    words = {word.strip("-").replace("-", "_") for word in re.findall(r"`([\w-]+)", text)}
    assert not {field.name for field in dataclasses.fields(Plan)} - words
    assert not set(inspect.signature(plan).parameters) - {"fit"} - words
