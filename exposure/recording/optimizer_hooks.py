"""Tells when optimizers step, skip a step, or throw gradients away."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..errors import ExposureError
from .late import Number, late_number
from .taps import MethodTap
from .updates import Updates


def plain_optimizers(given: Any) -> list[torch.optim.Optimizer]:
    optimizers = []
    for optimizer in given if isinstance(given, list | tuple) else [given] * (given is not None):
        # Accelerate's and Lightning's wrappers take no hooks.
        while isinstance(getattr(optimizer, "optimizer", None), torch.optim.Optimizer):
            optimizer = optimizer.optimizer
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise ExposureError(
                f"optimizer is a {type(optimizer).__name__}, not a torch.optim.Optimizer. "
                "Pass the optimizer or a list of them, or call rec.step() after each update."
            )
        if optimizer not in optimizers:
            optimizers.append(optimizer)
    return optimizers


class OptimizerHooks:
    def __init__(
        self,
        optimizers: list[torch.optim.Optimizer],
        scaler: Any,
        model: torch.nn.Module | None,
        updates: Updates,
        cleared: Callable[[frozenset[int]], None],
    ) -> None:
        self._optimizers, self._updates, self._cleared = optimizers, updates, cleared
        self._entered: set[int] = set()
        self._steps = 0
        self._handles: list[Any] = []
        for number, optimizer in enumerate(optimizers):
            self._handles += [
                optimizer.register_step_pre_hook(partial(self._enter, number)),
                optimizer.register_step_post_hook(partial(self._leave, number)),
            ]
        if scaler is not None:
            self._handles.append(MethodTap(scaler, "step", self._scaled_step))
        if model is not None and optimizers:
            numbers = range(len(optimizers))
            owners = [(model, frozenset(numbers))]
            for owner, whose in owners + [(optimizers[n], frozenset([n])) for n in numbers]:
                self._handles.append(MethodTap(owner, "zero_grad", partial(self._clear, whose)))

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _enter(self, number: int, *_: Any) -> None:
        self._entered.add(number)

    def _leave(self, number: int, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        # A subclass that calls super().step() enters twice, then leaves twice.
        if number in self._entered:
            self._entered.remove(number)
            self._steps += 1
            # A fused optimizer is called on overflow too, and is told so by this attribute.
            overflow = getattr(optimizer, "found_inf", None)
            self._signal(number, 0.0 if overflow is None else late_number(overflow))

    def _scaled_step(self, step: Callable[..., Any], optimizer: Any, *args: Any, **kw: Any) -> Any:
        before = self._steps
        result = step(optimizer, *args, **kw)
        if self._steps == before and optimizer in self._optimizers:
            self._signal(self._optimizers.index(optimizer), 1.0)
        return result

    def _signal(self, number: int, overflow: Number) -> None:
        lr = self._optimizers[number].param_groups[0].get("lr")
        self._updates.by_optimizer(number, None if lr is None else late_number(lr), overflow)

    def _clear(
        self, whose: frozenset[int], clear: Callable[..., Any], *args: Any, **kw: Any
    ) -> Any:
        self._cleared(whose)
        return clear(*args, **kw)
