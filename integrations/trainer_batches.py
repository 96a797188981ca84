"""Shows a Recorder each micro-batch of a Trainer, as the loss will see it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from exposure.errors import warn
from exposure.recording.recorder import Recorder
from exposure.recording.taps import Hook

_LENGTHS = "exposure_row_lengths"
# A batch passes through these on its way from `training_step` to the loss.
_ON_THE_WAY = ("training_step", "_prepare_inputs", "compute_loss")


class BatchReader:
    """Reads the batch as `training_step` gets it: labels intact, uncompiled and unsharded.

    A subclass may alter it after that, so there the calls of the model are read instead.
    """

    def __init__(self, trainer: Any, rec: Recorder, read_batch: Any) -> None:
        self._trainer, self._rec = trainer, rec
        self._batch: dict[str, Any] | None = None
        self._inputs: dict[str, Any] = {}  # as the trainer has them
        self._seen: list[torch.Tensor] = []
        self._warned = read_batch is not None
        self._own_loss = getattr(trainer, "compute_loss_func", None) is not None
        self._hook = None
        if read_batch is None and not all(_is_stock(trainer, name) for name in _ON_THE_WAY):
            parallel = getattr(trainer.accelerator, "parallelism_config", None)
            if parallel is not None and parallel.cp_enabled:
                self._own_loss = True  # the model is called with a shard of each row
            else:
                self._hook = trainer.model_wrapped.register_forward_pre_hook(
                    Hook(self._before_forward), with_kwargs=True
                )

    def remove(self) -> None:
        if self._hook is not None:
            self._hook.remove()

    @contextmanager
    def observing(self, inputs: Any) -> Iterator[None]:
        """Around one `training_step`."""
        batch = self._described(inputs) if isinstance(inputs, Mapping) else inputs
        if self._own_loss:
            self._warn_of_own_loss()
        if self._hook is None or not isinstance(batch, dict):
            self._rec.observe(batch)
            yield
            return
        self._batch, self._inputs = batch, dict(inputs)
        try:
            yield
            if not self._seen:  # the subclass calls parts of the model
                self._rec.observe(batch)
                if "input_ids" in batch:
                    self._warn_of_own_loss()
        finally:
            self._batch, self._inputs, self._seen = None, {}, []

    def _described(self, inputs: Any) -> dict[str, Any]:
        """A copy with what the collator knew. Ids cannot show padding where pad is EOS or BOS."""
        lengths = inputs.pop(_LENGTHS) if _LENGTHS in inputs else None
        batch = dict(inputs)
        if lengths is not None:
            columns = torch.arange(batch["input_ids"].shape[-1])
            batch["attention_mask"] = (columns < torch.tensor(lengths.values)[:, None]).long()
        elif flattens(self._trainer):
            batch["attention_mask"] = torch.ones(batch["input_ids"].shape, dtype=torch.long)
            first = getattr(self._trainer.data_collator, "position_ids_start", 0)
            if first and "position_ids" in batch:
                batch["position_ids"] = batch["position_ids"] - first
        if self._trainer.label_smoother is not None and "labels" in batch:
            batch.pop("shift_labels", None)  # the smoother reads only `labels`
        return batch

    def _before_forward(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        batch, ids = self._batch, kwargs.get("input_ids", args[0] if args else None)
        if batch is None or "input_ids" not in batch or not torch.is_grad_enabled():
            return
        if not isinstance(ids, torch.Tensor) or any(ids is earlier for earlier in self._seen):
            return
        self._seen.append(ids)
        given = {name: value for name, value in kwargs.items() if isinstance(value, torch.Tensor)}
        if given.get("attention_mask", ids).shape != ids.shape:
            del given["attention_mask"]  # a causal or 4-D mask
        if "labels" not in given and self._trainer.label_smoother is None:
            self._warn_of_own_loss()
        if batch["input_ids"].shape == ids.shape:  # then the batch supplies what was not replaced
            given = batch | {k: v for k, v in given.items() if v is not self._inputs.get(k)}
        self._rec.observe(given | {"input_ids": ids})

    def _warn_of_own_loss(self) -> None:
        if not self._warned and self._trainer.is_world_process_zero():
            warn(
                f"This {type(self._trainer).__name__} has a loss of its own, so loss_tokens "
                "assumes that every label of the batch is a term. Pass read_batch= to give the "
                "labels that count; read_batch=dict confirms them as they are."
            )
        self._warned = True


@dataclass
class _RowLengths:
    """Opaque, so that it stays on the CPU when the batch is moved."""

    values: list[int]


@dataclass
class _MeasuringCollator:
    """Runs in the loader's workers, and sends each row's length along with the batch."""

    collator: Any

    def __call__(self, examples: list[Any]) -> Any:
        batch = self.collator(examples)
        if "attention_mask" not in batch:
            lengths = [len(example["input_ids"]) for example in examples]
            batch[_LENGTHS] = _RowLengths([sum(lengths)] if self.collator.padding_free else lengths)
        return batch


@contextmanager
def measuring_rows(trainer: Any) -> Iterator[None]:
    """Around the making of the training loader.

    TRL numbers the padding of a packed row like one more document. Where pad is EOS, one slot of
    it looks just like the lone EOS that splitting can leave, and only the collator can tell.
    """
    collator = trainer.data_collator
    dispatched = trainer.accelerator.dispatch_batches  # only tensors can be scattered
    if dispatched is None:
        dispatched = isinstance(trainer.train_dataset, torch.utils.data.IterableDataset)
    if trainer.is_in_train and _is(collator, "trl", "DataCollatorForLanguageModeling"):
        trainer.data_collator = collator if dispatched else _MeasuringCollator(collator)
    try:
        yield
    finally:
        trainer.data_collator = collator


def flattens(trainer: Any) -> bool:
    """Whether each batch is one row of examples end to end, with no padding."""
    return _is(trainer.data_collator, "transformers", "DataCollatorWithFlattening")


def _is(value: Any, package: str, name: str) -> bool:
    """Of just that class, which is named so as not to import its package."""
    return (type(value).__module__.partition(".")[0], type(value).__name__) == (package, name)


def _is_stock(trainer: Any, name: str) -> bool:
    method = vars(trainer).get(name)
    patched = getattr(method, "_shadowed", method) is not None  # on the object, beneath our tap
    module = getattr(type(trainer), name).__module__
    return not patched and module.startswith(("transformers.", "trl."))
