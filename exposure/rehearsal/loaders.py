"""What can be told about a user's loader, or the function that builds it, from outside."""

import dis
import inspect
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ..errors import ExposureError

_INNER = ("batch_sampler", "sampler", "dataset")
# Of DistributedSampler, Accelerate's shards and `split_dataset_by_node`.
_RANK_MARKS = ("rank", "process_index", "_distributed")
_RETURNS = {dis.opmap[name] for name in ("RETURN_VALUE", "RETURN_CONST") if name in dis.opmap}
# A live iterator of the caller's, kept so that its finalizer does not stop the caller's workers.
_inherited: list[Any] = []


def is_builder(given: Any) -> bool:
    return callable(given) and (isinstance(given, type) or not isinstance(given, Iterable))


def named_arguments(function: Callable[..., Any], *offered: str, after: int = 0) -> set[str]:
    """Those of `offered` that `function` names. It is also given `after` positional arguments."""
    signature = inspect.signature(function)
    names = set(list(signature.parameters)[after:]) & set(offered)
    try:
        signature.bind(*[None] * after, **dict.fromkeys(names))
    except TypeError as error:
        raise ExposureError(
            f"Cannot call {getattr(function, '__name__', 'the function')}: {error}. It may take "
            f"{'the loader, then ' * after}any of {', '.join(offered)}; bind the rest in a lambda."
        ) from None
    return names


def require_batches(loader: Any) -> None:
    has_items = isinstance(loader, Iterable) or hasattr(loader, "__getitem__")
    if not has_items or isinstance(loader, str | bytes | os.PathLike | Mapping):
        raise ExposureError(
            f"The loader is a {type(loader).__name__}. Pass something that yields batches, "
            "or a function that returns it."
        )
    if isinstance(loader, tuple) and any(isinstance(one, DataLoader) for one in loader):
        raise ExposureError("The loader is a tuple that holds a loader. Give that loader alone.")


def parts(loader: Any) -> list[Any]:
    """The loader, then its samplers and datasets, outermost first."""
    found = [loader]
    for part in found:
        for inner in (getattr(part, name, None) for name in _INNER):
            if inner is not None and not any(inner is known for known in found):
                found.append(inner)
    return found


def with_set_epoch(loader: Any) -> list[Any]:
    return [part for part in parts(loader) if callable(getattr(part, "set_epoch", None))]


def stateful_part(loader: Any) -> Any:
    """The outermost that can save and load its position, or None."""
    for part in parts(loader):
        works = getattr(part, "use_stateful_dataloader", True)  # Accelerate's have them regardless
        if works and hasattr(part, "state_dict") and hasattr(part, "load_state_dict"):
            return part
    return None


def part_with_a_rank(loader: Any) -> Any:
    """One that was told its rank when it was built, or None."""
    for part in parts(loader):
        marks = (getattr(part, name, None) for name in _RANK_MARKS)
        if any(mark is not None and not callable(mark) for mark in marks):
            return part
    return None


def disown_workers(loader: Any) -> None:
    """Persistent workers that the caller started are not this process's to drive."""
    for part in parts(loader):
        workers = getattr(getattr(part, "_iterator", None), "_workers", None)
        if workers and workers[0]._parent_pid != os.getpid():
            _inherited.append(part._iterator)
            getattr(part, "base_dataloader", part)._iterator = None


def length(loader: Any) -> int | None:
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return None


def is_endless(loader: Any) -> bool:
    """True only where that is certain."""
    if isinstance(loader, DataLoader) and type(loader).__iter__.__module__.startswith("torch"):
        streams = isinstance(loader.dataset, IterableDataset)
        sources = [loader.dataset] if streams else [loader.sampler, loader.batch_sampler]
        return any(map(is_endless, sources))
    stream = getattr(loader, "_ex_iterable", None)  # Hugging Face's `repeat(None)`
    if isinstance(loader, itertools.cycle) or getattr(stream, "num_times", 0) is None:
        return True
    method = getattr(type(loader), "__iter__", None)
    code = getattr(loader, "gi_code", None) or getattr(method, "__code__", None)
    if code is None or not code.co_flags & inspect.CO_GENERATOR:
        return False
    # The compiler leaves no return in a generator whose `while True` has no way out.
    return not any(step.opcode in _RETURNS for step in dis.get_instructions(code))
