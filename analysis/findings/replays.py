"""`resume_replay`: after a resume, the loader gave again what its pass had already given."""

from collections.abc import Iterator, Sequence

import numpy as np

from exposure.kernels import Array

from ..audits.result import Finding, finding
from .chance import UNLIKELY, binomial_tail
from .draws import Draws
from .resumes import CURE, Join
from .skips import evident_skip


def replays(found: Sequence[Join]) -> Iterator[tuple[Finding, Array]]:
    """Each finding, with the draws that it explains."""
    for join in found:
        in_order = _replayed_in_order(join)
        chosen = _replayed_at_random(join, len(found)) if in_order is None else in_order
        if chosen is None:
            continue
        evidence = join.draws.evidence(chosen)
        if in_order is None:
            cause = "The loader skipped the right number of batches, but of another shuffle."
        elif join.left is None:
            cause = "The loader began again, unless a pass ended there and each has the same order."
        else:
            cause = "The loader began again from an earlier position than the checkpoint's."
        message = (
            f"After {join.where}, {evidence['tokens']:,} tokens came again that the unfinished "
            "pass had already trained on."
        )
        details = {"likely_cause": cause, "resume_step": join.resume.step, **evidence}
        yield finding("resume_replay", join.severity, message, CURE, **details), chosen


def _replayed_in_order(join: Join) -> Array | None:
    draws, at = join.draws, join.at
    distances = set()
    if join.left != 0:
        for first in range(at, min(at + 3, join.stop)):  # one may have had no key the last time
            earlier = join.start + np.flatnonzero(draws.key[join.start : at] == draws.key[first])
            distances |= set((draws.slot[first] - draws.slot[earlier[-10:]]).tolist())
    # Random windows have no passes, and a seed that is set again replays the run from its start.
    from_start = int(draws.batch[at]) * draws.frame.ranks * draws.frame.batch_rows
    is_scattered = not draws.only(slice(at)).holds_repeats_back(join.unseen or 0)
    if is_scattered and not (join.before and join.before.dataset_size):
        distances.add(from_start)
    runs = ((_retraced(join, distance), distance) for distance in sorted(distances))
    chosen, distance = max(runs, key=lambda run: len(run[0]), default=(np.arange(0), 0))
    rows = draws.rows(chosen)
    if rows < 2 or at * float(len(draws.firsts)) ** -rows >= UNLIKELY:
        return None
    if _recur(draws, slice(at - 1, at), distance).all():  # it was under way before the resume
        return None
    # A pass that goes through it all again and brings nothing new was a whole one.
    is_whole = distance != from_start or len(chosen) >= 0.98 * at
    return None if join.left is None and is_whole and not is_scattered else chosen


def _retraced(join: Join, distance: int) -> Array:
    """The draws from the resume on that stood `distance` rows earlier, for as long as most did."""
    slots = join.draws.slot
    stop = min(join.stop, int(np.searchsorted(slots, slots[join.at - 1] + distance, "right")))
    again = _recur(join.draws, slice(join.at, stop), distance)
    lead = np.cumsum(np.append(0, again - 0.7))
    return join.at + np.flatnonzero(again[: lead.argmax()])


def _recur(draws: Draws, later: slice, distance: int) -> Array:
    slots, keys = draws.slot[later] - distance, draws.key[later]
    if not len(slots):
        return np.zeros(0, bool)
    earlier = slice(*np.searchsorted(draws.slot, [slots[0], slots[-1] + 1]))
    size = draws.key.max() + 1
    return np.isin(slots * size + keys, draws.slot[earlier] * size + draws.key[earlier])


def _replayed_at_random(join: Join, joins_tested: int) -> Array | None:
    """Far more keys recur across the resume than on either side of it."""
    draws, at, start = join.draws, join.at, join.start
    if not join.left or evident_skip(join):
        return None
    end = join.stop
    if join.after is not None:
        end = draws.first_of(join.after.last_step + 1)
    stop = min(end, at + int(join.left))
    earlier, later = at - start, stop - at
    sources = draws.previous[at:stop]
    chosen = at + np.flatnonzero((start <= sources) & (sources < at))
    by_new_shuffle = later * earlier / (earlier + join.left)
    if len(chosen) < max(by_new_shuffle / 2, 2):
        return None
    if chosen[0] - at > 6 * draws.per_row * later / len(chosen):  # it did not begin at the resume
        return None
    within = earlier - join.distinct(start, at) + int((sources >= at).sum())
    odds = 2 * earlier * later / (earlier + later) ** 2
    weight = 1 / draws.per_row
    chance = binomial_tail(len(chosen) * weight, (len(chosen) + within) * weight, odds)
    is_far_more = len(chosen) * (1 - odds) >= 3 * within * odds
    limit = 100 * UNLIKELY if draws.frame.knows_copies and not within else 10 * UNLIKELY
    if not is_far_more or chance * joins_tested >= limit:
        return None
    # Without a corpus the pass is longer than it seemed. It ends where its own draws recur.
    sources = draws.previous[at:end]
    recur = np.cumsum((sources >= at) - later / (earlier + later) / 3)
    sources = sources[: max(int(recur.argmin()) + 1, later) if join.unseen is None else later]
    return at + np.flatnonzero((start <= sources) & (sources < at))
