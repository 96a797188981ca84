"""Every audit figure against a count of every single token position."""

import math
import random
from collections import Counter
from dataclasses import dataclass, field

import duckdb
import numpy as np
import pytest
from helpers import BOS, MASK, PAD, codes, pad, words

from exposure import Recorder
from exposure.analysis import audit, sql

STYLES = ["none", "unshifted", "loss_mask", "masked", "shift_labels", "pair", "shifted_by_span"]


@dataclass
class Truth:
    """A cell is a (unit, position) pair. The unit of an inserted token is None."""

    inputs: list = field(default_factory=list)
    targets: list = field(default_factory=list)
    padding: int = 0
    rows: int = 0


def make_corpus(rng):
    names = [0, 1, -7, 2**63 + 5, 2**40, "1", "doc", "it's", "文"]
    return {name: words(rng, rng.randint(3, 60)) for name in rng.sample(names, rng.randint(1, 9))}


def make_spans(rng, corpus):
    spans = [(None, 0, 1)] * (rng.random() < 0.3)
    for _ in range(rng.randint(1, 4)):
        unit = rng.choice(list(corpus))
        last = len(corpus[unit]) - 1  # kept back, to be the target one past a span
        start = rng.choice([0, rng.randrange(last)])
        spans.append((unit, start, rng.choice([last, rng.randint(start + 1, last)])))
    return spans


def make_batch(rng, corpus, style, side, masked_by_id):
    def token(cell):
        return BOS if cell[0] is None else corpus[cell[0]][cell[1]]

    truth, all_spans, ids, labels, weights, positions = Truth(), [], [], [], [], []
    keep = rng.choice([1.0, 0.7])
    for _ in range(rng.randint(1, 4)):
        spans = make_spans(rng, corpus)
        if style == "shifted_by_span":
            spans = [span for span in spans if span[0] is not None]
        cells = [(unit, p) for unit, start, stop in spans for p in range(start, stop)]
        predicted = {
            "shift_labels": [*cells[1:], (cells[-1][0], cells[-1][1] + 1)],
            "shifted_by_span": [(unit, p + 1) for unit, p in cells],
        }.get("shift_labels" if style == "pair" else style, cells)
        chosen = [style == "none" or rng.random() < keep for _ in cells]
        if style in ("none", "unshifted", "loss_mask"):
            chosen[0] = False
        all_spans.append(spans)
        ids.append([token(cell) for cell in cells])
        if style == "masked":
            ids[-1] = [MASK if hit else t for t, hit in zip(ids[-1], chosen, strict=True)]
        hidden = [not hit and style != "loss_mask" for hit in chosen]
        labels.append([-1 if h else token(c) for c, h in zip(predicted, hidden, strict=True)])
        weights.append([0.5 * hit for hit in chosen])
        positions.append([p for _, start, stop in spans for p in range(stop - start)])
        truth.inputs += cells
        truth.targets += [cell for cell, hit in zip(predicted, chosen, strict=True) if hit]

    width = max(map(len, ids)) + rng.choice([0, 3])
    truth.rows, truth.padding = len(ids), len(ids) * width - len(truth.inputs)
    batch = {"input_ids": pad(ids, PAD, side, width)}
    if style == "pair":
        return (batch["input_ids"], pad(labels, -1, side, width)), all_spans, truth
    if not masked_by_id:
        batch["attention_mask"] = pad([[True] * len(row) for row in ids], False, side, width)
    if style != "none":
        batch["shift_labels" if style.startswith("shift") else "labels"] = pad(
            labels, -100, side, width
        )
    if style == "loss_mask":
        batch["loss_mask"] = pad(weights, 0.0, side, width)
    if style == "shifted_by_span":
        batch["position_ids"] = pad(positions, 0, side, width)
    return batch, all_spans, truth


