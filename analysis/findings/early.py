"""Data that came again before its pass was over: `early_repeat` and `rank_overlap`.

Duplicates in the data and sampling with replacement repeat early too, but at random places. So each
test looks for a regularity that chance does not give.
"""

from collections.abc import Callable

import numpy as np

from exposure.kernels import Array
from exposure.ledger.intent import Intent

from ..audits.result import Finding, Severity, finding
from .chance import UNLIKELY, binomial_tail
from .draws import Draws

# The share of draws that must be repeats, by whether the data's own duplicates are known.
_MATERIAL = {True: 0.02, False: 0.4}
_MOST_OF_A_RANK = 0.75
_MOST_KEYS = 0.7
_POISSON_PEAK = 0.33  # with replacement, no count above 1 holds more of the keys than this


def early_repeats(draws: Draws, intent: Intent, even_sources: bool) -> tuple[list[Finding], Draws]:
    """The findings, and the draws without the repeats that they explain."""
    tests: list[Callable[[Draws], Array | None]] = [_echoes, _echoes, _on_other_ranks]
    if even_sources:
        tests.append(_all_several_times)
    found: dict[str, Array] = {}
    left, numbers = draws, np.arange(len(draws))
    overlaps = mixes_passes = False
    for test in tests:
        if (chosen := test(left)) is None:
            continue
        sources = left.previous[chosen]
        is_across = (
            test is _on_other_ranks or np.mean(left.rank[sources] != left.rank[chosen]) > 0.9
        )
        is_overlap = _are_windows(left, np.flatnonzero(chosen))
        code = "rank_overlap" if is_across and not is_overlap else "early_repeat"
        if code == "early_repeat" and code not in found:
            overlaps, mixes_passes = bool(is_overlap), test is _all_several_times
        found[code] = np.union1d(found.get(code, numbers[:0]), numbers[chosen])
        left, numbers = left.only(~chosen), numbers[~chosen]
    findings = []
    if "rank_overlap" in found:
        findings.append(_rank_overlap(draws, found["rank_overlap"]))
    if "early_repeat" in found:
        times = len(draws) / len(draws.firsts)
        is_declared = (mixes_passes or overlaps) and (intent.epochs or 0) >= times - 0.05
        severity: Severity = "info" if is_declared else "warning" if overlaps else "error"
        findings.append(_early_repeat(draws, found["early_repeat"], severity, overlaps))
    return findings, left


def _are_windows(draws: Draws, chosen: Array) -> bool:
    """The repeats stand elsewhere in their rows, amid the same text as before."""
    sources, last = draws.previous[chosen], len(draws) - 1
    follows = draws.key[np.minimum(chosen + 1, last)] == draws.key[sources + 1]
    is_amid = (
        follows | (draws.key[chosen - 1] == draws.key[sources - 1]) | (draws.start[chosen] > 0)
    )
    return bool(np.mean(is_amid & (draws.offset[chosen] != draws.offset[sources])) > 0.5)


def _echoes(draws: Draws) -> Array | None:
    """Repeats at one fixed distance, with new data still arriving between them."""
    wraps = draws.rank < draws.rank[draws.previous]  # to the next batch, which is another fault
    lags = draws.repeats * (2 * (draws.slot - draws.slot[draws.previous]) + wraps)
    if not lags.any():
        return None
    values, times = np.unique(lags[lags > 0], return_counts=True)
    chosen: Array = lags == values[times.argmax()]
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


def _on_other_ranks(draws: Draws) -> Array | None:
    """Each rank goes through the same data in an order of its own."""
    ranks, opening = draws.frame.ranks, draws.only(slice(draws.opening))
    later = opening.repeats & (opening.batch > opening.batch[opening.previous])
    if ranks == 1 or later.mean() < 0.7 * _MATERIAL[draws.frame.knows_copies]:
        return None
    # Keys with more sightings than there are ranks must meet on one, whatever the loader does.
    times = np.bincount(opening.key)
    few = (times[opening.key] <= ranks) & (opening.copies == 1)
    pairs = _pairs(opening.key[few])
    apart = pairs - _pairs(opening.key[few] * ranks + opening.rank[few])
    weight = 1 / draws.per_row
    chance = binomial_tail(apart * weight, pairs * weight, 1 - 1 / ranks)
    if chance >= UNLIKELY or pairs - apart > 0.5 * pairs / ranks:
        return None
    # The n-th sighting of a key on a rank belongs to that rank's n-th pass.
    on_rank = _sighting(draws.key * ranks + draws.rank)
    return np.asarray(draws.repeats & (_sighting(draws.key * (on_rank.max() + 1) + on_rank) > 0))


def _all_several_times(draws: Draws) -> Array | None:
    """Nearly every key comes equally often, and the passes are mixed together."""
    single = draws.copies == 1
    times = np.bincount(draws.key[single], minlength=draws.key.max() + 1)
    keys_by_times = np.bincount(times)[1:]
    if not keys_by_times.size or (usual := keys_by_times.argmax() + 1) == 1:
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


def _rank_overlap(draws: Draws, chosen: Array) -> Finding:
    evidence = draws.evidence(chosen)
    evidence["ranks"] = np.union1d(evidence["ranks"], draws.rank[draws.previous[chosen]]).tolist()
    return finding(
        "rank_overlap",
        "error",
        f"{len(evidence['ranks']):,} ranks trained on the same data: {evidence['share']:.0%} of "
        "the tokens had already gone to another rank in that pass.",
        "Give each rank its own shard, with DistributedSampler or split_dataset_by_node. If these "
        "ranks share a batch on purpose, as tensor-parallel peers do, pass mesh= to the recorder.",
        likely_cause="The dataset is not divided among the ranks, or they share one random seed.",
        **evidence,
    )


def _early_repeat(draws: Draws, chosen: Array, severity: Severity, overlaps: bool) -> Finding:
    evidence = draws.evidence(chosen)
    distance = int(np.median(draws.batch[chosen] - draws.batch[draws.previous[chosen]]))
    when = {0: "in the same batch", 1: "one batch later"}.get(
        distance, f"{distance:,} batches later"
    )
    if overlaps:
        cause = "Rows seem to be windows that overlap, so each position is in several."
        fix = "Move each window on by its whole length, or declare the epochs that this amounts to."
    else:
        cause = "Every DataLoader worker reads the whole dataset, or has the same random state."
        fix = (
            "Divide an IterableDataset by torch.utils.data.get_worker_info(), and seed its random "
            "generators from the worker's seed."
        )
    return finding(
        "early_repeat",
        severity,
        f"{evidence['share']:.0%} of the tokens are repeats that came before the pass was over, "
        f"typically {when}.",
        fix,
        likely_cause=cause,
        batches_later=distance,
        **evidence,
    )
