"""Tells which inputs a model was run on, and which of those runs a backward pass reached.

`model.training` cannot tell: pretrained models load in eval mode and are often trained in it.
"""

import inspect
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from .fields import MEDIA_FIELDS, TOKEN_FIELDS, holds_tokens
from .intake import Intake
from .late import late_number
from .model_facts import innermost
from .taps import Hook

_INPUT_NAMES = ("inputs_embeds", *sorted(MEDIA_FIELDS))
_TARGET_NAMES = ("targets", "target", "y")
_ANY_SHAPE = MEDIA_FIELDS | {"labels", "shift_labels"}


class ModelHooks:
    def __init__(self, model: torch.nn.Module, intake: Intake) -> None:
        self._intake = intake
        parameters = inspect.signature(innermost(model).forward).parameters.values()
        self._names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._ticket = 0
        self._latest: tuple[weakref.ref[torch.Tensor], int, int] | None = None
        self._handle = model.register_forward_hook(Hook(self._after_forward), with_kwargs=True)

    def remove(self) -> None:
        self._handle.remove()

    def _after_forward(
        self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any
    ) -> None:
        intake = self._intake
        if not torch.is_grad_enabled():
            if intake.offers_examples and not intake.manual:
                intake.evaluated(partial(self._as_batch, args, kwargs))
            return
        results = _results(output)
        loss = output.get("loss") if isinstance(output, Mapping) else _scalar(results)
        if intake.manual:
            self._ticket += 1
        else:
            first = self._leading(args, kwargs)
            if not self._repeats_latest(first):
                self._ticket += 1
                batch = partial(self._as_batch, args, kwargs)
                intake.forwarded(self._ticket, batch, module.training)
                self._remember(first)
        if isinstance(loss, torch.Tensor):
            # Told the size of the whole update, a Hugging Face model returns a share of its loss.
            is_share = kwargs.get("num_items_in_batch") is not None
            intake.loss_seen(self._ticket, late_number(loss), is_share)
        reached = partial(self._reached, self._ticket)
        for result in results:
            result.grad_fn.register_prehook(reached)  # type: ignore[union-attr]

    def _reached(self, ticket: int, _: Any) -> None:
        self._latest = None
        self._intake.backpropagated(ticket)

    def _repeats_latest(self, first: Any) -> bool:
        """Whether this is a second forward over one batch, before any backward."""
        if self._latest is None or not isinstance(first, torch.Tensor):
            return False
        tensor, version, events = self._latest
        return tensor() is first and (version, events) == (first._version, self._intake.events)

    def _remember(self, first: Any) -> None:
        known = isinstance(first, torch.Tensor) and not first.is_inference()
        self._latest = (weakref.ref(first), first._version, self._intake.events) if known else None

    def _leading(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args:
            return args[0]
        if kwargs.get("input_ids") is not None:
            return kwargs["input_ids"]
        given = [kwargs[name] for name in (*self._names, *kwargs) if kwargs.get(name) is not None]
        inputs = [kwargs[name] for name in _INPUT_NAMES if kwargs.get(name) is not None]
        return next(iter(inputs + given), None)

    def _as_batch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first = self._leading(args, kwargs)
        if not isinstance(first, torch.Tensor):
            return self._intake.adapted(first)
        named = dict(zip(self._names, args, strict=False), **kwargs)
        if self._intake.adapts_forwards:
            return self._intake.adapted(named if kwargs else first if len(args) == 1 else args)
        if first is named.get("inputs_embeds") and not self._intake.wraps:
            return named  # refused there: no token ids are to be had
        if holds_tokens(first) or first is named.get("input_ids"):
            return _token_inputs(first, named)
        return first


def _token_inputs(ids: torch.Tensor, named: dict[str, Any]) -> dict[str, Any]:
    batch = {"input_ids": ids}
    for name, value in named.items():
        if not isinstance(value, torch.Tensor):
            continue
        if name in _TARGET_NAMES:
            batch["targets"] = value
        elif name == "positions" and value.shape == ids.shape:
            batch["position_ids"] = value
        elif name in _ANY_SHAPE or (name in TOKEN_FIELDS and value.shape == ids.shape):
            batch[name] = value  # but not a causal or 4-D mask
    return batch


def _results(output: Any, depth: int = 2) -> list[torch.Tensor]:
    """The output's tensors that a backward pass could reach."""
    if isinstance(output, torch.Tensor):
        return [] if output.grad_fn is None else [output]
    if not depth:
        return []
    if isinstance(output, Mapping):
        output = output.values()
    elif not isinstance(output, list | tuple):
        output = getattr(output, "__dict__", {}).values()
    return [tensor for part in output for tensor in _results(part, depth - 1)]


def _scalar(results: list[torch.Tensor]) -> torch.Tensor | None:
    scalars = [result for result in results if not result.ndim]
    return scalars[0] if len(scalars) == 1 else None
