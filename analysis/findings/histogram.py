"""How many positions came how many times."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from exposure.kernels import Array


@dataclass(frozen=True)
class Histogram:
    times: Array  # rising
    positions: Array

    @classmethod
    def of(cls, counts: Mapping[int, int]) -> "Histogram":
        return cls(*np.array(sorted(counts.items()), np.int64).T)

    @classmethod
    def of_pieces(cls, times: Array, sizes: Array) -> "Histogram":
        positions = np.bincount(times, sizes).astype(np.int64)
        return cls(np.flatnonzero(positions), positions[positions > 0])

    @cached_property
    def tokens(self) -> Array:
        return np.asarray(self.times * self.positions)

    @cached_property
    def mean(self) -> float:
        return float(self.tokens.sum() / self.positions.sum())

    @cached_property
    def median(self) -> int:
        reached = np.cumsum(self.positions)
        return int(self.times[np.searchsorted(reached, reached[-1] / 2)])

    def tokens_beyond(self, times: int) -> int:
        return int(np.dot(np.maximum(self.times - times, 0), self.positions))

    @cached_property
    def poisson_rate(self) -> float:
        """The nominal epochs with replacement that give this mean among the positions seen."""
        low, high = 0.0, self.mean
        for _ in range(50):
            rate = (low + high) / 2
            low, high = (rate, high) if rate / -math.expm1(-rate) < self.mean else (low, rate)
        return high

    @cached_property
    def poisson_distance(self) -> float:
        """The share of positions that would have to move for it to be Poisson's."""
        rate = self.poisson_rate
        logs = [m * math.log(rate) - rate - math.lgamma(m + 1) for m in self.times.tolist()]
        expected = np.exp(logs) / -math.expm1(-rate)
        return float(1 - np.minimum(expected, self.positions / self.positions.sum()).sum())
