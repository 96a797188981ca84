"""How many items one pass over a loader is meant to draw, over all ranks."""

from typing import Any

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


def dataset_size(loader: Any) -> int | None:
    """None unless the loader and its samplers are known to cover a map-style dataset."""
    try:
        if _iterates_as(loader) not in _LOADERS or isinstance(loader.dataset, IterableDataset):
            return None
        size = len(loader.dataset)
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        return size if _covered(sampler) == size else None
    except Exception:  # the user's own __len__, or another version's attributes
        return None


def _covered(sampler: Any) -> int | None:
    kind = _iterates_as(sampler)
    if kind in _WRAPPERS:
        return _covered(getattr(sampler, _WRAPPERS[kind]))
    if kind == "DistributedSamplerWrapper":  # Lightning's
        return _covered(sampler.dataset._sampler)
    is_sample = getattr(sampler, "replacement", False) or getattr(sampler, "_num_samples", None)
    return len(getattr(sampler, _COVERING[kind])) if kind in _COVERING and not is_sample else None


def _iterates_as(value: Any) -> str | None:
    """The library class whose `__iter__` it has. A subclass with its own may draw anything."""
    owner = next((kind for kind in type(value).__mro__ if "__iter__" in vars(kind)), object)
    return owner.__name__ if owner.__module__.partition(".")[0] in _PACKAGES else None
