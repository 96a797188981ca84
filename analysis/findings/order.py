"""`same_order`: every pass goes through the data in the order of the one before."""

from collections.abc import Iterator

import numpy as np

from ..audits.result import Finding, finding
from .chance import UNLIKELY, binomial_tail
from .draws import Draws

_MOST_REPEATS = 0.6
# Of the distinct data, by whether its duplicates are known: a copied folder repeats in order too.
_MATERIAL = {True: 0.05, False: 0.5}


def same_order(draws: Draws, is_sequential: bool) -> Iterator[Finding]:
    """`is_sequential`: the loader was seen not to shuffle, so this may well be meant."""
    own_row = draws.batch * draws.frame.batch_rows + draws.row
    lags = own_row - own_row[draws.previous]
    chosen, odds = np.zeros(len(draws), bool), 0.0
    # A duplicate's last sighting may be of its twin, so go by keys that came as often as most.
    times = np.bincount(draws.key)[draws.key] / draws.copies
    usual = times <= max(np.ceil(np.median(times[draws.firsts])), 2)
    repeats = draws.repeats & usual
    for mine in draws.by_rank(repeats & (draws.rank == draws.rank[draws.previous])):
        period = int(np.median(lags[mine]))
        # A stream that runs on into its next pass drifts by a row, and a skipped step by a batch.
        drift = int(period >= 32)
        near = np.abs(lags[mine] - period) <= drift + period // 50
        steady = np.abs(np.diff(lags[mine], prepend=period)) <= drift
        chosen[mine] = near & steady
        odds = max(odds, (1 + 2 * drift) / max(period, 1))
    least = _MATERIAL[draws.frame.knows_copies] * (usual & ~repeats).sum()
    least = max(least, _MOST_REPEATS * repeats.sum(), draws.frame.ranks)
    # The order within one update is of no account.
    if chosen.sum() < least or len(draws.firsts) <= draws.per_step:
        return
    if binomial_tail(draws.rows(chosen), draws.rows(repeats), min(odds, 0.99)) >= UNLIKELY:
        return
    first = int(chosen.argmax())
    began = max((at for at in draws.pass_starts[1:] if at <= first), default=first)
    evidence = draws.evidence(slice(began, None), wasted=False)
    if is_sequential := is_sequential or draws.is_in_corpus_order:
        cause = "The loader does not shuffle."
    else:
        cause = "Each pass starts from the same random state, as when set_epoch never arrives."
    yield finding(
        "same_order",
        "warning" if is_sequential else "error",
        f"From step {evidence['first_step']:,}, the data came in the same order as in the pass "
        "before.",
        "Shuffle anew for each pass: call set_epoch(epoch) on the sampler or dataset, in a way "
        "that reaches the workers. If a fixed order is meant, declare fixed-order.",
        likely_cause=cause,
        **evidence,
    )
