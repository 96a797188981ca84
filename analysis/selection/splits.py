"""Orders whole groups by scale, and sets the largest aside."""

import math

import numpy as np

from ..fitting.problem import Array

# Scales this close are one budget, and what is left of a run within 5% of its end is no checkpoint.
_SAME_SCALE, _SAME_LENGTH = 1e-3, 0.05
# The largest run then counts e^4 times the smallest, and half of the evidence is kept.
_FOCUS = 4.0


def group_maximum(values: Array, groups: Array) -> Array:
    """For each row, the largest value in its group."""
    largest = np.full(groups.max(initial=0) + 1, -np.inf)
    np.maximum.at(largest, groups, values)
    return np.asarray(largest[groups])


def group_weights(groups: Array) -> Array:
    """Each group counts once, however many seeds and checkpoints it has."""
    return np.asarray(1 / np.bincount(groups)[groups])


def towards_scale(scale: Array, weights: Array) -> Array:
    """The same total weight, moved to the largest runs by their rank, whatever their spacing."""
    order = np.argsort(scale)
    below = np.cumsum(weights[order])[np.searchsorted(scale[order], scale, "right") - 1]
    moved = weights * np.exp(_FOCUS * below / weights.sum())
    return np.asarray(moved * weights.sum() / moved.sum())


def largest(scale: Array, groups: Array, share: float, least: int = 1) -> Array:
    """The rows of the top `share` of groups, each at its largest scale, and of any that tie."""
    if not share or not len(groups):
        return np.zeros(len(groups), bool)
    scale = group_maximum(scale, groups)
    ordered = np.sort(scale[np.unique(groups, return_index=True)[1]])
    count = min(max(math.ceil(round(share * len(ordered), 9)), least), len(ordered))
    return np.asarray(scale >= ordered[-count] * (1 - _SAME_SCALE))


def checkpoints(runs: dict[str, Array], groups: Array) -> Array:
    """Rows that stop short of a longer one of the same model in their group."""
    if not {"N", "D_total"} <= set(runs):
        return np.zeros(len(groups), bool)
    models = np.unique(np.column_stack([groups, runs["N"]]), axis=0, return_inverse=True)[1]
    longest = group_maximum(runs["D_total"], models.ravel())
    return np.asarray(runs["D_total"] < (1 - _SAME_LENGTH) * longest)
