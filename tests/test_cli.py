"""The commands, as a user types them."""

import argparse
import json
import math
import re

import numpy as np
import pytest
import torch
import yaml
from helpers import TinyLM, cli, record

from exposure import Recorder
from exposure.analysis import audit

CONTRACT = """steps D_total loss_tokens padding_tokens skipped_tokens rolled_back_tokens
unstepped_tokens D_attributed D_unique D_unique_low D_unique_high identity epochs passages
kish_support entropy_support max_unit_share multiplicity coverage topology findings"""
HOSTILE = "[red]x[/red]\x1b[2J\n'; DROP TABLE spans; --"


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "[bold]run"
    model = TinyLM()
    model.head.weight = model.embed.weight
    config = argparse.Namespace(seed=np.int64(7), note=HOSTILE, clip=math.inf, mixture={"a": 1.0})
    with Recorder(path, model=model, config=config) as rec:
        for unit, loss in ((HOSTILE, 3.0), ("b", 2.0), (HOSTILE, math.nan)):
            rec.observe(torch.arange(1000)[None], spans=[[(unit, 0, 1000)]])
            rec.step(loss=loss)
    return path


def test_json_has_the_contracts_keys_and_equals_python(ledger):
    printed, result = json.loads(cli("audit", ledger, "--json", "--check").stdout), audit(ledger)
    assert printed.pop("multiplicity") == {"1": 1000, "2": 1000}
    assert printed.pop("passages")["multiplicity"] == {"3": 1000}
    assert printed.keys() >= set(CONTRACT.split()) - {"multiplicity", "passages"}
    assert printed == {key: getattr(result, key) for key in printed}


def test_options_reach_the_audit(ledger):
    done = cli("audit", ledger, "--json", "--until-step", 2, "--basis", "loss", "--r-star", "inf")
    printed = json.loads(done.stdout)
    assert (printed["steps"], printed["D_total"], printed["D_unique"]) == (2, 2000, 1998)
    assert printed["effective_data"]["D_eff"] == 1998


def test_the_summary(ledger):
    text = " ".join(cli("audit", ledger, "--preset", "muennighoff2023").stdout.split())
    assert "3,000 tokens; 1.50 epochs of 2,000 unique tokens" in text
    assert "seen 2x 1,000 50.0%" in text
    assert "R* = 15.3878, fitted by Muennighoff" in text


def test_a_long_histogram_is_grouped_and_still_adds_up(run):
    with Recorder(run) as rec:
        rec.observe(torch.ones(300, 1, 1, 1), ids=[0] * 300)
        for unit in range(1, 40):
            rec.observe(torch.ones(unit, 1, 1, 1), ids=[unit] * unit)
        rec.step()
    bars = re.findall(r"seen (\S+)x +(\d+)", cli("audit", run).stdout)
    assert bars == [("1", "1"), ("2-4", "3"), ("5-16", "12"), ("17-39", "23"), ("300", "1")]


@pytest.mark.parametrize(("name", "load"), [("m.yaml", yaml.safe_load), ("m.json", json.loads)])
def test_the_manifest(ledger, tmp_path, name, load):
    assert cli("audit", ledger, "--manifest", tmp_path / name).returncode == 0
    manifest = load((tmp_path / name).read_text())
    assert manifest["model"]["n_params"] == 500 * 8 + 500
    assert manifest["config"] == {"seed": 7, "note": HOSTILE, "clip": "inf", "mixture": {"a": 1.0}}
    assert manifest["hashes"]["mixture"] is not None
    assert (manifest["audit"]["D_unique"], manifest["attempts"][0]["last_step"]) == (2000, 3)


def test_sql_as_a_table_keeps_text_as_text(ledger):
    lines = cli("sql", ledger, "SELECT name, tokens FROM units ORDER BY tokens").stdout.splitlines()
    assert lines[3] == "[red]x[/red]\\x1b[2J\\n'; DROP TABLE spans; --    2000"


def test_sql_over_several_runs_as_json(ledger, run):
    record(run, [torch.arange(5)])
    query = "SELECT run, sum(tokens) AS n, max(loss) AS worst FROM steps GROUP BY run ORDER BY n"
    assert json.loads(cli("sql", ledger, run, query, "--json").stdout) == [
        {"run": str(run), "n": 5, "worst": None},
        {"run": str(ledger), "n": 3000, "worst": "nan"},
    ]


def test_check_exits_1_on_an_error_finding(run):
    record(run, [torch.arange(5)], rank=0, world_size=2, attempt=1)
    assert cli("audit", run).returncode == 0
    done = cli("audit", run, "--check")
    assert done.returncode == 1
    assert "at least 5 tokens" in " ".join(done.stdout.split())


def test_an_empty_run_and_a_rerun(run):
    record(run, [])
    assert "empty, no update" in " ".join(cli("audit", run).stdout.split())
    for _ in range(2):
        with Recorder(run) as rec:
            rec.observe(torch.arange(5))
            rec.step()
    assert cli("audit", run).returncode == 2
    assert json.loads(cli("audit", run, "--json", "--resume-step", 1).stdout)["D_total"] == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["audit", "{ledger}/nowhere"], "does not exist. Pass the folder"),
        (["audit", "{ledger}/steps"], "no manifest. Pass the folder"),
        (["audit", "{ledger}/views.sql"], "it is a file"),
        (["audit", "{ledger}/.."], r"holds one. Pass that instead: .*\[bold\]run"),
        (["audit", "{ledger}", "--basis", "words"], "'input' or 'loss'"),
        (["audit", "{ledger}", "--until-step", "-1"], "whole number"),
        (["audit", "{ledger}", "--preset", "mine"], "muennighoff2023"),
        (["audit", "{ledger}", "--r-star", "0"], "positive"),
        (["audit", "{ledger}", "--resume-step", "last"], "ATTEMPT=STEP"),
        (["audit", "{ledger}", "--manifest", "m.txt"], ".yaml or .json"),
        (["sql", "{ledger}", "FROM nothing"], "nothing does not exist.*views are steps"),
        (["sql", "{ledger}", "SELEC 1"], "syntax error"),
        (["demo", "-o", "{ledger}"], "new or empty folder"),
    ],
)
def test_bad_input_exits_2_with_one_line(ledger, arguments, message):
    done = cli(*(argument.format(ledger=ledger) for argument in arguments))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert re.search(message, done.stderr)
