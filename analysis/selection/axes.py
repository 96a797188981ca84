"""The axes along which runs grow, and how far a target lies beyond the fitted runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..fitting.problem import Array
from ..fitting.support import axes, comparable
from ..laws.law import Runs


def broadcast(columns: Mapping[str, Any], inputs: Sequence[str]) -> dict[str, Array]:
    """The numeric columns that place a run, in one shape."""
    names = [n for n in (*inputs, "active_params", "C") if n in columns and n != "multiplicity"]
    arrays = np.broadcast_arrays(*(np.asarray(columns[name], float) for name in names))
    return dict(zip(names, arrays, strict=True))


def paired(fitted: Runs, runs: Runs, inputs: Sequence[str]) -> dict[str, tuple[Array, Array]]:
    """For each axis, the fitted values and those of `runs`."""
    return comparable(fitted, broadcast(runs, inputs), inputs)


def distances(fitted: Runs, runs: Runs, inputs: Sequence[str]) -> dict[str, dict[str, Array]]:
    """`log` is ln(target/largest). `relative` is that over ln(largest/smallest), or else NaN."""
    found = {}
    for name, (ours, theirs) in paired(fitted, runs, inputs).items():
        beyond, span = np.log(theirs / ours.max()), np.log(ours.max() / ours.min())
        found[name] = {"log": beyond, "relative": beyond / (span if span > 1e-3 else np.nan)}
    return found


def farthest(fitted: Runs, runs: Runs, inputs: Sequence[str]) -> Array:
    """ln(target/largest) on the axis where that is most."""
    return np.asarray(np.max([d["log"] for d in distances(fitted, runs, inputs).values()], axis=0))


def scale_of(runs: Runs, inputs: Sequence[str], by: str = "compute") -> Array:
    """What orders the runs. A law without tokens has its first column, such as x, for compute."""
    found = axes(runs, inputs)
    return found["D_unique" if by == "unique" else "C" if "C" in found else next(iter(found))]
