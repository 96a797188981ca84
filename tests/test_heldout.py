"""Planted leaks, against the known source of every token."""

import json

import numpy as np
import pytest
import workloads
from helpers import cli, codes

from exposure import Recorder
from exposure.analysis import audit, leaks

EOS, RNG = 1, np.random.default_rng(0)


def words(count):
    return RNG.integers(10, 5000, count).tolist()


PROMPT, HEADER = words(60), words(150)
ITEMS = [PROMPT + words(30) for _ in range(20)] + [words(100) for _ in range(20)]
ITEMS += [words(5), HEADER + words(40)]
EXACT, NEAR = [0, 1, 20, 21, 22, 40], [23, 24]
DOCUMENTS = [ITEMS[i] for i in EXACT]
DOCUMENTS += [[9 if i % 25 == 12 else t for i, t in enumerate(ITEMS[23])]]
DOCUMENTS += [words(50) + ITEMS[24][1:] + words(50)]
DOCUMENTS += [words(20) + ITEMS[25][i : i + 20] + words(20) for i in range(0, 100, 20)]
DOCUMENTS += [start + words(60) for start in (PROMPT, HEADER) for _ in range(12)]
DOCUMENTS = [[*document, EOS] for document in DOCUMENTS]


@pytest.mark.parametrize(
    ("loader", "width"),
    [("reshuffled_packing", 64), ("shuffled_rows", 128), ("padded_truncated", 256)],
)
def test_both_routes_find_what_was_planted_and_no_more(run, loader, width):
    rng, traced = np.random.default_rng(1), workloads.traced(DOCUMENTS)
    rows = workloads.joined([getattr(workloads, loader)(traced, width, rng) for _ in range(3)])
    workloads.record(run, rows, 4, corpus=DOCUMENTS, heldout=ITEMS, eos_id=EOS)
    for result in (leaks(run), leaks(run, ITEMS), leaks(run, basis="loss")):
        kinds = {item["item"]: item["kind"] for item in result.leaks}
        assert kinds == dict.fromkeys(EXACT, "exact") | dict.fromkeys(NEAR, "near")
        for item in result.leaks:
            origins = traced[(EXACT + NEAR).index(item["item"])][1, :-1]
            steps = np.flatnonzero(np.isin(rows.origins, origins).any(1)) // 4 + 1
            assert set(item["steps"]) <= set(steps)
            own = origins[60:] if item["item"] < 20 else origins
            times = np.median(np.bincount(rows.origins[rows.origins >= 0])[own])
            # The recorder cannot see a short item that is cut, and then shuffled apart.
            may_hide = loader == "shuffled_rows" and item["length"] < 8
            assert item["times"] == times or (may_hide and item["times"] < times)
    assert "heldout_leak" in codes(audit(run), "error")


def test_an_item_that_was_never_drawn_is_only_present(run, tmp_path):
    rows = workloads.padded(workloads.traced(DOCUMENTS[1:]), 256)
    workloads.record(run, rows, corpus=DOCUMENTS, eos_id=EOS)
    assert audit(run).heldout is None
    file = tmp_path / "test.jsonl"
    file.write_text("".join(json.dumps({"input_ids": ITEMS[i]}) + "\n" for i in (0, 20, 30, 31)))
    done = cli("leaks", run, file, "--json", "--check")
    assert done.returncode == 1, done.stderr
    printed = json.loads(done.stdout)
    assert [(item["name"], item["steps"]) for item in printed["leaks"]] == [("test.jsonl#1", [1])]
    assert [item["item"] for item in printed["present"]] == [0]


def test_skipped_and_undone_steps_do_not_count_and_unwatched_ones_are_named(run):
    with Recorder(run, heldout=ITEMS, eos_id=EOS) as rec:
        for item in (20, 21, 22):
            rec.observe({"input_ids": [[*ITEMS[item], EOS]]})
            rec.step(skipped=item == 21)
    with Recorder(run, resume_step=2) as rec:
        rec.observe({"input_ids": [[*ITEMS[23], EOS]]})
        rec.step()
    assert [(item["item"], item["steps"]) for item in leaks(run).leaks] == [(20, [1])]
    assert audit(run).heldout["unchecked"] == ["not_watched", "too_short"]
