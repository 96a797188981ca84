"""The callback: Lightning's hooks, checkpoints and loggers."""

import inspect
import os
import weakref
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from exposure.errors import ExposureError, warn
from exposure.recording.recorder import Recorder
from exposure.recording.taps import MethodTap

from .. import common
from .fit import Fit, with_indices

if TYPE_CHECKING:
    from lightning.pytorch import Callback
else:
    # The two distributions are separate copies, and each Trainer wants its own Callback.
    _NAMES = [n for n in ("lightning.pytorch", "pytorch_lightning") if find_spec(n.split(".")[0])]
    if not _NAMES:
        raise ModuleNotFoundError("ExposureCallback needs Lightning: pip install lightning")
    Callback = type("Callback", tuple(import_module(name).Callback for name in _NAMES), {})

# Not in the callback's state, which makes Lightning warn when it is loaded without the callback.
CURSOR_KEY = "exposure_cursor"

Cursor = Mapping[str, Any]
# By ledger, where a module's weights were left, and their version then. It outlives a Trainer.
_left_at: "weakref.WeakKeyDictionary[nn.Module, dict[str, tuple[Cursor, int]]]"
_left_at = weakref.WeakKeyDictionary()


class ExposureCallback(Callback):
    """`Trainer(callbacks=[ExposureCallback("runs/a")])`. The options are a Recorder's."""

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        common.check_options(options, found=["model", "optimizer", "scaler"])
        self.path, self.options = os.fspath(path), options
        # Shared, because under ddp_spawn weights come back from the children, and nothing else.
        self._has_trained = torch.zeros((), dtype=torch.bool, device="cpu").share_memory_()
        self._cursor: Cursor | None = None
        self._start_is_known = True
        self._fit: Fit | None = None
        self._loader_tap: MethodTap | None = None
        self._metrics_before: dict[str, Any] = {}

    @property
    def recorder(self) -> Recorder:
        """For `observe`, where only `training_step` knows what it trains on."""
        if self._fit is None:
            raise ExposureError("The callback has a recorder only while `fit` is training.")
        return self._fit.rec

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        cursor, version = _left_at.get(pl_module, {}).get(self.path, (None, None))
        self._start_is_known = cursor is None and not self._has_trained
        self._cursor = cursor if version == _version(pl_module) else None
        if stage == "fit":
            _check(trainer, pl_module)
            # The first pass can begin before there are optimizers to make a Recorder with.
            index = partial(with_indices, trainer)
            self._loader_tap = MethodTap(trainer.strategy, "process_dataloader", index)

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._cursor, self._start_is_known = checkpoint.get(CURSOR_KEY), True

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._fit is not None:
            self._fit.settle()  # an earlier callback may save before this one's batch has ended
            checkpoint[CURSOR_KEY] = self._fit.rec.state_dict()
        elif self._cursor is not None:
            checkpoint[CURSOR_KEY] = self._cursor

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        resumed_step = trainer.global_step if self._start_is_known else None
        told = self._cursor is not None or self.options.get("resume_step") is not None
        if resumed_step and not told and len(trainer.optimizers) > 1:
            raise ExposureError(
                f"Training resumes with no ledger cursor, and global_step ({resumed_step}) counts "
                "the calls of several optimizers. Pass resume_step=, the number of updates."
            )
        self._fit = Fit(trainer, self.path, self.options, self._cursor, resumed_step)
        self._has_trained.fill_(True)
        is_fresh = resumed_step == 0 and not told and self.options.get("parent") is None
        if is_fresh and trainer.is_global_zero and self.recorder.is_relaunch:
            # Lightning keeps no trace of load_from_checkpoint, so only the user can tell.
            warn(
                f"This fit starts at step 0, so it replaces the run in {self.path}. If its weights "
                "came from that run, pass ckpt_path= to fit, or resume_step=. resume_step=0 "
                "confirms a fresh start."
            )

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        self._running.begin_batch(batch)

    def on_before_zero_grad(self, trainer: Any, pl_module: Any, optimizer: Any) -> None:
        self._running.begin_update()

    def on_before_backward(self, trainer: Any, pl_module: Any, loss: Tensor) -> None:
        self._running.before_backward(loss)

    def on_after_backward(self, trainer: Any, pl_module: Any) -> None:
        self._running.forwards.watching = True

    def on_before_optimizer_step(self, trainer: Any, pl_module: Any, optimizer: Any) -> None:
        self._running.before_step(optimizer)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        stepped = self._running.end_batch(outputs)
        if stepped and trainer.loggers and trainer._logger_connector.should_update_logs:
            _log_live(trainer, self.recorder, trainer.fit_loop.epoch_loop._batches_that_stepped)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._running.end_pass()

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._metrics_before = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if self._fit is None or not trainer.is_global_zero:  # a sanity check comes before the fit
            return
        metrics = trainer.callback_metrics
        for metric, value in metrics.items():
            name = common.loss_name(metric, value)
            # Lightning keeps training's metrics here too, and makes copies with these endings.
            is_copy = "_step" in metric or "_epoch" in metric
            is_copy &= metric.replace("_step", "").replace("_epoch", "") in metrics
            if name is not None and not is_copy and value is not self._metrics_before.get(metric):
                self._fit.rec.log_eval(value, name)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        rec = self.recorder
        self._end_fit()
        _log_live(trainer, rec, max(trainer.fit_loop.epoch_loop._batches_that_stepped - 1, 0))

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        with suppress(ExposureError):  # it would hide the exception that ended training
            self._end_fit()
        self.teardown(trainer, pl_module, "fit")

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._loader_tap is not None:
            self._loader_tap.remove()
        self._loader_tap, self._metrics_before = None, {}
        if self._cursor is not None:
            _left_at.setdefault(pl_module, {})[self.path] = self._cursor, _version(pl_module)

    @property
    def _running(self) -> Fit:
        assert self._fit is not None
        return self._fit

    def _end_fit(self) -> None:
        fit, self._fit = self._fit, None
        if fit is not None:
            try:
                fit.close()
            finally:
                self._cursor = fit.rec.state_dict()


def _version(module: nn.Module) -> int:
    """Changes when weights are loaded by hand."""
    return sum(p._version for p in module.parameters() if not nn.parameter.is_lazy(p))


def _log_live(trainer: Any, rec: Recorder, step: int) -> None:
    # Not through `self.log`, which would move the figures to the device as float32.
    for logger in trainer.loggers:
        logger.log_metrics(common.live_metrics(rec), step=step)


def _check(trainer: Any, module: Any) -> None:
    if trainer.strategy.handles_gradient_accumulation:
        raise ExposureError(
            f"{type(trainer.strategy).__name__} accumulates and updates out of a callback's sight. "
            "Use exposure.Recorder in training_step, with rec.observe(batch) and rec.step()."
        )
    if "dataloader_iter" in inspect.signature(module.training_step).parameters:
        raise ExposureError(
            "training_step takes dataloader_iter, so a callback is not shown its batches. Take "
            "a batch instead, or use exposure.Recorder there, with rec.observe(batch)."
        )
