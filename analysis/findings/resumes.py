"""Where a loader stood in its pass when a checkpoint was taken."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from exposure.kernels import Array

from ..audits.result import Severity
from .draws import Draws
from .loading import Resume
from .passes import Pass

CURE = (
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
    phases: Array  # the places at which the corpus's sources begin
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
        left: float = len(draws.firsts) - done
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
    draws: Draws,
    resumes: Sequence[Resume],
    passes: Sequence[Pass],
    phases: Array,
    unseen: float | None,
) -> Iterator[Join]:
    edges = [*(draws.first_of(resume.step + 1) for resume in resumes), len(draws)]
    for resume, at, stop in zip(resumes, edges, edges[1:], strict=False):
        join = Join(draws, resume, at, stop, passes, phases, unseen)
        if 0 < at < stop and not join.redoes_lost_steps:
            yield join
