"""`same_order`: every pass goes through the data in the order of the one before."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..audits.result import Finding, finding
from .chance import UNLIKELY, binomial_tail
from .draws import Draws
from .passes import Pass

_MOST_REPEATS = 0.6
# Of the distinct data, by whether its duplicates are known: a copied folder repeats in order too.
_MATERIAL = {True: 0.05, False: 0.5}
_STUCK_STEPS = 10


def stuck(draws: Draws, passes: Sequence[Pass], unseen: float | None) -> Iterator[Finding]:
    """Every step has the same batch. That is sound only if there is no other data."""
    steps = draws.step[-1] - draws.step[0] + 1
    is_one_batch = (
        len(draws.firsts) <= draws.per_step and len(draws) >= 0.9 * steps * draws.per_step
    )
    if not is_one_batch or steps < _STUCK_STEPS or draws.frame.rate < 1:
        return
    sizes = [known.dataset_size or 0 for known in passes]
    has_more = max(unseen or 0, max(sizes, default=0) - draws.per_step) >= draws.per_step
    if not has_more and (unseen is not None or any(known.ended for known in passes)):
        return
    yield finding(
        "early_repeat",
        "error" if has_more else "warning",
        f"All {steps:,} steps trained on the same batch.",
        "Make the iterator once, outside the loop. If it is meant, declare fixed-order.",
        likely_cause="The loop calls next(iter(loader)) at each step, or resets its seed.",
        **draws.evidence(draws.repeats),
    )


def same_order(draws: Draws, passes: Sequence[Pass]) -> Iterator[Finding]:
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
    starts = [draws.first_of(known.first_step) for known in passes[1:] if not known.is_resumed]
    is_new_pass = bool(starts) and chosen[min(starts) :].sum() >= 0.9 * chosen.sum()
    least = _MATERIAL[draws.frame.knows_copies or is_new_pass] * (usual & ~repeats).sum()
    least = max(least, _MOST_REPEATS * repeats.sum(), draws.frame.ranks)
    # The order within one update is of no account.
    if chosen.sum() < least or len(draws.firsts) <= draws.per_step:
        return
    if binomial_tail(draws.rows(chosen), draws.rows(repeats), min(odds, 0.99)) >= UNLIKELY:
        return
    first = int(chosen.argmax())
    began = max((at for at in draws.pass_starts[1:] if at <= first), default=first)
    evidence = draws.evidence(slice(began, None), wasted=False)
    is_sequential = bool(passes) and all(known.sequential for known in passes)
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
