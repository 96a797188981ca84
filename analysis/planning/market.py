"""What a run costs, and which runs a budget buys."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..fitting.problem import Array


class Allocation(NamedTuple):
    """Arrays that broadcast. `model` is a row of the user's list, or 0 without one."""

    size: Array  # N, as the law counts it
    active: Array
    unique: Array
    total: Array
    model: Array

    def columns(self) -> dict[str, Array]:
        return dict(zip(("N", "active_params", "D_unique", "D_total"), self, strict=False))

    def take(self, index: Any) -> "Allocation":
        return Allocation(*(column[index] for column in np.broadcast_arrays(*self)))


@dataclass(frozen=True, eq=False)
class Models:
    """Those that the user can build."""

    names: list[str]
    size: Array
    active: Array
    flops: Array  # for each token
    batch: Array  # tokens in a step; 1 if not given


@dataclass(frozen=True)
class Market:
    """cost = data_price * U + compute_price * FLOPs. Without prices, a cost is in FLOPs."""

    k: float  # FLOPs for each token and active parameter
    cap: float = np.inf
    data_price: float = 0.0
    compute_price: float = 1.0
    models: Models | None = None
    active_share: float = 1.0  # of N, in a model that is not listed

    def flops(self, runs: Allocation) -> Array:
        each = self.k * runs.active if self.models is None else self.models.flops[runs.model]
        return np.asarray(each * runs.total)

    def cost(self, runs: Allocation) -> Array:
        return self.data_price * runs.unique + self.compute_price * self.flops(runs)

    def describe(self, runs: Allocation) -> dict[str, Any]:
        return {
            "N": runs.size,
            "D_total": runs.total,
            "D_unique": runs.unique,
            "epochs": runs.total / runs.unique,
            "C": self.flops(runs),
            "cost": self.cost(runs),
        }

    def buy(self, points: Array, budget: Any, model: Any, cap: Any) -> Allocation:
        """A point is the logs of the share spent, of the epochs, and of T/N.

        In those terms every limit but the cap is a side of a box. The cap adds epochs where it
        binds, and a listed model has no use for T/N.
        """
        share, epochs, ratio = np.exp(np.moveaxis(points, -1, 0))
        spent, data = budget * share, self.data_price / epochs
        beyond_data = np.maximum(spent - self.data_price * cap, 0) if self.data_price else spent
        if self.models is None:
            square = self.compute_price * self.k * self.active_share / ratio
            uncapped = 2 * spent / (data + np.sqrt(data**2 + 4 * square * spent))
            total = np.maximum(uncapped, np.sqrt(beyond_data / square))
            sizes = total / ratio, self.active_share * total / ratio
        else:
            each = self.compute_price * self.models.flops[model]
            total = np.maximum(spent / (each + data), beyond_data / each)
            sizes = self.models.size[model], self.models.active[model]
        return Allocation(*sizes, np.minimum(total / epochs, cap), total, model)

    def is_possible(self, runs: Allocation) -> Array:
        least = 1 if self.models is None else self.models.batch[runs.model]
        return np.asarray((runs.size >= 1) & (runs.unique >= 1) & (runs.total >= least))
