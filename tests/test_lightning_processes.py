"""ExposureCallback on two processes."""

import json

import pytest
from adapter_oracle import NET_PARAMETERS, assert_matches, assert_same_model, evals, launch
from helpers import REPOSITORY, codes, column

from exposure.analysis import audit
from exposure.errors import ExposureError

WORKER = REPOSITORY / "tests" / "lightning_worker.py"


def taps(run):
    return [json.loads(run.with_suffix(f".{rank}.json").read_text()) for rank in range(2)]


def test_ddp(tmp_path):
    launch(WORKER, "ddp", tmp_path, cwd=tmp_path)
    seen = taps(tmp_path / "stopped")
    result = assert_matches(tmp_path / "stopped", *seen)
    assert len(result.multiplicity) > 1
    assert not codes(result, "warning", "error")
    assert evals(tmp_path / "stopped") == [(s, "val", loss) for s, loss in seen[0]["held_out"]]
    assert_same_model(tmp_path / "resumed", tmp_path / "straight")
    pictures = assert_matches(tmp_path / "pictures", *taps(tmp_path / "pictures"))
    assert not codes(pictures, "warning", "error")
    first, second = taps(tmp_path / "peers")
    assert first == second
    assert_matches(tmp_path / "peers", first)
    assert column(tmp_path / "peers", "SELECT n_params FROM manifest") == [NET_PARAMETERS]


def test_ddp_spawn(tmp_path):
    launch(WORKER, "ddp_spawn", tmp_path, cwd=tmp_path)
    assert_matches(tmp_path / "spawned_once", *taps(tmp_path / "spawned"))
    with pytest.raises(ExposureError, match="resume-step"):  # and not a fresh start
        audit(tmp_path / "spawned")
