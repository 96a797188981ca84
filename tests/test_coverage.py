"""The coverage kernel against an array with a counter for every position."""

from collections import Counter

import numpy as np
import pytest

from exposure import ExposureError
from exposure.analysis.audits.coverage import CERTAIN, GUESSED, INFERRED, SETTLED, cover


@pytest.mark.parametrize("seed", range(40))
def test_pieces_are_maximal_runs_of_one_multiplicity(seed):
    rng = np.random.default_rng(seed)
    ids = rng.integers(-(2**63), 2**63, 6) if seed % 2 else np.arange(-2, 4)
    size, far = int(rng.integers(0, 60)), 2**47 * (seed % 3 == 0)
    units, starts = rng.choice(ids, size), rng.integers(0, 30, size) + far
    stops = starts + rng.integers(0, 12, size)
    grades = rng.integers(0, 4, size, np.int8)
    ranges = np.column_stack([units, starts, stops, grades]).tolist()

    def positions(*kinds):
        return Counter((u, p) for u, a, b, grade in ranges if grade in kinds for p in range(a, b))

    coverage, seen = (
        cover(units, starts, stops, grades, np.zeros(size, np.int32)),
        positions(CERTAIN, INFERRED, GUESSED),
    )
    for column, kinds in (
        ("unique_certain", [CERTAIN]),
        ("unique_with_inferred", [CERTAIN, INFERRED, SETTLED]),
    ):
        found = Counter({unit["unit"]: unit[column] for unit in coverage.units.to_pylist()})
        assert found == Counter(unit for unit, _ in positions(*kinds))
    pieces = coverage.pieces.to_pylist()
    assert seen == {
        (p["unit"], i): p["multiplicity"] for p in pieces for i in range(p["start"], p["stop"])
    }
    assert sum(p["stop"] - p["start"] for p in pieces) == len(seen)
    assert all(seen[p["unit"], p["stop"]] != p["multiplicity"] for p in pieces)


def test_positions_too_far_apart_are_refused():
    units = np.arange(2**17) // 2
    starts = np.arange(2**17) % 2 * (2**48 - 1)
    with pytest.raises(ExposureError, match="from the start of each unit"):
        cover(units, starts, starts + 1, *(np.zeros(len(units), t) for t in (np.int8, np.int32)))
