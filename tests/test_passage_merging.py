"""However a run is split among ranks and attempts, its sketch is that of the run in one piece."""

import shutil

import numpy as np
import pytest
import torch
from helpers import REPOSITORY, column, record

from exposure import Recorder
from exposure.analysis import audit
from exposure.sketch import sketch

EOS = 1


def batches(tokens, passes, seed=0):
    """Random windows, 64 rows a batch."""
    rng = np.random.default_rng(seed)
    stream = rng.integers(10, 50_000, tokens)
    stream[rng.random(tokens) < 0.01] = EOS
    starts = rng.integers(0, tokens - 256, (int(passes * tokens) // (64 * 256), 64))
    return list(torch.tensor(np.lib.stride_tricks.sliding_window_view(stream, 256)[starts]))


# One fits the samples whole, and is seen often enough for its counts to be written in bundles.
@pytest.fixture(params=[(8_000, 80), (400_000, 2)], ids=["small", "sampled"])
def data(request):
    return batches(*request.param)


def test_ranks(tmp_path, data):
    for rank in range(4):
        parts = [batch[rank::4] for batch in data]
        merged = record(tmp_path / "ranks", parts, eos_id=EOS, rank=rank, world_size=4, attempt="a")
    assert merged.passages == record(tmp_path / "one", data, eos_id=EOS).passages


def test_many_ranks_keep_less_each(tmp_path):
    data = batches(400_000, 4)
    for rank in range(16):
        with Recorder(tmp_path / "ranks", eos_id=EOS, rank=rank, world_size=16, attempt="a") as rec:
            for batch in data:
                rec.observe(batch[rank::16])
                rec.step()
    merged, whole = audit(tmp_path / "ranks"), record(tmp_path / "one", data, eos_id=EOS)
    assert merged.D_unique == pytest.approx(whole.D_unique, rel=0.01)


@pytest.mark.parametrize("in_process", [False, True])
def test_rollback(tmp_path, data, in_process):
    other, kept = batches(400_000, 1, seed=1), len(data) * 2 // 3
    rec = Recorder(tmp_path / "resumed", eos_id=EOS)
    for step, batch in enumerate(data + other):
        if step == kept:
            cursor = rec.state_dict()
        rec.observe(batch)
        rec.step()
    if not in_process:
        rec.close()
        rec = Recorder(tmp_path / "resumed", eos_id=EOS)
    with rec:
        rec.load_state_dict(cursor)
        for batch in data[kept:]:
            rec.observe(batch)
            rec.step()
    assert (
        audit(tmp_path / "resumed").passages == record(tmp_path / "one", data, eos_id=EOS).passages
    )


def test_until_step(tmp_path, data):
    record(tmp_path / "long", data + batches(400_000, 2, seed=1), eos_id=EOS)
    for steps in (1, 7, len(data)):
        early = audit(tmp_path / "long", until_step=steps)
        short = record(tmp_path / str(steps), data[:steps], eos_id=EOS)
        bounds = ("D_unique", "D_unique_low", "D_unique_high")
        assert [getattr(early, name) for name in bounds] == [
            getattr(short, name) for name in bounds
        ]
        seen = short.multiplicity_quantiles["p50"]
        assert seen * 15 // 16 <= early.multiplicity_quantiles["p50"] <= seen
        assert seen > 20 or early.multiplicity == short.multiplicity


def test_skipped_and_unstepped_batches_leave_no_trace(tmp_path, data):
    with Recorder(tmp_path / "skips", eos_id=EOS) as rec:
        for batch, other in zip(data, batches(2_000_000, 1, seed=1), strict=False):
            for skipped in (other, batch):
                rec.observe(skipped)
                rec.step(skipped=True)
            rec.observe(batch)
            rec.step()
        rec.observe(other)
    assert audit(tmp_path / "skips").passages == record(tmp_path / "one", data, eos_id=EOS).passages


def test_a_huge_update_lowers_the_rate_and_stays_right(tmp_path, monkeypatch):
    data = batches(400_000, 2)
    whole = record(tmp_path / "one", data, eos_id=EOS)
    monkeypatch.setattr(sketch, "_MOST_WAITING", 40_000)
    with Recorder(tmp_path / "huge", eos_id=EOS) as rec:
        for batch in data:
            rec.observe(batch)
        rec.step()
    result = audit(tmp_path / "huge")
    assert (
        result.D_unique_low < whole.D_unique_low < whole.D_unique_high < result.D_unique_high * 1.01
    )
    assert column(tmp_path / "huge", "SELECT min(threshold) FROM passages")[0] < 2**64 / 19


def test_a_missing_rank_raises_the_upper_bound(run):
    data = batches(400_000, 1)
    result = record(run, data, eos_id=EOS, rank=0, world_size=2, attempt="a")
    assert result.failed
    assert result.D_unique_high > result.D_unique + result.D_total


def test_steps_from_before_the_sketch_are_allowed_for(tmp_path):
    shutil.unpack_archive(REPOSITORY / "tests" / "samples" / "format1.zip", tmp_path)
    old = audit(tmp_path / "run")
    assert old.passages is None
    resumed = record(tmp_path / "run", batches(20_000, 1), eos_id=EOS, resume_step=old.steps)
    alone = record(tmp_path / "new", batches(20_000, 1), eos_id=EOS)
    assert (resumed.passages["unique"], resumed.passages["doubts"]) == (None, ["not_sketched"])
    assert resumed.passages["high"] == alone.passages["high"] + old.D_total
