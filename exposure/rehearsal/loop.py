"""The training loop of one rank in one attempt, without the training."""

import itertools
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..errors import ExposureError, warn
from ..recording.recorder import Recorder
from . import loaders
from .plan import Plan, resume_arguments
from .ranks import Link

LOST_STEPS = 3  # run after the checkpoint and before the crash


@dataclass
class Checkpoint:
    cursor: dict[str, Any]
    step: int
    epoch: int
    batches: int  # of this epoch
    loader_state: bytes | None
    ends_epoch: bool = False


@dataclass
class Outcome:
    last_step: int = 0
    pass_lengths: dict[int, int] = field(default_factory=dict)  # batches, by finished epoch
    checkpoint: Checkpoint | None = None
    assumptions: dict[str, Any] = field(default_factory=dict)


class Loop:
    def __init__(self, plan: Plan, link: Link, resumed: Checkpoint | None) -> None:
        self._plan, self._link, self._resumed = plan, link, resumed
        self._step = self._epoch = 0
        if resumed is not None:
            # A saved state may say for itself that its pass is over.
            moves_on = resumed.ends_epoch and resumed.loader_state is None
            self._step, self._epoch = resumed.step, resumed.epoch + moves_on
        self._last_step = plan.steps
        if plan.resume_at is not None and resumed is None:
            crash = plan.resume_at + LOST_STEPS
            self._last_step = min(crash, plan.steps or crash)
        self._arguments = plan.builder_arguments
        self._loader = self._build()
        self._way = plan.way_to_resume(self._loader)
        self._outcome = Outcome(assumptions=plan.assumptions(self._way))

    def run(self, open_recorder: Callable[[dict[str, Any]], Recorder]) -> Outcome:
        with open_recorder(self._outcome.assumptions) as rec:
            if self._resumed is not None:
                rec.load_state_dict(self._resumed.cursor)
            while self._epoch != self._plan.epochs:
                self._run_pass(rec)
                self._epoch += 1
                if self._step == self._last_step or not self._renew_loader():
                    break
        self._outcome.last_step = self._step
        self._link.progress(self._step, self._step)
        return self._outcome

    def _build(self) -> Any:
        plan, loader = self._plan, self._plan.given
        if self._arguments is not None:
            values = {"rank": self._link.rank, "world_size": plan.world_size}
            values |= {"epoch": self._epoch, "step": self._step}
            loader = loader(**{name: values[name] for name in self._arguments})
            loaders.require_batches(loader)
        if plan.steps is None and loaders.is_endless(loader):
            raise ExposureError("The loader never ends. Pass steps=, the number of steps to run.")
        loaders.disown_workers(loader)
        return loader

    def _renew_loader(self) -> bool:
        """False if there is no further pass."""
        is_spent = isinstance(self._loader, Iterator)
        if self._epoch == self._plan.epochs or (is_spent and self._arguments is None):
            return False
        if is_spent or "epoch" in (self._arguments or ()):
            self._loader = self._build()
        return True

    def _run_pass(self, rec: Recorder) -> None:
        resumed = self._resumed if self._resumed and self._resumed.epoch == self._epoch else None
        batches, count = self._begin_pass(rec, resumed)
        length, waiting = loaders.length(self._loader), 0
        expected = self._last_step
        if expected is None and length and self._plan.epochs:
            expected = -(-length // self._plan.accumulation) * self._plan.epochs
        for batch in batches:
            rec.observe(batch)
            count, waiting = count + 1, (waiting + 1) % self._plan.accumulation
            if not waiting:
                self._update(rec, count, expected)
                if self._step == self._last_step:
                    return
        if waiting:
            self._update(rec, count, expected)
        if not count and resumed is None:
            raise ExposureError(
                f"The loader gave rank {self._link.rank} no batches in epoch {self._epoch}. Give "
                "every rank data, and build anything that is read only once anew for each epoch."
            )
        self._outcome.pass_lengths[self._epoch] = count
        if (saved := self._outcome.checkpoint) and saved.epoch == self._epoch:
            saved.ends_epoch = saved.batches == count

    def _begin_pass(self, rec: Recorder, resumed: Checkpoint | None) -> tuple[Iterator[Any], int]:
        """The batches to train on, and how many of this epoch's came before them."""
        loader, resume = self._loader, self._plan.resume
        if resumed is not None and resumed.loader_state is not None:
            # Pickled by this preflight's own first attempt, and never in a file.
            loaders.stateful_part(loader).load_state_dict(pickle.loads(resumed.loader_state))
        self._set_epoch()
        done = 0 if resumed is None or self._way == "restart" else resumed.batches
        if callable(resume) and self._resumed is not None and not self._outcome.pass_lengths:
            values = {"step": self._step, "epoch": self._epoch, "batches": done}
            rest = resume(loader, **{name: values[name] for name in resume_arguments(resume)})
            loader = loader if rest is None else rest
        return itertools.islice(rec.wrap(loader), done if self._way == "skip" else 0, None), done

    def _set_epoch(self) -> None:
        choice, settable = self._plan.set_epoch, loaders.with_set_epoch(self._loader)
        if callable(choice):
            choice(self._loader, self._epoch)
        elif choice:
            for part in settable:
                part.set_epoch(self._epoch)
        elif choice is None and settable and self._epoch and not self._knows_its_epoch():
            warn(
                f"The preflight did not call {type(settable[0]).__name__}.set_epoch, as it cannot "
                "see your loop. Pass set_epoch=True if your loop calls it, or False if not."
            )

    def _knows_its_epoch(self) -> bool:
        counts_passes = type(self._loader).__module__.startswith("accelerate.")
        return counts_passes or "epoch" in (self._arguments or ())

    def _update(self, rec: Recorder, batches: int, expected: int | None) -> None:
        rec.step()
        self._step += 1
        self._link.progress(self._step, expected)
        if self._step == self._plan.resume_at:
            state = None
            if self._way == "state":
                state = pickle.dumps(loaders.stateful_part(self._loader).state_dict())
            cursor = rec.state_dict()
            self._outcome.checkpoint = Checkpoint(cursor, self._step, self._epoch, batches, state)
