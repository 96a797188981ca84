"""How often passages were trained on, from how often they were seen whole."""

from collections import Counter

import numpy as np

from exposure.kernels import Array
from exposure.sketch.design import credit

from .samples import Passages

_HOT_SHARE = 1 / 500  # of the run's tokens: too much to rest on one passage of the sparser sample
_LEAST_HOT = 32  # sightings; the hot sample can miss a passage's first few
_MOST_UNMIXED = 128  # above this many sightings, those that were cut are too regular to matter
_ROUNDS = 1000


def multiplicity(counted: Passages, hot: Passages, unique: int, total: int) -> dict[int, int]:
    """Distinct tokens by their multiplicity. The values sum to `unique`."""
    is_hot = hot.times >= max(_LEAST_HOT, _HOT_SHARE * total * counted.rate)
    is_hot &= hot.rate > counted.rate
    exact = _spread(hot, is_hot)
    rest = _spread(counted, ~np.isin(counted.hashes, hot.hashes[is_hot]))
    if rest and sum(exact.values()) < unique:
        scale = (unique - sum(exact.values())) / sum(rest.values())
        rest = Counter({seen: tokens * scale for seen, tokens in rest.items()})
    return _rounded(exact + rest, unique)


def _spread(sample: Passages, chosen: Array) -> Counter[int]:
    tokens, times, offsets = sample.tokens[chosen], sample.times[chosen], sample.offsets[chosen]
    odds, typical = sample.odds[chosen], sample.typical_odds[chosen]
    # Rows that come again as they were repeat each sighting, or each loss, as often as they come.
    alone = (offsets == 1) & (odds > 0)
    usual = _by_count(times[alone], tokens[alone]).most_common(1)
    passes = usual[0][0] if usual and 2 * usual[0][1] > tokens.sum() else 1
    placings, rest = np.divmod(times, passes)
    is_fixed = (typical == 0) | ((odds > 0) & ((placings >= 2 * offsets) | (rest > 0)))
    is_few = ~is_fixed & (rest == 0) & (placings <= _MOST_UNMIXED)
    seen = np.where(is_fixed, times, np.rint(times * (1 + typical))).astype(np.int64)
    spread = _by_count(seen[~is_few], (tokens * credit(odds, offsets))[~is_few])
    if is_few.any():
        mean_odds = np.average(typical[is_few], weights=tokens[is_few])
        unmixed = _unmix(np.bincount(placings[is_few], tokens[is_few])[1:], 1 / (1 + mean_odds))
        spread.update(_by_count(passes * np.arange(1, len(unmixed) + 1), unmixed))
    return spread


def _by_count(counts: Array, tokens: Array) -> Counter[int]:
    values, groups = np.unique(counts, return_inverse=True)
    return Counter(dict(zip(values.tolist(), np.bincount(groups, tokens).tolist(), strict=True)))


def _unmix(observed: Array, chance: float) -> Array:
    """Tokens seen 1, 2, ... times, given those seen whole so often, each time with `chance`.

    This is expectation-maximisation for a mixture of binomials that lack their zeros.
    """
    size = int(len(observed) / chance) + 1 if len(observed) > 1 else 1
    binomial = np.zeros((size + 1, size + 1))  # by true count, and by count seen whole
    binomial[0, 0] = 1
    for count in range(size):
        binomial[count + 1] = (1 - chance) * binomial[count] + chance * np.roll(binomial[count], 1)
    likelihood = binomial[1:, 1:] / (1 - binomial[1:, :1])
    present = np.flatnonzero(observed)
    likelihood, observed = np.ascontiguousarray(likelihood[:, present]), observed[present]
    tokens = np.full(size, observed.sum() / size)
    for _ in range(_ROUNDS):
        tokens = np.maximum(tokens * (likelihood @ (observed / (tokens @ likelihood))), 1e-30)
    return np.asarray(tokens / (1 - binomial[1:, 0]))


def _rounded(spread: Counter[int], total: int) -> dict[int, int]:
    """Whole numbers with the given sum, by largest remainder."""
    if not spread:
        return {}
    counts = sorted(spread)
    shares = np.array([spread[count] for count in counts], float)
    shares *= total / shares.sum()
    whole = np.floor(shares).astype(np.int64)
    whole[np.argsort(whole - shares, kind="stable")[: total - whole.sum()]] += 1
    return {count: tokens for count, tokens in zip(counts, whole.tolist(), strict=True) if tokens}
