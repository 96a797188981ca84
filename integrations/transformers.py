"""Records a Hugging Face Trainer, or TRL's SFTTrainer. See docs/transformers.md.

    track(trainer, "runs/a")
    trainer.train()

A callback is never shown the batch and hears nothing of a crash, so a few methods of the trainer
object are tapped as well. Its class, its datasets and its model stay as they are.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any

from transformers import Trainer, TrainerCallback

from exposure.errors import ExposureError, warn
from exposure.recording.recorder import Recorder
from exposure.recording.taps import MethodTap

from .common import accelerator_coordinates, live_metrics, open_recorder
from .trainer_batches import BatchReader, measuring_rows
from .trainer_cursor import Cursor, keep_cursor, position_of, restored_cursor, saved_cursor
from .trainer_options import found_options, parameter_count, require_trackable
from .trainer_passes import PassReader

Method = Callable[..., Any]


def track(trainer: Trainer, path: str | os.PathLike[str], **options: Any) -> "Tracker":
    """Record every later `trainer.train()` in the ledger at `path`. Options are the Recorder's."""
    if not isinstance(trainer, Trainer):
        raise ExposureError(
            f"track was given a {type(trainer).__name__}, not a transformers.Trainer. Pass the "
            "trainer object, or use exposure.Recorder in a loop of your own."
        )
    if any(isinstance(callback, Tracker) for callback in trainer.callback_handler.callbacks):
        raise ExposureError("This trainer is already tracked. Call track once for each trainer.")
    require_trackable(trainer, options)
    return Tracker(trainer, path, options)