def record_random_run(path, seed):
    """Returns (fate, micro-batches) for each step."""
    rng = random.Random(seed)
    corpus, style = make_corpus(rng), STYLES[seed % len(STYLES)]
    side, masked_by_id = rng.choice(["left", "right"]), rng.random() < 0.5
    steps = []
    with Recorder(path, pad_id=PAD) as rec:
        for number in range(rng.randint(2, 12), -1, -1):
            micro_batches = []
            for _ in range(rng.randint(1, 3)):
                batch, spans, truth = make_batch(rng, corpus, style, side, masked_by_id)
                rec.observe(batch, spans=spans)
                micro_batches.append(truth)
            fate = "skipped" if steps and rng.random() < 0.15 else "applied"
            if not number and rng.random() < 0.5:
                fate = "unstepped"
            else:
                rec.step(skipped=fate == "skipped")
            steps.append((fate, micro_batches))
    return steps


def quantiles(values):
    shares = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    values = sorted(values)
    return {k: values[max(math.ceil(len(values) * p / 100), 1) - 1] for k, p in shares.items()}


def brute_force(steps, basis):
    def truths(wanted):
        return [truth for fate, batches in steps if fate == wanted for truth in batches]

    applied = truths("applied")
    cells = [cell for t in applied for cell in (t.targets if basis == "loss" else t.inputs)]
    seen = Counter(cell for cell in cells if cell[0] is not None)
    mass = Counter(unit for unit, _ in seen.elements())
    shares = np.array(list(mass.values())) / seen.total()
    exact = {
        "steps": sum(fate == "applied" for fate, _ in steps),
        "sequences": sum(t.rows for t in applied),
        "D_total": sum(len(t.inputs) for t in applied),
        "loss_tokens": sum(len(t.targets) for t in applied),
        "padding_tokens": sum(t.padding for t in applied),
        "skipped_tokens": sum(len(t.inputs) for t in truths("skipped")),
        "unstepped_tokens": sum(len(t.inputs) for t in truths("unstepped")),
        "rolled_back_tokens": 0,
        "identity": "source",
        "D_attributed": seen.total(),
        "inserted_tokens": len(cells) - seen.total(),
        "unexplained_tokens": 0,
        "ambiguous_tokens": 0,
        "D_unique": len(seen),
        "D_unique_low": len(seen),
        "D_unique_high": len(seen),
        "epochs": seen.total() / len(seen),
        "multiplicity": Counter(seen.values()),
        "multiplicity_quantiles": quantiles(seen.values()),
        "units": len(mass),
        "unit_mass_quantiles": quantiles(mass.values()),
        "max_unit_share": max(mass.values()) / seen.total(),
    }
    rounded = {
        "kish_support": 1 / (shares**2).sum(),
        "entropy_support": np.exp(-(shares * np.log(shares)).sum()),
    }
    return exact | {name: pytest.approx(value, rel=1e-12) for name, value in rounded.items()}


@pytest.mark.parametrize("seed", range(70))
def test_every_figure_equals_the_brute_force_count(run, seed):
    steps = record_random_run(run, seed)
    checkpoint = random.Random(seed).randint(1, len(steps) - 1)
    for basis, until in [
        ("input", None),
        ("loss", None),
        (("input", "loss")[seed % 2], checkpoint),
    ]:
        result = audit(run, basis=basis, until_step=until)
        expected = brute_force(steps[:until], basis)
        assert {name: getattr(result, name) for name in expected} == expected
        assert codes(result, "warning", "error") <= {"no_loss_targets"}  # masks are random


@pytest.mark.parametrize("seed", range(5))
def test_plain_duckdb_gets_the_same_views_from_the_ledgers_own_sql(tmp_path, monkeypatch, seed):
    record_random_run(tmp_path, seed)
    monkeypatch.chdir(tmp_path)
    with duckdb.connect() as db:
        db.execute((tmp_path / "views.sql").read_text())
        for view in ("coverage", "units", "spans"):
            ours = sql(tmp_path, f"SELECT * EXCLUDE (run) FROM {view} ORDER BY ALL").to_pylist()
            assert ours
            assert [tuple(r.values()) for r in ours] == db.sql(
                f"FROM {view} ORDER BY ALL"
            ).fetchall()


def test_kish_support_of_ninety_units_seen_once_and_ten_seen_ten_times(run):
    with Recorder(run) as rec:
        for unit in [*range(90), *list(range(90, 100)) * 10]:
            rec.observe(np.arange(8)[None], spans=[[(unit, 0, 8)]])
            rec.step()
    result = audit(run)
    assert round(result.kish_support, 1) == 33.1
    assert result.multiplicity == {1: 720, 10: 80}
