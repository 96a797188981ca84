"""`resume_replay` and `resume_skip`: the loader did not go on from where the checkpoint stood."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from exposure.kernels import Array

from ..audits.result import Finding, Severity, finding
from .chance import UNLIKELY, binomial_tail
from .draws import Draws
from .loading import Resume
from .passes import Pass

_CURE = (
    "Save the loader's position with the checkpoint, and restore both together: torchdata's "
    "StatefulDataLoader has state_dict() for it."
)


@dataclass(frozen=True)
class Join:
    """The draws around one resume. `at` is the first after it, and `stop` ends its attempt."""

    draws: Draws
    resume: Resume
    at: int
    stop: int
    passes: Sequence[Pass]
    unseen: float | None  # keys of the corpus that the run never drew; None without one

    @cached_property
    def start(self) -> int:
        """Of the pass that the checkpoint stood in."""
        starts = self.draws.pass_starts
        return int(starts[np.searchsorted(starts, self.at) - 1])

    @cached_property
    def before(self) -> Pass | None:
        return next((p for p in self.passes if p.last_step == self.resume.step), None)

    @cached_property
    def after(self) -> Pass | None:
        return next((p for p in self.passes if p.first_step == self.resume.step + 1), None)

    @cached_property
    def redoes_lost_steps(self) -> bool:
        """It began with what the attempt before had drawn next, so it did as an unbroken run."""
        size = min(len(self.resume.undone), self.stop - self.at, self.draws.per_step)
        again = self.draws.key[self.at : self.at + size]
        return bool(size and np.isin(again, self.resume.undone[:size]).mean() >= 0.75)

    def distinct(self, start: int, stop: int) -> int:
        return int(np.count_nonzero(self.draws.previous[start:stop] < start))

    @cached_property
    def left(self) -> float | None:
        """Keys that the pass had yet to give: 0 if it was over, None if nothing tells."""
        draws, done, before = self.draws, self.distinct(self.start, self.at), self.before
        if before and before.ended:
            return 0
        left = len(draws.firsts) - done
        if self.start:  # earlier passes show how much the loader has, whatever the corpus holds
            earlier = draws.pass_starts[: np.searchsorted(draws.pass_starts, self.start) + 1]
            size = max(
                self.distinct(a, b) for a, b in zip(earlier[-4:-1], earlier[-4:][1:], strict=False)
            )
            return left if size - done > draws.allowance else 0
        if before and before.dataset_size and not before.is_resumed:
            unread = (before.dataset_size - before.rows) * draws.frame.rate
            return max(left, unread) if unread > draws.allowance else 0
        new = np.setdiff1d(self.resume.undone, draws.key[: self.at])
        left = max(left + (self.unseen or 0), len(new))
        if left > draws.allowance:
            return left
        return 0 if self.unseen is not None or left else None

    @property
    def severity(self) -> Severity:
        return "warning" if self.resume.is_fork else "error"

    @property
    def where(self) -> str:
        return f"the {'fork' if self.resume.is_fork else 'resume'} from step {self.resume.step:,}"


def joins(
    draws: Draws, resumes: Sequence[Resume], passes: Sequence[Pass], unseen: float | None
) -> Iterator[Join]:
    edges = [*np.searchsorted(draws.step, [r.step for r in resumes], "right").tolist(), len(draws)]
    for resume, at, stop in zip(resumes, edges, edges[1:], strict=False):
        join = Join(draws, resume, at, stop, passes, unseen)
        if 0 < at < stop and not join.redoes_lost_steps:
            yield join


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
        yield finding("resume_replay", join.severity, message, _CURE, **details), chosen


def _replayed_in_order(join: Join) -> Array | None:
    draws, at = join.draws, join.at
    keys = draws.key
    origins = (join.start + np.flatnonzero(keys[join.start : at] == keys[at]))[-20:].tolist()
    if join.left == 0:
        origins = []
    # Random windows have no passes, and a seed that is set again replays the run from its start.
    if join.start and draws.repeats[: draws.pass_starts[1]].mean() > 0.2:
        origins.append(0)
    length, origin = max(((_agreement(join, origin), origin) for origin in origins), default=(0, 0))
    chosen = np.arange(at, at + length)
    rows = draws.rows(chosen)
    if rows < 2 or at * float(len(draws.firsts)) ** -rows >= UNLIKELY:
        return None
    if origin and keys[origin - 1] == keys[at - 1]:  # the repeat was under way before the resume
        return None
    # A pass that goes through it all again and brings nothing new was a whole one.
    return None if join.left is None and (origin or length == at) else chosen


def _agreement(join: Join, origin: int) -> int:
    size, keys = min(join.at - origin, join.stop - join.at), join.draws.key
    differs = keys[origin : origin + size] != keys[join.at : join.at + size]
    return int(differs.argmax()) if differs.any() else size


def _replayed_at_random(join: Join, joins_tested: int) -> Array | None:
    """Far more keys recur across the resume than on either side of it."""
    draws, at, start = join.draws, join.at, join.start
    if not join.left:
        return None
    end = join.stop
    if join.after is not None:
        end = int(np.searchsorted(draws.step, join.after.last_step, "right"))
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


def skips(found: Sequence[Join], has_passes: bool, unseen_tokens: int) -> Iterator[Finding]:
    """Without `has_passes`, as with replacement, no data is due in any one stretch."""
    for join in found:
        missed = _past_lost_steps(join) or _jump_in_corpus(join)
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
            _CURE,
            likely_cause="Its saved position counts batches fetched ahead, or it skipped twice.",
            resume_step=join.resume.step,
            **dict.fromkeys(("first_step", "last_step"), int(draws.step[join.at])),
            ranks=np.unique(draws.rank[join.at : join.stop]).tolist(),
            tokens=tokens,
            share=tokens / (tokens + draws.frame.total),
            wasted_share=0.0,
            sampled=not is_exact,
        )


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
    if not draws.is_in_corpus_order:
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