class Tracker(TrainerCallback):
    """Opens one attempt for each training loop. `recorder` is that attempt's, and else None."""

    def __init__(
        self, trainer: Any, path: str | os.PathLike[str], options: Mapping[str, Any]
    ) -> None:
        self.recorder: Recorder | None = None
        self._trainer, self._path, self._options = trainer, path, dict(options)
        self._resume_step = self._options.pop("resume_step", None)
        self._n_params = parameter_count(trainer.model)
        self._batches: BatchReader | None = None
        self._passes: PassReader | None = None
        self._loss: Any = None  # of the open accumulation window, on its device
        self._attempts = 0
        # First, so that the ledger is open, and later sealed, for every other callback.
        trainer.callback_handler.callbacks.insert(0, self)
        MethodTap(trainer, "train", self._train)
        MethodTap(trainer, "hyperparameter_search", _refuse_search)
        MethodTap(trainer, "get_train_dataloader", self._get_train_dataloader)
        MethodTap(trainer, "get_batch_samples", self._get_batch_samples)
        MethodTap(trainer, "training_step", self._training_step)
        MethodTap(trainer, "log", self._log)
        MethodTap(trainer, "_save_checkpoint", self._save_checkpoint)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trainer = self._trainer
        # auto_find_batch_size starts the loop again with the weights as they are, and only FSDP
        # loads the checkpoint a second time.
        restarted = self.recorder is not None
        resumed = state.global_step > 0 and (trainer.is_fsdp_enabled or not restarted)
        self._close()
        position = position_of(trainer.model, self._path)
        cursor = restored_cursor(state) if resumed else position.best or position.cursor
        if self._resume_step is None:
            self.recorder = self._open(cursor, state.global_step)
        else:
            self.recorder = self._open(None, resume_step=self._resume_step)
            self._resume_step = None  # later loops go on from this one
        self._batches = BatchReader(trainer, self.recorder, self._options.get("read_batch"))
        self._passes = PassReader(trainer, self.recorder)
        for name, loss in [] if resumed else position.early_losses:
            self._log_eval(self.recorder, name, loss)
        position.early_losses, position.best = [], None

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._passes is not None:
            self._passes.begin()

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # The optimizer's own hooks have said whether the update was skipped, and at what rate.
        if self.recorder is not None:
            self.recorder.step(loss=self._loss)
        if self._passes is not None:
            self._passes.stepped()
        self._loss = None

    def on_evaluate(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        found = _held_out_loss(given.get("metrics") or {})
        if found is None:
            return
        name, loss = found
        if self.recorder is not None:
            self._log_eval(self.recorder, name, loss)
            return
        position = position_of(self._trainer.model, self._path)
        if position.cursor is None:
            # Only training will show which step these weights are. To guess 0 would roll back
            # the run in the folder, from a script that only meant to evaluate it.
            position.early_losses.append(found)
            return
        # An attempt that began at the best step would roll back the steps after it.
        with self._open(position.cursor) as rec:
            self._log_eval(rec, name if position.best is None else f"best/{name}", loss)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._close()
        if not args.load_best_model_at_end or state.best_model_checkpoint is None:
            return
        position = position_of(self._trainer.model, self._path)
        best, last = saved_cursor(state.best_model_checkpoint), position.cursor
        if best is not None and last is not None and best["step"] != last["step"]:
            position.best = best
            if state.is_world_process_zero:
                warn(
                    f"load_best_model_at_end left the weights of step {best['step']}, but the "
                    f"ledger runs to step {last['step']}. For this model's counts, audit "
                    f"with --until-step {best['step']}."
                )

    def _train(self, train: Method, *args: Any, **kwargs: Any) -> Any:
        require_trackable(self._trainer, self._options)
        # Both look at the layers' parameters, which the first FSDP is about to flatten.
        self._n_params = parameter_count(self._trainer.model) or self._n_params
        position_of(self._trainer.model, self._path)
        try:
            return train(*args, **kwargs)
        finally:
            self._close()

    def _get_train_dataloader(self, get: Method) -> Any:
        with measuring_rows(self._trainer):
            return get()

    def _get_batch_samples(
        self, get: Method, epoch_iterator: Any, num_batches: int, *args: Any, **kwargs: Any
    ) -> Any:
        samples = get(epoch_iterator, num_batches, *args, **kwargs)
        if self._passes is not None:
            self._passes.fetched(len(samples[0]), num_batches)
        return samples

    def _training_step(self, step: Method, model: Any, inputs: Any, *args: Any, **kw: Any) -> Any:
        if self._batches is None:
            return step(model, inputs, *args, **kw)
        with self._batches.observing(inputs):
            loss = step(model, inputs, *args, **kw)
        # The trainer has scaled each micro-batch's loss so that they add up to the update's.
        self._loss = loss.detach() if self._loss is None else self._loss + loss.detach()
        return loss

    def _log(self, log: Method, logs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        figures = {}
        if self.recorder is not None and ("loss" in logs or "train_loss" in logs):
            if "train_loss" in logs:
                self.recorder.state_dict()  # the closing figures wait for the worker
            figures = live_metrics(self.recorder)
        # In place and then undone: the trainer adds to `logs`, and returns it from `train`.
        logs.update(figures)
        try:
            return log(logs, *args, **kwargs)
        finally:
            for name in figures:
                logs.pop(name, None)

    def _save_checkpoint(self, save: Method, *args: Any, **kwargs: Any) -> Any:
        if self.recorder is not None:
            keep_cursor(self._trainer.state, self.recorder.state_dict())
        return save(*args, **kwargs)

    def _open(self, cursor: Cursor | None, global_step: int = 0, **start: Any) -> Recorder:
        trainer = self._trainer
        options = found_options(trainer, self._options) | {"n_params": self._n_params}
        options |= accelerator_coordinates(trainer.accelerator) | self._options | start
        if self._attempts and options.get("attempt") is not None:
            options["attempt"] = f"{options['attempt']}-{self._attempts + 1}"
        scaler = None if trainer.optimizer is None else trainer.accelerator.scaler
        options |= {"model": trainer.model_wrapped, "optimizer": trainer.optimizer}
        rec = open_recorder(self._path, options | {"scaler": scaler}, cursor, global_step)
        self._attempts += 1
        if rec.corpus is not None:
            self._options["corpus"] = rec.corpus  # documents are indexed once
        return rec

    def _close(self) -> None:
        rec, batches = self.recorder, self._batches
        self.recorder = self._batches = self._passes = self._loss = None
        if batches is not None:
            batches.remove()
        if rec is not None:
            rec.close()
            position_of(self._trainer.model, self._path).cursor = rec.state_dict()

    def _log_eval(self, rec: Recorder, name: str, loss: float) -> None:
        if self._trainer.is_world_process_zero():  # the loss is already over all ranks
            rec.log_eval(loss, name)


def _refuse_search(*_: Any, **__: Any) -> None:
    raise ExposureError(
        "Each trial of hyperparameter_search would roll back the one before it in the ledger. "
        "Search with an untracked trainer, or track one trainer and folder for each trial."
    )


def _held_out_loss(metrics: Mapping[str, Any]) -> tuple[str, float] | None:
    """`eval_loss` is named val, `eval_code_loss` code, and `test_loss` test."""
    # `compute_metrics` may add other losses, but the prefix of the set is that of its runtime.
    prefixes = [key.removesuffix("_runtime") for key in metrics if key.endswith("_runtime")]
    prefix = min(prefixes, key=len, default="eval")
    loss = metrics.get(f"{prefix}_loss")
    if loss is None:
        return None
    return "val" if prefix == "eval" else prefix.removeprefix("eval_"), loss
