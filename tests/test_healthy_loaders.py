"""A few seeds of each healthy loader. benchmarks/healthy.py runs twenty, at both sizes."""

import healthy
import pytest


@pytest.mark.parametrize("case", healthy.CASES)
def test_toy_size(case):
    assert not [a for seed in range(5) for a in healthy.alarms(case, 64, seed, seed % 3 > 0)]


@pytest.mark.parametrize(
    ("case", "with_corpus"), [(healthy.redone_steps, False), (healthy.sampler_padding, True)]
)
def test_100_000_rows(case, with_corpus):
    assert not list(healthy.alarms(case, 100_000, 3, with_corpus))
