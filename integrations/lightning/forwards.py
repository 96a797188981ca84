"""Finds what `training_step` gives to the network."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from exposure.errors import warn
from exposure.recording.fields import holds_tokens
from exposure.recording.model_facts import innermost
from exposure.recording.taps import Hook


@dataclass
class Part:
    """One loader's batch."""

    batch: Any
    is_tokens: bool = False
    shape: torch.Size | None = None  # of its data, where that is not tokens


@dataclass
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any = None
    is_repeat: bool = False  # of an earlier one in this training_step


class Forwards:
    """Finds the token ids that `training_step` gives to the network, which may be a slice."""

    def __init__(self, module: nn.Module, hooked: bool) -> None:
        self._modules = [module, *callable_parts(module)] if hooked else []
        self._outer = len(self._modules)
        # For a step that reaches into a part, or calls a method other than its forward.
        inner = (each for part in self._modules[1:] for each in _embeddings(part))
        self._modules += [each for each in dict.fromkeys(inner) if each not in self._modules]
        self._shapes: list[torch.Size] = []  # of inputs, where the batch is not tokens
        self._warned = False
        self._names = [_argument_names(each) for each in self._modules]
        self._calls: list[tuple[int, Tensor, dict[str, Tensor], Any]] = []
        self._parts: list[Part] = []
        self._handles = [
            each.register_forward_hook(_TracedHook(partial(self._note, number)), with_kwargs=True)
            for number, each in enumerate(self._modules)
        ]
        self.begin([])

    def begin(self, parts: list[Part]) -> None:
        if self._shapes:
            self._warn_of_rows_left_out()
        self._parts, self._taken = parts, set[Any]()
        self._all_tokens = bool(parts) and all(part.is_tokens for part in parts)
        self.watching, self.had_backward = True, False
        self._calls.clear()

    def take(self, backward: bool) -> list[Call]:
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
                calls.append(Call((), named | {"input_ids": ids}, output, key in self._taken))
                self._taken.add(key)
            return calls
        unwatched = not (self._modules and self._all_tokens)
        if self._taken - {None} or not (backward or (unwatched and not self._taken)):
            return []
        calls = [Call((part.batch,), {}, is_repeat=bool(self._taken)) for part in self._parts]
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
                output is None or differentiable(output),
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


def callable_parts(module: nn.Module) -> Iterator[nn.Module]:
    """The parts that `training_step` can call. Metrics and losses have no parameters."""
    for child in module.children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from callable_parts(child)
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


def differentiable(output: Any) -> bool:
    if isinstance(output, Mapping):
        output = list(output.values())
    parts = output if isinstance(output, list | tuple) else [output]
    return any(isinstance(part, Tensor) and part.grad_fn is not None for part in parts)
