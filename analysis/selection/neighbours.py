"""Groups of runs as points, so that each can be compared with those most like it."""

from collections.abc import Sequence

import numpy as np

from ..fitting.problem import Array
from ..laws.law import Runs

_COMPARED = 3
# In standard errors. Under the right law, fitting pushes the correlation below 0.
_PATTERN = 1.0


class Neighbours:
    def __init__(self, runs: Runs, groups: Array, inputs: Sequence[str]) -> None:
        from scipy.spatial import KDTree

        self._inputs = [name for name in inputs if name != "multiplicity"]
        _, members, self._sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self._order = np.argsort(members, kind="stable")
        self._tree = KDTree(self.means(self._places(runs).T).T)

    def __len__(self) -> int:
        return len(self._sizes)

    def means(self, values: Array) -> Array:
        """Along the last axis, from rows to groups."""
        firsts = np.cumsum(self._sizes) - self._sizes
        return np.asarray(np.add.reduceat(values[..., self._order], firsts, -1) / self._sizes)

    def nearest(self, runs: Runs, count: int) -> Array:
        """For each of `runs`, the numbers of that many groups."""
        return self._query(np.nan_to_num(self._places(runs), posinf=1e3, neginf=-1e3), count)

    def is_patterned(self, residuals: Array, counts: Array) -> Array:
        """For each draw: whether similar runs are missed alike, as no right law would miss them."""
        near = self._query(self._tree.data, _COMPARED + 1)
        pairs = {(min(a, b), max(a, b)) for a, row in enumerate(near) for b in row if a != b}
        left, right = np.array(sorted(pairs)).T
        is_drawn = self.means(counts) > 0
        with np.errstate(all="ignore"):
            errors = self.means(residuals)
            limit = 2 * np.median(abs(errors), axis=1, keepdims=True)  # against outliers
            errors = np.clip(errors, -limit, limit) * is_drawn
            variance = (errors**2).sum(1) / is_drawn.sum(1)
            chance = variance * np.sqrt((is_drawn[:, left] & is_drawn[:, right]).sum(1))
            return np.asarray((errors[:, left] * errors[:, right]).sum(1) > _PATTERN * chance)

    def _query(self, places: Array, count: int) -> Array:
        return np.asarray(self._tree.query(places, range(1, min(count, len(self)) + 1))[1])

    def _places(self, runs: Runs) -> Array:
        # The two counts of tokens share one axis's worth of distance.
        shared = {"D_unique", "D_total"} if "D_unique" in self._inputs else set()
        with np.errstate(all="ignore"):
            logs = [np.log(runs[name]) * 0.5 ** (0.5 * (name in shared)) for name in self._inputs]
        return np.column_stack(logs)
