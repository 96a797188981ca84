"""Records what a Lightning `Trainer` trains on. See docs/lightning.md."""

import inspect
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from exposure.errors import ExposureError, warn
from exposure.recording.fields import TokenFields, find_fields, holds_tokens
from exposure.recording.intake import SET_UP_BATCHES
from exposure.recording.loader import WrappedLoader
from exposure.recording.model_facts import count_parameters, innermost
from exposure.recording.recorder import Recorder
from exposure.recording.taps import Hook, MethodTap

from . import common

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
        self._fit: _Fit | None = None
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
            index = partial(_with_indices, trainer)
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
        self._fit = _Fit(trainer, self.path, self.options, self._cursor, resumed_step)
        self._has_trained.fill_(True)
        is_fresh = resumed_step == 0 and not told and self.options.get("parent") is None
        if is_fresh and trainer.is_global_zero and common.follows_a_launch(self.recorder):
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
    def _running(self) -> "_Fit":
        assert self._fit is not None
        return self._fit

    def _end_fit(self) -> None:
        fit, self._fit = self._fit, None
        if fit is not None:
            try:
                fit.close()
            finally:
                self._cursor = fit.rec.state_dict()


class _Fit:
    """Turns the hooks of one `fit` into offers, forwards and updates."""

    def __init__(
        self,
        trainer: Any,
        path: str,
        options: Mapping[str, Any],
        cursor: Cursor | None,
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
        self.forwards = _Forwards(module, hooked=self._read_batch is None)
        self._clearing = MethodTap(module, "zero_grad", self._zero_grad)
        self._feeds: dict[int, common.Feed] = {}
        self._batches = 0
        self._global_step = trainer.global_step
        self._losses: list[Tensor] = []  # of the coming update
        self._has_gradients = False
        self._awaits_step = False  # something was relayed since an optimizer last stepped
        self._stepped: list[Any] = []  # the optimizers that have, in this training_step
        self._held: list[_Call] = []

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
                self._feeds[number] = loader._listener if indexed else common.Feed(1)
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

    def _offer(self, feed: common.Feed, batch: Any) -> "_Part":
        """Returns the batch as it is now, since `training_step` may pop its keys."""
        try:
            batch = batch if self._read_batch is None else self._read_batch(batch)
        except Exception:
            if self._batches <= SET_UP_BATCHES:
                raise
            return _Part(None)  # recorded as a gap
        feed.offer(self.rec, batch)
        shape = None
        with suppress(Exception):  # The Recorder objects, unless training_step calls `observe`.
            fields = find_fields(batch, self._as_examples)
            if isinstance(fields, TokenFields):
                return _Part(dict(fields.arrays), is_tokens=True)
            shape = None if fields.data is None else fields.data.shape
        return _Part(dict(batch) if isinstance(batch, Mapping) else batch, shape=shape)

    def _send(self, call: "_Call", loss: Tensor | None) -> None:
        self._awaits_step = True
        self._relay.output = call.output if _differentiable(call.output) else {"objective": loss}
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


@dataclass
class _Part:
    """One loader's batch."""

    batch: Any
    is_tokens: bool = False
    shape: torch.Size | None = None  # of its data, where that is not tokens


@dataclass
class _Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any = None
    is_repeat: bool = False  # of an earlier one in this training_step


class _Forwards:
    """Finds the token ids that `training_step` gives to the network, which may be a slice."""

    def __init__(self, module: nn.Module, hooked: bool) -> None:
        self._modules = [module, *_children(module)] if hooked else []
        self._outer = len(self._modules)
        # For a step that reaches into a part, or calls a method other than its forward.
        inner = (each for part in self._modules[1:] for each in _embeddings(part))
        self._modules += [each for each in dict.fromkeys(inner) if each not in self._modules]
        self._shapes: list[torch.Size] = []  # of inputs, where the batch is not tokens
        self._warned = False
        self._names = [_argument_names(each) for each in self._modules]
        self._calls: list[tuple[int, Tensor, dict[str, Tensor], Any]] = []
        self._parts: list[_Part] = []
        self._handles = [
            each.register_forward_hook(_TracedHook(partial(self._note, number)), with_kwargs=True)
            for number, each in enumerate(self._modules)
        ]
        self.begin([])

    def begin(self, parts: list[_Part]) -> None:
        if self._shapes:
            self._warn_of_rows_left_out()
        self._parts, self._taken = parts, set[Any]()
        self._all_tokens = bool(parts) and all(part.is_tokens for part in parts)
        self.watching, self.had_backward = True, False
        self._calls.clear()

    def take(self, backward: bool) -> list[_Call]:
        """The forwards since the last time, or else the whole batch."""
        self.had_backward |= backward
        found = self._network_calls() if self._calls else []
        self._calls.clear()
        if found:
            self._taken.discard(None)
            rows = max(len(part.batch["input_ids"]) for part in self._parts)
            calls = []
            for ids, named, output in found:
                key = ids.shape, ids.data_ptr() if len(ids) < rows else None
                calls.append(_Call((), named | {"input_ids": ids}, output, key in self._taken))
                self._taken.add(key)
            return calls
        unwatched = not (self._modules and self._all_tokens)
        if self._taken - {None} or not (backward or (unwatched and not self._taken)):
            return []
        calls = [_Call((part.batch,), {}, is_repeat=bool(self._taken)) for part in self._parts]
        self._taken.add(None)
        return calls

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _note(self, number: int, _: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        if not (torch.is_grad_enabled() and self.watching):
            return
        given = dict(zip(self._names[number], args, strict=False)) | kwargs
        first: Any = (
            args[0] if args else next((given[n] for n in self._names[number] if n in given), 0)
        )
        if not self._all_tokens:
            # Not when compiled: an append inside a checkpointed block would break the graph.
            wanted = isinstance(first, Tensor) and not torch.compiler.is_compiling()
            if wanted and first.ndim > 1 and not first.is_nested:
                self._shapes.append(first.shape)
            return
        if isinstance(first, Mapping):
            given, first = dict(first), None
        ids = given.get("input_ids", first)
        if isinstance(ids, Tensor) and holds_tokens(ids):
            named = {name: value for name, value in given.items() if isinstance(value, Tensor)}
            # Keeping an output would change a compiled graph. The loss stands in for it.
            self._calls.append(
                (number, ids, named, None if torch.compiler.is_compiling() else output)
            )

    def _warn_of_rows_left_out(self) -> None:
        shapes, self._shapes = self._shapes, []
        for part in [] if self._warned else self._parts:
            if (data := part.shape) is None:
                continue
            rows = sum(shape[0] for shape in shapes if shape[1:].numel() == data[1:].numel())
            if 0 < rows < data[0]:
                self._warned = True
                warn(
                    f"training_step ran {rows} of a batch's {data[0]} examples, but all are "
                    "counted. Pass read_batch=, or call callback.recorder.observe(batch, ids=...)."
                )

    def _network_calls(self) -> list[tuple[Tensor, dict[str, Tensor], Any]]:
        """Positions and segments are integers too. Values cannot tell: they are on the device."""
        ids_memory = {_memory(part.batch["input_ids"]) for part in self._parts}
        other_memory = {
            _memory(t) for part in self._parts for t in part.batch.values()
        } - ids_memory
        ranked = []
        for number, ids, named, output in self._calls:
            if _memory(ids) in other_memory and "input_ids" not in named:
                continue
            in_batch = _memory(ids) in ids_memory
            rank = (
                in_batch or not isinstance(innermost(self._modules[number]), nn.Embedding),
                output is None or _differentiable(output),
                not named.keys().isdisjoint(["labels", "shift_labels", "targets", "target", "y"]),
                number > 0,  # the LightningModule's own forward may go on to slice
                number < self._outer,
                in_batch,
                len(ids) > 1 and ids.ndim > 1 and ids.stride(0) > 0,
            )
            ranked.append((rank, number, in_batch, (ids, named, output)))
        if not ranked:
            return []
        best, network, *_ = max(ranked, key=lambda call: call[0])
        return [
            call
            for rank, number, in_batch, call in ranked
            if number == network or (in_batch and rank == best)
        ]


class _TracedHook(Hook):
    """Compiled along with `training_step`, where a hidden hook would break the graph."""

    def __call__(self, *args: Any) -> None:
        if self._callback is not None:
            self._callback(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return _TracedHook, ()


class _IndexedLoader(WrappedLoader):
    @property  # type: ignore[misc]
    def __class__(self) -> type:  # `trainer.train_dataloader` stays a DataLoader
        return type(self._loader)

    def __len__(self) -> int:
        return len(self._loader)


def _with_indices(trainer: Any, process: Callable[[Any], Any], loader: Any) -> Any:
    loader = process(loader)
    plain = isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)
    if trainer.training and plain and type(loader).__iter__ is DataLoader.__iter__:
        return _IndexedLoader(loader, common.Feed(_coordinates(trainer)["world_size"]), None)
    return loader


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


def _children(module: nn.Module) -> Iterator[nn.Module]:
    """The parts that `training_step` can call. Metrics and losses have no parameters."""
    for child in module.children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from _children(child)
        elif isinstance(child, torch.jit.ScriptModule):
            continue  # it takes no hooks
        elif next(child.parameters(), None) is not None:
            yield child


def _embeddings(module: nn.Module) -> Iterator[nn.Module]:
    if innermost(module) is not module or isinstance(module, torch.jit.ScriptModule):
        return  # compiled
    if isinstance(module, nn.Embedding):
        yield module
    for child in module.children():
        yield from _embeddings(child)


def _argument_names(module: nn.Module) -> list[str]:
    parameters = inspect.signature(innermost(module).forward).parameters.values()
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _differentiable(output: Any) -> bool:
    if isinstance(output, Mapping):
        output = list(output.values())
    parts = output if isinstance(output, list | tuple) else [output]
    return any(isinstance(part, Tensor) and part.grad_fn is not None for part in parts)


def _count_parameters(module: nn.Module, optimizers: list[Any]) -> int | None:
    """Leaves out EMA and reference copies: untrained parts that are shaped like trained ones."""
    if count_parameters(module) is None:
        return None
    optimized = common.optimized_parameters(optimizers)
    parts = {part: [p.shape for p in part.parameters()] for part in _children(module)}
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


def _version(module: nn.Module) -> int:
    """Changes when weights are loaded by hand."""
    return sum(p._version for p in module.parameters() if not nn.parameter.is_lazy(p))


def _coordinates(trainer: Any) -> dict[str, int]:
    sampler = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
    return {"rank": sampler["rank"], "world_size": sampler["num_replicas"]}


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
