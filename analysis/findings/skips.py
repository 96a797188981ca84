"""`resume_skip`: after a resume, the loader passed over data that was next in line."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..audits.result import Finding, finding
from .chance import UNLIKELY
from .resumes import CURE, Join


def skips(found: Sequence[Join], has_passes: bool, unseen_tokens: int) -> Iterator[Finding]:
    """Without `has_passes`, as with replacement, no data is due in any one stretch."""
    for join in found:
        missed = evident_skip(join)
        if not missed and has_passes:
            missed = _short_pass(join)
        if not missed:
            continue
        draws = join.draws
        is_exact = not draws.frame.sampled and round(missed) == join.unseen  # they never came
        tokens = unseen_tokens if is_exact else round(missed * float(draws.tokens.mean()))
        yield finding(
            "resume_skip",
            join.severity,
            f"At {join.where}, the loader passed over {'' if is_exact else 'about '}{tokens:,} "
            "tokens that were next in line.",
            CURE,
            likely_cause="Its saved position counts batches fetched ahead, or it skipped twice.",
            resume_step=join.resume.step,
            **dict.fromkeys(("first_step", "last_step"), int(draws.step[join.at])),
            ranks=np.unique(draws.rank[join.at : join.stop]).tolist(),
            tokens=tokens,
            share=tokens / (tokens + draws.frame.total),
            wasted_share=0.0,
            sampled=not is_exact,
        )


def evident_skip(join: Join) -> float:
    """The draws that were passed over, where the first ones after the resume show it."""
    return _past_lost_steps(join) or _jump_in_corpus(join)


def _past_lost_steps(join: Join) -> int:
    """It began partway into what the attempt before had drawn after the checkpoint."""
    undone, keys = join.resume.undone, join.draws.key[join.at : join.stop]
    for offset in np.flatnonzero(undone == keys[0])[:20].tolist():
        size = min(len(undone) - offset, len(keys))
        rows = join.draws.rows(slice(join.at, join.at + size))
        is_chance = len(undone) * float(len(join.draws.firsts)) ** -rows >= 10 * UNLIKELY
        if not is_chance and (undone[offset : offset + size] == keys[:size]).all():
            return int(offset)
    return 0


def _jump_in_corpus(join: Join) -> float:
    """A run in the corpus's order leaps further at the resume than anywhere else."""
    draws = join.draws
    first_step = slice(join.at, draws.first_of(draws.step[join.at] + 1))
    if not draws.is_in_corpus_order or np.isin(draws.place[first_step], join.phases).any():
        return 0
    near = draws.only(slice(join.start, join.stop))
    at, missed = join.at - join.start, 0.0
    for mine in near.by_rank(np.ones(len(near), bool)):
        single = np.flatnonzero(near.copies[mine] == 1)
        # A later copy of a document stands in the corpus too, so its draw accounts for a place.
        gaps = np.diff(near.place[mine[single]]) / np.diff(single)
        edge = int(np.searchsorted(mine[single], at)) - 1
        others = np.delete(gaps, edge) if 0 <= edge < len(gaps) else gaps[:0]
        if (others > 0).sum() >= 4 and gaps[edge] > 1.5 * others.max():
            strides = gaps[edge] / others[others > 0].mean() - 1
            missed += strides * (single[edge + 1] - single[edge])
    return missed if missed >= 0.5 * len(near) / (near.batch[-1] - near.batch[0] + 1) else 0


def _short_pass(join: Join) -> float:
    """The pass that the resume continued lacks data that it should have held."""
    draws, starts, before, after = join.draws, join.draws.pass_starts, join.before, join.after
    if before and before.ended:
        return 0
    if before and after and after.ended and before.dataset_size and not before.is_resumed:
        missed = (before.dataset_size - before.rows - after.rows) * draws.frame.rate
        return missed if missed > draws.allowance else 0
    edges = [0, *starts.tolist(), len(draws), len(draws)]
    number = int(np.searchsorted(starts, join.start))
    earlier, start, stop, later = edges[number : number + 4]
    if stop == len(draws) and not (after and after.ended):
        return 0
    held = draws.key[start:stop]
    is_old = np.isin(draws.key[stop:later], held)
    # Data that joins only after the next pass has gone through the rest is a new phase.
    coming = draws.key[stop : stop + len(np.trim_zeros(is_old, "b"))]
    missed = len(np.setdiff1d(np.union1d(coming, draws.key[earlier:start]), held))
    if not start and stop == len(draws):
        missed += join.unseen or 0
    return missed if missed > draws.allowance else 0
