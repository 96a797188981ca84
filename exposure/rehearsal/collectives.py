"""A process group whose ranks need not all run at once. Its results are real, or it refuses."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from .ranks import MOST_AT_ONCE, Link

_BACKEND = "preflight"
_REDUCTIONS: dict[str, Any] = {
    "SUM": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
}
_UNSIMULATED = re.compile(r"all_?to_?all|_?reduce|gather|scatter|send|recv|all.*_coalesced")


def join_group(link: Link, world_size: int) -> None:
    calls: Counter[tuple[int, ...]] = Counter()

    def create(store: Any, rank: int, size: int, timeout: Any) -> _Group:
        return _Group(rank, size, link, calls)

    dist.Backend.register_backend(_BACKEND, create, devices=["cpu"])
    store = torch._C._distributed_c10d.HashStore()
    dist.init_process_group(_BACKEND, store=store, rank=link.rank, world_size=world_size)
    new_group = dist.new_group

    def simulated_group(ranks: Any = None, *_: Any, **__: Any) -> Any:
        return new_group(ranks)

    # A real backend would wait on the network for ranks that have not begun.
    for module in (dist, dist.distributed_c10d):
        vars(module).update(new_group=simulated_group, init_process_group=lambda *_, **__: None)


class _Finished:
    def wait(self, timeout: Any = None) -> bool:
        return True

    is_completed = wait


class _Group(dist.ProcessGroup):
    def __init__(self, rank: int, size: int, link: Link, calls: Counter[tuple[int, ...]]) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._link, self._calls = link, calls
        for name in dir(dist.ProcessGroup):
            if _UNSIMULATED.match(name):
                setattr(self, name, functools.partial(self._refuse, name))

    @property
    def group_name(self) -> Any:
        """A DeviceMesh asks. torch would keep it in a backend, which this group lacks."""
        return dist.distributed_c10d._world.pg_names[self]

    def broadcast(self, tensors: Any, options: Any) -> Any:  # type: ignore[override]
        [tensor], root = tensors, options.rootRank
        if root == self.rank():
            self._exchange("broadcast", tensor, [])
        else:
            tensor.copy_(*self._exchange("broadcast", tensor, [root], offers=False))
        return _Finished()

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        for output, part in zip(outputs[0], self._from_all("all_gather", inputs[0]), strict=True):
            output.copy_(part)
        return _Finished()

    def all_gather_single(self, output: Any, input: Any, opts: Any = None) -> Any:
        output.copy_(torch.stack(self._from_all("all_gather", input)).view_as(output))
        return _Finished()

    _allgather_base = all_gather_single

    def allreduce(self, tensors: Any, options: Any) -> Any:  # type: ignore[override]
        [tensor], name = tensors, options.reduceOp.op.name
        if name not in _REDUCTIONS:
            self._refuse(f"all_reduce with {name}")
        tensor.copy_(functools.reduce(_REDUCTIONS[name], self._from_all(name, tensor)))
        return _Finished()

    def barrier(self, opts: Any = None) -> Any:
        # In a large group only the usual reason for a barrier is served: rank 0 prepares the data.
        awaited = range(self.size() if self.size() <= MOST_AT_ONCE else 1)
        self._exchange("barrier", torch.zeros(1), awaited)
        return _Finished()

    def _from_all(self, kind: str, tensor: torch.Tensor) -> list[torch.Tensor]:
        return self._exchange(kind, tensor, range(self.size()))

    def _exchange(
        self, kind: str, tensor: torch.Tensor, sources: Sequence[int], offers: bool = True
    ) -> list[torch.Tensor]:
        members = tuple(dist.get_process_group_ranks(self))
        self._calls[members] += 1
        call = hash(members), self._calls[members], kind, tensor.nbytes
        mine = _as_bytes(tensor.detach().contiguous()).tobytes() if offers else None
        parts = [torch.empty(tensor.shape, dtype=tensor.dtype) for _ in sources]
        received = self._link.exchange(call, mine, [members[source] for source in sources])
        for part, data in zip(parts, received, strict=True):
            _as_bytes(part).data[:] = data
        return parts

    def _refuse(self, name: str, *_: Any, **__: Any) -> NoReturn:
        self._link.fail(
            f"The loader calls the collective {name}, which a preflight cannot simulate. "
            "Use broadcast, all_gather or all_reduce, or record a short real run."
        )


def _as_bytes(tensor: torch.Tensor) -> Any:
    return tensor.reshape(-1).view(torch.uint8).numpy()
