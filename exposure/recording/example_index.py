"""Identifies examples that are not tokens by the dataset index that a DataLoader drew."""

import weakref
import zlib
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset, TensorDataset

from ..kernels import Array
from ..lineage.batch import ExampleBatch
from ..lineage.declared import unit_number

# Attributes by which Hugging Face and torchvision datasets say which data they hold.
_TELLING = ("_fingerprint", "root")
_QUALIFYING = ("split", "_split", "train")


class _SamplerTap:
    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler
        self.drawn: deque[Any] = deque()

    def __iter__(self) -> Iterator[Any]:
        drawn = self.drawn = deque()

        def note(indices: Any) -> Any:
            drawn.append(indices[:] if isinstance(indices, list) else indices)
            return indices

        return map(note, iter(self.sampler))

    def __len__(self) -> int:
        return len(self.sampler)


def iterate_with_indices(loader: Any) -> tuple[Iterator[Any], deque[Any] | None]:
    """iter(loader), and a queue with the indices of each batch where those can be had."""
    kind = type(loader)
    plain = (
        issubclass(kind, DataLoader)  # Accelerate's loaders only pose as one
        and (kind.__iter__, kind._get_iterator) == (DataLoader.__iter__, DataLoader._get_iterator)
        and not isinstance(loader.dataset, IterableDataset)
        and getattr(loader, "in_order", True)
    )
    if not plain:
        return iter(loader), None
    # The iterator keeps the sampler it is built with, so the loader is changed only meanwhile.
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    tap = _SamplerTap(getattr(loader, name))
    if loader._iterator is not None:  # persistent workers
        loader._iterator._index_sampler = tap
    vars(loader)[name] = tap
    try:
        return iter(loader), tap.drawn
    finally:
        vars(loader)[name] = tap.sampler


@dataclass(frozen=True)
class Source:
    """A dataset that holds examples itself, unlike a Subset or a ConcatDataset."""

    label: str
    key: str  # the same for the same data, in every process
    handle: object | None  # the object's identity, where the key could also fit other data


@dataclass
class Draw:
    """Where the examples of one batch lie."""

    sources: list[Source]
    source_numbers: Array
    indices: Array
    maybe_rank_local: bool

    def identify(self, batch: ExampleBatch) -> None:
        offsets = np.array([unit_number(source.key) for source in self.sources], np.int64)
        labels = pa.array([source.label for source in self.sources]).take(self.source_numbers)
        batch.units = offsets[self.source_numbers] + self.indices
        batch.names = pc.binary_join_element_wise(labels, pc.cast(self.indices, "string"), "/")


class DatasetIndex:
    def __init__(self, loader: Any, name: str | None, world_size: int) -> None:
        self._dataset, self._name = loader.dataset, name
        self._sources: dict[int, Source] = {}
        self._seen: Counter[str] = Counter()
        self._add_sources(self._dataset)
        sharded = _is_sharded(loader) or isinstance(self._dataset, Subset)
        self._maybe_rank_local = world_size > 1 and not sharded

    def locate(self, drawn: Any, size: int) -> Draw | None:
        """None unless there is one integer index for each example."""
        if np.ndim(drawn) > 1 or np.size(drawn) != size:
            return None
        indices = np.asarray(drawn).reshape(size)
        if indices.dtype.kind not in "iu":
            return None
        owners, indices = _resolve(self._dataset, indices.astype(np.int64))
        used, numbers = np.unique(owners, return_inverse=True)
        sources = [self._sources[owner] for owner in used.tolist()]
        return Draw(sources, numbers, indices, self._maybe_rank_local)

    def _add_sources(self, dataset: Any) -> None:
        if isinstance(dataset, Subset):
            self._add_sources(dataset.dataset)
        elif isinstance(dataset, ConcatDataset):
            for part in dataset.datasets:
                self._add_sources(part)
        elif id(dataset) not in self._sources:
            self._sources[id(dataset)] = self._source(dataset)

    def _source(self, dataset: Any) -> Source:
        label = self._name or type(dataset).__name__
        content = "" if self._name else _content(dataset)
        size = len(dataset) if hasattr(dataset, "__len__") and not self._name else None
        key = f"{label}/{size}/{content}"
        if not content:
            self._seen[key] += 1  # parts of one ConcatDataset are different data
            key += f"/{self._seen[key]}"
        return Source(label, key, None if self._name or content else _handle(dataset))


def _is_sharded(drawer: Any) -> bool:
    """Whether a loader or sampler, or one inside it, deals one dataset out among the ranks."""
    if hasattr(drawer, "num_replicas") or hasattr(drawer, "num_processes"):
        return True
    inner = (getattr(drawer, name, None) for name in ("batch_sampler", "sampler"))
    return any(_is_sharded(sampler) for sampler in inner if sampler is not None)


def _resolve(dataset: Any, indices: Array) -> tuple[Array, Array]:
    """For each index, the id() of the dataset that holds the example, and its index there."""
    if isinstance(dataset, Subset):
        inner = [int(dataset.indices[index]) for index in indices.tolist()]
        return _resolve(dataset.dataset, np.array(inner, np.int64))
    if indices.min(initial=0) < 0:
        indices = indices % len(dataset)
    owners = np.full(len(indices), id(dataset), np.uint64)
    if isinstance(dataset, ConcatDataset):
        starts = [0, *dataset.cumulative_sizes]
        parts = np.searchsorted(starts, indices, side="right") - 1
        for part in np.unique(parts).tolist():
            here = parts == part
            inner_indices = indices[here] - starts[part]
            owners[here], indices[here] = _resolve(dataset.datasets[part], inner_indices)
    return owners, indices


def _content(dataset: Any) -> str:
    """What tells this data from other data, found without fetching an item."""
    if isinstance(dataset, TensorDataset) and all(t.is_cpu for t in dataset.tensors):
        samples = [t.detach()[:: len(t) // 16 + 1].double().numpy() for t in dataset.tensors]
        return str([zlib.crc32(sample.tobytes()) for sample in samples])
    facts = {name: getattr(dataset, name, None) for name in _TELLING + _QUALIFYING}
    facts = {name: str(fact) for name, fact in facts.items() if isinstance(fact, str | bool | Path)}
    return str(facts) if facts.keys() & _TELLING else ""


def _handle(dataset: Any) -> object:
    try:
        return _Handle(weakref.ref(dataset))
    except TypeError:  # a list
        return id(dataset)


@dataclass(frozen=True, eq=False)
class _Handle:
    """Equal only for one object, even after its address is reused, and keeps nothing alive."""

    reference: "weakref.ref[Any]"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Handle) and other.reference is self.reference
