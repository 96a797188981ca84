"""Which steps trained on each pass over a loader, and whether training reached its end."""

from collections.abc import Iterable

from .loader import Pass
from .step_log import StepLog


class Passes:
    """On the worker. It numbers the passes that are trained on, and writes their rows."""

    def __init__(self, log: StepLog) -> None:
        self._log = log
        self._count = 0
        self._ending: dict[Pass, None] = {}  # exhausted, with no `ended` row yet; in order

    def trained(self, step: int, passes: list[Pass]) -> None:
        attempt = self._log.writer.id.attempt
        for loader_pass in passes:
            if loader_pass.index is None:
                loader_pass.index, self._count = self._count, self._count + 1
            if loader_pass.attempt != attempt:  # a rollback may have taken its first row
                self._log.add_pass(step, loader_pass, ended=False)
            loader_pass.attempt, loader_pass.last_step = attempt, step
            if loader_pass.fetched is not None and not loader_pass.ended:
                self._ending[loader_pass] = None

    def exhausted(self, loader_pass: Pass, fetched: int) -> None:
        if loader_pass.fetched is None:
            loader_pass.fetched = fetched
            self._ending[loader_pass] = None

    def settle(self, unlogged: Iterable[Pass | None], is_checkpoint: bool) -> None:
        """`unlogged` has the passes of the batches that are in no logged step yet."""
        if not self._ending:
            return
        busy = set(unlogged)
        for loader_pass in [each for each in self._ending if each not in busy]:
            is_begun = loader_pass.attempt == self._log.writer.id.attempt
            if is_begun and (loader_pass.is_used_up or not loader_pass.is_read_ahead):
                # A last batch that is not used yet was skipped, unless the next step takes it.
                has_moved_on = is_checkpoint or self._log.step > loader_pass.last_step
                if not (loader_pass.is_used_up or has_moved_on):
                    continue
                self._log.add_pass(loader_pass.last_step, loader_pass, ended=True)
                loader_pass.ended = True
            del self._ending[loader_pass]  # `trained` brings it back
