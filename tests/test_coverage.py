"""The coverage kernel against an array with a counter for every position."""

from collections import Counter

import numpy as np
import pytest

from exposure import ExposureError
from exposure.analysis.audits.coverage import cover


@pytest.mark.parametrize("seed", range(40))
def test_pieces_are_maximal_runs_of_one_multiplicity(seed):
    rng = np.random.default_rng(seed)
    ids = rng.integers(-(2**63), 2**63, 6) if seed % 2 else np.arange(-2, 4)
    size, far = int(rng.integers(0, 60)), 2**47 * (seed % 3 == 0)
    units, starts = rng.choice(ids, size), rng.integers(0, 30, size) + far
    stops = starts + rng.integers(0, 12, size)
    ranges = zip(units.tolist(), starts.tolist(), stops.tolist(), strict=True)
    seen = Counter((unit, p) for unit, start, stop in ranges for p in range(start, stop))

    pieces = cover(units, starts, stops).pieces.to_pylist()
    assert seen == {
        (p["unit"], i): p["multiplicity"] for p in pieces for i in range(p["start"], p["stop"])
    }
    assert sum(p["stop"] - p["start"] for p in pieces) == len(seen)
    assert all(seen[p["unit"], p["stop"]] != p["multiplicity"] for p in pieces)


def test_positions_too_far_apart_are_refused():
    units = np.arange(2**17) // 2
    starts = np.arange(2**17) % 2 * (2**48 - 1)
    with pytest.raises(ExposureError, match="from the start of each unit"):
        cover(units, starts, starts + 1)
