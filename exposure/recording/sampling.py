"""What a loader's sampler says of how a pass is meant to go."""

from typing import Any, NamedTuple

from torch.utils.data import IterableDataset

_PACKAGES = {"torch", "torchdata", "accelerate", "transformers", "lightning", "lightning_fabric"}
_LOADERS = {"DataLoader", "StatefulDataLoader", "DataLoaderShard", "DataLoaderDispatcher"}
# Samplers that deal out another's indices, and the attribute that holds it.
_WRAPPERS = {
    "BatchSampler": "sampler",
    "BatchSamplerShard": "batch_sampler",
    "SkipBatchSampler": "batch_sampler",
}
# Samplers that draw every index of something once, and the attribute that holds it.
_COVERING = {
    "SequentialSampler": "data_source",
    "RandomSampler": "data_source",
    "SeedableRandomSampler": "data_source",
    "DistributedSampler": "dataset",
    "StatefulDistributedSampler": "dataset",
    "LengthGroupedSampler": "lengths",
    "DistributedLengthGroupedSampler": "lengths",
}


class Sampling(NamedTuple):
    dataset_size: int | None = None  # where the samplers are known to cover a map-style dataset
    sequential: bool = False  # nothing was asked to shuffle it


def sampling(loader: Any) -> Sampling:
    try:
        if _iterates_as(loader) not in _LOADERS or isinstance(loader.dataset, IterableDataset):
            return Sampling(sequential=isinstance(loader, list | tuple))
        size = len(loader.dataset)
        inner = _innermost(loader.sampler if loader.batch_sampler is None else loader.batch_sampler)
        in_turn = _iterates_as(inner) == "SequentialSampler" or not getattr(inner, "shuffle", True)
        # A dataset may shuffle itself by the epoch, which is just what persistent workers miss.
        may_shuffle = hasattr(loader.dataset, "set_epoch")
        may_shuffle |= getattr(loader, "persistent_workers", False)
        return Sampling(size if _covered(inner) == size else None, in_turn and not may_shuffle)
    except Exception:  # the user's own __len__, or another version's attributes
        return Sampling()


def _innermost(sampler: Any) -> Any:
    kind = _iterates_as(sampler)
    if kind in _WRAPPERS:
        return _innermost(getattr(sampler, _WRAPPERS[kind]))
    is_lightnings = kind == "DistributedSamplerWrapper"
    return _innermost(sampler.dataset._sampler) if is_lightnings else sampler


def _covered(sampler: Any) -> int | None:
    kind = _iterates_as(sampler)
    is_sample = getattr(sampler, "replacement", False) or getattr(sampler, "_num_samples", None)
    return len(getattr(sampler, _COVERING[kind])) if kind in _COVERING and not is_sample else None


def _iterates_as(value: Any) -> str | None:
    """The library class whose `__iter__` it has. A subclass with its own may draw anything."""
    owner = next((kind for kind in type(value).__mro__ if "__iter__" in vars(kind)), object)
    return owner.__name__ if owner.__module__.partition(".")[0] in _PACKAGES else None
