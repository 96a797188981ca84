"""Numbers the updates. One update may be signalled by several optimizers, and by the user."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from .late import Number

_GRACE_SECONDS = 0.3


@dataclass(slots=True)
class Update:
    step: int
    time: float
    overflows: dict[int, Number]  # by optimizer heard from: non-zero if it left the weights alone
    skipped_by_user: bool | None  # None until the user calls `step`
    loss: Number | None
    lr: Number | None
    waited: float = 0.0  # on a full queue, since the recorder began

    @property
    def skipped(self) -> bool:
        overflows = self.overflows.values()
        return bool(self.skipped_by_user or (overflows and all(map(float, overflows))))


class Updates:
    """A signal joins the latest update if that lacks it and no batch has come since."""

    def __init__(self, optimizers: int, announce: Callable[[Update], None]) -> None:
        self.step = 0
        self.batch_seen = False
        self._optimizers = optimizers
        self._announce = announce
        self._latest: Update | None = None
        self._user_signals = False

    def by_user(self, loss: Number | None, lr: Number | None, skipped: bool) -> None:
        self._user_signals = True
        latest = self._latest
        if latest is None or self.batch_seen or latest.skipped_by_user is not None:
            self._begin(Update(self.step + 1, time.time(), {}, skipped, loss, lr))
        else:
            latest.loss, latest.lr = loss, latest.lr if lr is None else lr
            latest.skipped_by_user = skipped

    def by_optimizer(self, number: int, lr: Number | None, overflow: Number) -> None:
        latest = self._latest
        if latest is None or self.batch_seen or number in latest.overflows:
            self._begin(Update(self.step + 1, time.time(), {number: overflow}, None, None, lr))
        else:
            latest.lr = lr if latest.lr is None else latest.lr
            latest.overflows = {**latest.overflows, number: overflow}  # the worker may be reading

    def restart(self, step: int) -> None:
        self.step, self._latest = step, None

    def may_change(self, update: Update) -> bool:
        """Whether a signal may still add to `update`, so that writing it should wait."""
        if update is not self._latest or self.batch_seen:
            return False
        lacks_user = update.skipped_by_user is None
        if lacks_user and self._user_signals:
            return True  # `step(loss=loss.item())` can come long after the optimizer's hook
        incomplete = lacks_user or len(update.overflows) < self._optimizers
        return incomplete and time.time() - update.time < _GRACE_SECONDS

    def _begin(self, update: Update) -> None:
        self.step, self._latest, self.batch_seen = update.step, update, False
        self._announce(update)
