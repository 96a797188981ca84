"""The region that a fit's runs cover."""

from collections.abc import Sequence

import numpy as np

from ..laws.law import Runs
from ..laws.sizes import FLOPS_PER_PARAMETER
from .problem import Array

# Sizes are rounded when written down, which must not put a fitted run outside its own fit.
_SLACK = 1e-3


def support(runs: Runs, inputs: Sequence[str]) -> dict[str, tuple[float, float]]:
    """The lowest and highest value on each axis."""
    return {name: (float(v.min()), float(v.max())) for name, v in axes(runs, inputs).items()}


def outside(fitted: Runs, runs: Runs, inputs: Sequence[str]) -> dict[str, Array]:
    """For each axis that both tables have, which of `runs` lie beyond the fitted ones."""
    beyond = {}
    for name, (known, values) in comparable(fitted, runs, inputs).items():
        low, high = known.min(), known.max()
        beyond[name] = (values < low - _SLACK * abs(low)) | (values > high + _SLACK * abs(high))
    return beyond


def comparable(fitted: Runs, runs: Runs, inputs: Sequence[str]) -> dict[str, tuple[Array, Array]]:
    """For each axis that both tables have, the fitted values and those of `runs`."""
    # A table's own count of FLOPs cannot be compared with 6NT.
    shared = [name for name in runs if name != "C" or name in fitted]
    theirs = axes({name: runs[name] for name in shared}, inputs)
    ours = axes({n: v for n, v in fitted.items() if n != "C" or n in shared}, inputs)
    return {name: (ours[name], theirs[name]) for name in ours if name in theirs}


def axes(runs: Runs, inputs: Sequence[str]) -> dict[str, Array]:
    found = {name: runs[name] for name in inputs if name not in ("D_total", "multiplicity")}
    if "D_total" not in inputs:
        return found
    if "D_unique" in runs:
        found |= {"D_unique": runs["D_unique"], "epochs": runs["D_total"] / runs["D_unique"]}
    else:
        found["D_total"] = runs["D_total"]
    if "C" in runs:
        found["C"] = runs["C"]
    elif "N" in runs:
        active = runs.get("active_params", runs["N"])
        found["C"] = FLOPS_PER_PARAMETER * np.multiply(active, runs["D_total"])
    return found
