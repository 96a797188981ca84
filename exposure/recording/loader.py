"""A loader that reports what it yields, and is otherwise the user's own."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from .example_index import DatasetIndex, Draw, iterate_with_indices
from .sampling import Sampling, sampling


@dataclass(eq=False)
class Pass:
    """One iteration over a loader. The worker sets all but `sampling`, in step with the batches."""

    sampling: Sampling = field(default_factory=Sampling)
    index: int | None = None  # among the passes trained on
    abandoned: bool = False
    fetched: int | None = None  # how many batches it gave, once it is exhausted
    attempt: str | None = None  # the latest to train on it
    last_step: int = 0
    ended: bool = False  # says the ledger
    observed: int = 0  # batches used without being matched to an offer
    waiting: object = None  # the latest offer, until it is used
    is_matched: bool = False
    is_read_ahead: bool = False  # the loop fetches batches before it has used earlier ones

    @property
    def is_used_up(self) -> bool:
        return self.waiting is None if self.is_matched else self.observed >= (self.fetched or 0)

    def use(self, offer: object) -> None:
        """A batch is trained on. `offer` is None where it is not known which."""
        self.is_matched = offer is not None
        if offer is None:
            self.observed += 1
            self.is_read_ahead |= self.fetched is not None
        elif offer is self.waiting:
            self.waiting = None
        else:
            self.is_read_ahead |= self.waiting is not None


class Listener(Protocol):
    world_size: int

    def offered(self, batch: Any, source: "WrappedIterator") -> None: ...

    def abandoned(self, loader_pass: Pass) -> None: ...

    def exhausted(self, loader_pass: Pass, fetched: int = 0) -> None: ...


class WrappedLoader:
    """Passes attributes through to the loader."""

    _loader: Any
    _listener: Listener
    _name: str | None

    def __init__(self, loader: Iterable[Any], listener: Listener, name: str | None) -> None:
        vars(self).update(_loader=loader, _listener=listener, _name=name)

    def __getattr__(self, name: str) -> Any:
        if "_loader" not in vars(self):  # while being copied
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._loader, name, value)

    def __iter__(self) -> "WrappedIterator":
        return WrappedIterator(self._loader, self._listener, self._name)


class _SizedLoader(WrappedLoader):
    def __len__(self) -> int:
        return len(self._loader)


class WrappedIterator:
    def __init__(self, loader: Iterable[Any], listener: Listener, name: str | None) -> None:
        self._exhausted = True  # until iter() has succeeded
        self.loader_pass = Pass(sampling(loader))
        self._loader, self._listener, self._name = loader, listener, name
        self._batches, self._indices = iterate_with_indices(loader)
        self._drawn: Any = None
        self._fetched = 0
        self._exhausted = False

    def __iter__(self) -> "WrappedIterator":
        return self

    def __next__(self) -> Any:
        try:
            batch = next(self._batches)
        except StopIteration:
            self._exhausted = True
            self._listener.exhausted(self.loader_pass, self._fetched)
            raise
        except Exception:
            self._next_indices()  # a loop may carry on past a batch that failed to load
            raise
        self._drawn = self._next_indices()
        self._fetched += 1
        self._listener.offered(batch, self)
        return batch

    def __getattr__(self, name: str) -> Any:
        if "_batches" not in vars(self):
            raise AttributeError(name)
        return getattr(self._batches, name)

    def __del__(self) -> None:
        if not self._exhausted:
            self._listener.abandoned(self.loader_pass)

    def locate(self, size: int) -> Draw | None:
        """Where the latest batch's examples lie in the dataset."""
        return None if self._drawn is None else self._dataset_index.locate(self._drawn, size)

    @cached_property
    def _dataset_index(self) -> DatasetIndex:
        return DatasetIndex(self._loader, self._name, self._listener.world_size)

    def _next_indices(self) -> Any:
        return self._indices.popleft() if self._indices else None


def wrap_loader(loader: Iterable[Any], listener: Listener, name: str | None) -> Any:
    if isinstance(loader, Iterator):
        return WrappedIterator(loader, listener, name)
    return (_SizedLoader if isinstance(loader, Sized) else WrappedLoader)(loader, listener, name)
