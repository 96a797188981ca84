"""What a run costs, and which runs a budget buys."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..fitting.problem import Array

AT_CAP = -4.0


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
        """A point is a length, ln(min(T, cap)/U) and ln(T/N), which a listed model ignores.

        At length 0 the budget is spent. At `AT_CAP`, T is the cap if the budget reaches it, and
        below that ln T falls with the length. So each limit is a side of a box, and so is the
        crease where repeats begin.
        """
        length, thrift, ratio = points[..., 0], np.exp(points[..., 1]), np.exp(points[..., 2])
        data, beyond_data = self.data_price / thrift, budget
        if self.data_price:
            cap = np.where(self.data_price * cap < budget, cap, np.inf)  # or it cannot bind
            beyond_data = np.maximum(budget - data * cap, 0)
        if self.models is None:
            square = self.compute_price * self.k * self.active_share / ratio
            uncapped = 2 * budget / (data + np.sqrt(data**2 + 4 * square * budget))
            longest = np.maximum(uncapped, np.sqrt(beyond_data / square))
        else:
            each = self.compute_price * self.models.flops[model]
            longest = np.maximum(budget / (each + data), beyond_data / each)
        knee = np.minimum(cap, longest)
        stretch = np.log(longest / knee) / -AT_CAP
        total = knee * np.exp((length - AT_CAP) * np.where(length > AT_CAP, stretch, 1))
        if self.models is None:
            sizes = total / ratio, self.active_share * total / ratio
        else:
            sizes = self.models.size[model], self.models.active[model]
        return Allocation(*sizes, np.minimum(total, cap) / thrift, total, model)

    def is_possible(self, runs: Allocation) -> Array:
        least = 1 if self.models is None else self.models.batch[runs.model]
        return np.asarray((runs.size >= 1) & (runs.unique >= 1) & (runs.total >= least))
