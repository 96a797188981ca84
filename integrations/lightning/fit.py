"""Turns the hooks of one `fit` into offers, forwards and updates."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from exposure.errors import warn
from exposure.recording.fields import TokenFields, find_fields
from exposure.recording.intake import SET_UP_BATCHES
from exposure.recording.loader import WrappedLoader
from exposure.recording.model_facts import count_parameters
from exposure.recording.taps import MethodTap

from .. import common
from .forwards import Call, Forwards, Part, callable_parts, differentiable


class Fit:
    def __init__(
        self,
        trainer: Any,
        path: str,
        options: Mapping[str, Any],
        cursor: Mapping[str, Any] | None,
        resumed_step: int | None,
    ) -> None:
        self._trainer, module = trainer, trainer.lightning_module
        options = common.with_coordinates(options, _coordinates(trainer))
        self._read_batch = options.pop("read_batch", None)
        self._as_examples = options.get("identity") == "example"
        self._relay = _Relay(module)
        if options.get("n_params") is None:
            options["n_params"] = _count_parameters(module, trainer.optimizers)
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        options |= {"model": self._relay, "optimizer": trainer.optimizers, "scaler": scaler}
        self.rec = common.open_recorder(path, options, cursor, resumed_step)
        self.forwards = Forwards(module, hooked=self._read_batch is None)
        self._clearing = MethodTap(module, "zero_grad", self._zero_grad)
        self._feeds: dict[int, common.Feed] = {}
        self._batches = 0
        self._global_step = trainer.global_step
        self._losses: list[Tensor] = []  # of the coming update
        self._has_gradients = False
        self._awaits_step = False  # something was relayed since an optimizer last stepped
        self._stepped: list[Any] = []  # the optimizers that have, in this training_step
        self._held: list[Call] = []

    def begin_batch(self, batch: Any) -> None:
        self._batches += 1
        self._stepped, self._held = [], []
        loop = self._trainer.fit_loop
        loaders = loop._combined_loader
        parts = []
        for number, (loader, part) in enumerate(
            _parts(loaders.iterables, loaders.flattened, batch)
        ):
            # Lightning reads ahead unless all lengths are known, and the indices would be off.
            indexed = isinstance(loader, _IndexedLoader) and loop._data_fetcher.length is not None
            if indexed or number not in self._feeds:
                self._feeds[number] = loader._listener if indexed else common.Feed(1, loader)
            parts.append(self._offer(self._feeds[number], part))
        self.forwards.begin(parts)

    def begin_update(self) -> None:
        self._losses, self._has_gradients = [], False

    def before_backward(self, loss: Tensor) -> None:
        self.forwards.watching = False  # activation checkpointing runs them again
        self._has_gradients = True
        # Whether a repeat belongs to a new update shows only when the next optimizer steps.
        undecided = 0 < len(self._stepped) < len(self._trainer.optimizers)
        for call in self.forwards.take(backward=True):
            if undecided and call.is_repeat:
                self._held.append(call)
            else:
                self._send(call, loss)

    def before_step(self, optimizer: Any) -> None:
        calls = self.forwards.take(backward=False)
        if optimizer in self._stepped:
            calls, self._stepped = self._held + calls, []
        elif self._stepped:
            calls = [call for call in calls if not call.is_repeat]
        for call in calls:
            self._send(call, None)
        self._stepped.append(optimizer)
        self._held, self._awaits_step = [], False

    def end_batch(self, outputs: Any) -> bool:
        """Whether the batch ended an update."""
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if isinstance(loss, Tensor):
            self._losses.append(loss.detach().mean())
        stepped: bool = self._trainer.global_step != self._global_step
        self.settle()
        for call in self.forwards.take(backward=False):
            if not call.is_repeat:
                self._send(call, None)
        self.forwards.begin([])
        if _has_run_out(self._trainer.fit_loop):
            for feed in self._feeds.values():
                feed.exhaust(self.rec)
        return stepped

    def settle(self) -> None:
        """Add to the update just made what the optimizer's hooks cannot know."""
        trainer = self._trainer
        if trainer.global_step == self._global_step:
            return
        self._global_step = trainer.global_step
        loss = torch.stack(self._losses).float().mean() if self._losses else None
        if trainer.lightning_module.automatic_optimization:
            # After `return None` the optimizer has no gradients, and a scaler does not call it.
            has_scaler = getattr(trainer.precision_plugin, "scaler", None) is not None
            skipped = not self._has_gradients or (has_scaler and not self.forwards.had_backward)
            # Lightning hands out each loss divided by the number of batches that it accumulates.
            loss = None if loss is None else loss * trainer.accumulate_grad_batches
            self.rec.step(loss=loss, skipped=skipped)
        elif not self._awaits_step:
            self.rec.step(loss=loss)
        self.begin_update()

    def end_pass(self) -> None:
        self.forwards.begin([])
        for feed in self._feeds.values():
            feed.end_pass(self.rec)

    def close(self) -> None:
        self.forwards.remove()
        self._clearing.remove()
        self.rec.close()

    def _offer(self, feed: common.Feed, batch: Any) -> Part:
        """Returns the batch as it is now, since `training_step` may pop its keys."""
        try:
            batch = batch if self._read_batch is None else self._read_batch(batch)
        except Exception:
            if self._batches <= SET_UP_BATCHES:
                raise
            return Part(None)  # recorded as a gap
        feed.offer(self.rec, batch)
        shape = None
        with suppress(Exception):  # The Recorder objects, unless training_step calls `observe`.
            fields = find_fields(batch, self._as_examples)
            if isinstance(fields, TokenFields):
                return Part(dict(fields.arrays), is_tokens=True)
            shape = None if fields.data is None else fields.data.shape
        return Part(dict(batch) if isinstance(batch, Mapping) else batch, shape=shape)

    def _send(self, call: Call, loss: Tensor | None) -> None:
        self._awaits_step = True
        self._relay.output = call.output if differentiable(call.output) else {"objective": loss}
        try:
            with torch.enable_grad():
                self._relay(*call.args, **call.kwargs)
        finally:
            self._relay.output = None

    def _zero_grad(self, zero_grad: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._relay.zero_grad()
        zero_grad(*args, **kwargs)


class _Relay(nn.Module):
    """The Recorder's model. No one module need see a whole `training_step`, so this is told."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.output: Any = None
        # Facts are read from here, as from a compiled model. A language model has the config.
        configured = (m for m in module.modules() if hasattr(getattr(m, "config", 0), "vocab_size"))
        self._orig_mod = next(configured, module)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.output

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Only the Recorder listens."""


class _IndexedLoader(WrappedLoader):
    @property  # type: ignore[misc]
    def __class__(self) -> type:  # `trainer.train_dataloader` stays a DataLoader
        return type(self._loader)

    def __len__(self) -> int:
        return len(self._loader)


def with_indices(trainer: Any, process: Callable[[Any], Any], loader: Any) -> Any:
    loader = process(loader)
    plain = isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)
    if trainer.training and plain and type(loader).__iter__ is DataLoader.__iter__:
        return _IndexedLoader(loader, common.Feed(_coordinates(trainer)["world_size"]), None)
    return loader


