"""`same_order`: every pass goes through the data in the order of the one before."""

from collections.abc import Iterator

import numpy as np

from ..audits.result import Finding, finding
from .chance import UNLIKELY, binomial_tail
from .draws import Draws

_MOST_REPEATS = 0.6
# Of the distinct data, by whether its duplicates are known: a copied folder repeats in order too.
_MATERIAL = {True: 0.05, False: 0.5}


def same_order(draws: Draws) -> Iterator[Finding]:
    own_row = draws.batch * draws.frame.batch_rows + draws.row
    lags = own_row - own_row[draws.previous]
    chosen, odds = np.zeros(len(draws), bool), 0.0
    for mine in draws.by_rank(draws.repeats & (draws.rank == draws.rank[draws.previous])):
        period = int(np.median(lags[mine]))
        # A stream that runs on into its next pass drifts by a row, and a skipped step by a batch.
        drift = int(period >= 32)
        near = np.abs(lags[mine] - period) <= drift + period // 50
        steady = np.abs(np.diff(lags[mine], prepend=period)) <= drift
        chosen[mine] = near & steady
        odds = max(odds, (1 + 2 * drift) / max(period, 1))
    count, distinct = int(chosen.sum()), len(draws.firsts)
    least = max(_MOST_REPEATS * draws.repeats.sum(), _MATERIAL[draws.frame.knows_copies] * distinct)
    # The order within one update is of no account.
    if count < max(least, draws.frame.ranks) or distinct <= draws.per_step:
        return
    if binomial_tail(draws.rows(chosen), draws.rows(draws.repeats), min(odds, 0.99)) >= UNLIKELY:
        return
    again = draws.repeats & (np.arange(len(draws)) >= chosen.argmax())
    evidence = draws.evidence(again, wasted=False)
    if draws.is_in_corpus_order:
        cause = "The loader does not shuffle."
    else:
        cause = (
            "set_epoch is never called, or persistent workers keep the epoch that they began in."
        )
    yield finding(
        "same_order",
        "warning" if draws.is_in_corpus_order else "error",
        f"From step {evidence['first_step']:,}, the data came in the same order as in the pass "
        "before.",
        "Shuffle anew for each pass: call set_epoch(epoch) on the sampler or dataset, in a way that "
        "reaches the workers. If the order is meant to be fixed, declare fixed-order.",
        likely_cause=cause,
        **evidence,
    )
