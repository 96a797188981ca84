"""Regularities among early repeats. Each test gives the draws that it explains, or None.

Duplicates in the data and sampling with replacement repeat early too, but at random places.
"""

from collections.abc import Sequence

import numpy as np

from exposure.kernels import Array

from .chance import UNLIKELY, binomial_tail
from .draws import Draws

# The share of draws that must be repeats, by whether the data's own duplicates are known.
_MATERIAL = {True: 0.02, False: 0.4}
_MOST_OF_A_RANK = 0.75
_MOST_KEYS = 0.7
_POISSON_PEAK = 0.33  # with replacement, no count above 1 holds more of the keys than this


def are_windows(draws: Draws, chosen: Array) -> bool:
    """The repeats stand elsewhere in their rows, amid the same text as before."""
    sources, last = draws.previous[chosen], len(draws) - 1
    follows = draws.key[np.minimum(chosen + 1, last)] == draws.key[sources + 1]
    is_amid = (
        follows | (draws.key[chosen - 1] == draws.key[sources - 1]) | (draws.start[chosen] > 0)
    )
    return bool(np.mean(is_amid & (draws.offset[chosen] != draws.offset[sources])) > 0.5)


def echoes(draws: Draws) -> Array | None:
    """Repeats at one fixed distance, with new data still arriving between them."""
    wraps = draws.rank < draws.rank[draws.previous]  # to the next batch, which is another fault
    lags = draws.repeats * (2 * (draws.slot - draws.slot[draws.previous]) + wraps)
    if not lags.any():
        return None
    values, times = np.unique(lags[lags > 0], return_counts=True)
    chosen: Array = lags == values[times.argmax()]
    if np.count_nonzero(np.abs(lags[lags > 0] - values[times.argmax()]) <= 8) > 2 * times.max():
        return None  # the top of a hill, as when a source is cycled at a random pace
    first, last = np.flatnonzero(chosen)[[0, -1]]
    is_one_batch = (draws.batch[chosen] == draws.batch[draws.previous[chosen]]).all()
    between = np.diff(np.searchsorted(draws.firsts, [first, last]))[0]
    if between < len(draws.firsts) / 4 and not (is_one_batch and draws.frame.ranks > 1):
        return None
    by_rank = np.bincount(draws.rank, chosen) / np.maximum(np.bincount(draws.rank), 1)
    if chosen.mean() < _MATERIAL[draws.frame.knows_copies] and by_rank.max() < _MOST_OF_A_RANK:
        return None
    # In any order, this is how often a row would equal the one that stood so far before it.
    times_seen = np.bincount(draws.key)
    odds = np.dot(times_seen, times_seen - 1.0) / len(draws) ** 2 * draws.per_row
    chance = len(values) * binomial_tail(draws.rows(chosen), draws.rows(), min(odds, 0.99))
    return chosen if chance < UNLIKELY else None


def on_other_ranks(draws: Draws, pass_steps: Sequence[int]) -> Array | None:
    """Each rank goes through the same data, or takes its share of it, in an order of its own."""
    if draws.frame.ranks == 1:
        return None
    if _keeps_apart(draws.only(slice(draws.opening))):
        # The n-th sighting of a key on a rank belongs to that rank's n-th pass.
        passes = _sighting(draws.key * draws.frame.ranks + draws.rank)
        known = len(draws)
    # Shares of different shuffles leave a third of the data to later passes.
    elif _keeps_apart(draws.only(slice(known := int(draws.firsts[len(draws.firsts) * 3 // 5])))):
        passes = np.searchsorted(pass_steps, draws.step, "right")
        known = len(draws) if pass_steps else known
    else:
        return None
    again = _sighting(draws.key * (passes.max() + 1) + passes) >= draws.copies
    return np.asarray(again & (np.arange(len(draws)) < known))


def _keeps_apart(draws: Draws) -> bool:
    """Its repeats are on other ranks, and far too seldom on their own."""
    ranks = draws.frame.ranks
    later = draws.repeats & (draws.batch > draws.batch[draws.previous])
    if not later.any() or later.mean() < _MATERIAL[draws.frame.knows_copies] / 3:
        return False
    # Keys with more sightings than there are ranks must meet on one, whatever the loader does.
    few = (np.bincount(draws.key)[draws.key] <= ranks) & (draws.copies == 1)
    pairs = _pairs(draws.key[few])
    together = _pairs(draws.key[few] * ranks + draws.rank[few])
    chance = binomial_tail((pairs - together) / draws.per_row, pairs / draws.per_row, 1 - 1 / ranks)
    return chance < UNLIKELY and together <= 0.5 * pairs / ranks


def all_several_times(draws: Draws) -> Array | None:
    """Nearly every key comes equally often, and the passes are mixed together."""
    single = draws.copies == 1
    times = np.bincount(draws.key[single], minlength=draws.key.max() + 1)
    keys_by_times = np.bincount(times)[1:]
    if not keys_by_times.size or (usual := int(keys_by_times.argmax()) + 1) == 1:
        return None
    alike, keys = keys_by_times.max() / draws.per_row, keys_by_times.sum() / draws.per_row
    if alike < _MOST_KEYS * keys or binomial_tail(alike, keys, _POISSON_PEAK) >= UNLIKELY:
        return None
    # Two shuffles mixed together have 18% repeats by the time that 60% of the keys have come.
    early = draws.firsts[len(draws.firsts) * 3 // 5]
    typical = draws.repeats[:early][times[draws.key[:early]] == usual]
    if early > draws.opening or typical.sum() < max(0.08 * len(typical), 2 * draws.per_row):
        return None
    # Later passes cannot be told apart, so the evidence is the first's.
    return np.asarray(draws.repeats & (np.arange(len(draws)) <= _first_pass_end(draws, usual)))


def _first_pass_end(draws: Draws, usual: int) -> int:
    """A pass holds each key a whole number of times, and ends after the last new one."""
    times = -(-draws.opening // len(draws.firsts))
    return min(max(times, 2), usual) * len(draws.firsts) - 1


def _pairs(keys: Array) -> int:
    times = np.unique(keys, return_counts=True)[1]
    return int(np.dot(times, times - 1)) // 2


def _sighting(keys: Array) -> Array:
    """How many equal keys came before each."""
    order = np.argsort(keys, kind="stable")
    numbers = np.empty(len(keys), np.int64)
    numbers[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return numbers
