"""Callbacks on the user's objects that copies and pickles of those objects leave behind."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch


class Hook:
    """A module hook. In an EMA copy or a saved model it does nothing.

    It is hidden from torch.compile, which would otherwise recompile on every step.
    """

    def __init__(self, callback: Callable[..., None] | None = None) -> None:
        self._callback = callback

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *args: Any) -> None:
        if self._callback is not None:
            self._callback(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()


class MethodTap:
    """Routes one object's method through `around(method, *args)`, where torch has no hook."""

    def __init__(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        self._owner, self._name, self._around = owner, name, around
        self._shadowed = vars(owner).get(name)
        # Under this name, `inspect` shows the method's signature, which Accelerate reads.
        self.__wrapped__ = getattr(owner, name)
        self._active = True
        vars(owner)[name] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._active:
            return self._around(self.__wrapped__, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (getattr(type(self._owner), self._name), self._owner)

    def remove(self) -> None:
        self._active = False
        attributes = vars(self._owner)
        if attributes.get(self._name) is self:
            del attributes[self._name]
            if self._shadowed is not None:
                attributes[self._name] = self._shadowed