def _has_run_out(loop: Any) -> bool:
    """Whether the latest batch was the loader's last. Of several, Lightning does not say."""
    fetcher, (loader, *others) = loop._data_fetcher, loop._combined_loader.flattened
    if others or not fetcher.done:
        return False
    try:  # `limit_train_batches` shortens the fetcher's length
        return fetcher.length is None or bool(fetcher.length == len(loader))
    except (TypeError, NotImplementedError):
        return False


def _parts(loaders: Any, leaves: list[Any], batch: Any) -> Iterator[tuple[Any, Any]]:
    """Each loader with its own batch. Two in a list would pass for inputs and targets."""
    if any(loaders is leaf for leaf in leaves):
        if batch is not None:  # a shorter loader has run out
            yield loaders, batch
    elif isinstance(loaders, Mapping) and isinstance(batch, Mapping):
        for name, loader in loaders.items():
            yield from _parts(loader, leaves, batch.get(name))
    elif isinstance(loaders, list | tuple) and isinstance(batch, list | tuple):
        for loader, part in zip(loaders, batch, strict=False):
            yield from _parts(loader, leaves, part)
    else:  # a transfer hook has merged them
        yield None, batch


def _count_parameters(module: nn.Module, optimizers: list[Any]) -> int | None:
    """Leaves out EMA and reference copies: untrained parts that are shaped like trained ones."""
    if count_parameters(module) is None:
        return None
    optimized = common.optimized_parameters(optimizers)
    parts = {part: [p.shape for p in part.parameters()] for part in callable_parts(module)}
    frozen = [part for part in parts if optimized.isdisjoint(part.parameters())]
    trained = [part for part in parts if part not in frozen]
    originals = [parts[part] for part in trained]
    originals.append([shape for part in trained for shape in parts[part]])
    copies = [part for part in frozen if parts[part] in originals]
    if others := [type(part).__name__ for part in frozen if part not in copies]:
        warn(
            f"The parameter count includes {', '.join(others)}, which no optimizer trains. That is "
            "right for a frozen backbone and wrong for a teacher. Pass n_params= to settle it."
        )
    kept = {p for part in parts if part not in copies for p in part.parameters()}
    left_out = {p for part in copies for p in part.parameters()} - kept
    return sum(p.numel() for p in module.parameters() if p not in left_out)


def _coordinates(trainer: Any) -> dict[str, int]:
    sampler = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
    return {"rank": sampler["rank"], "world_size": sampler["num_replicas"]}
