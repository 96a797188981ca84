"""Copies token tensors on the training thread, at little more than the cost of reading them."""

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic

from ..kernels import Array, kernel
from .late import Late

# What `take_plain` took: the block's values, where the copies begin, their shape and their names.
PlainCopy = tuple[Array, int, torch.Size, tuple[str, ...]]
Snapshot = PlainCopy | dict[str, Array | Late]

_LINE = 16  # int32 values in a cache line
_Tensor, _int64 = torch.Tensor, torch.int64


class Block:
    """Reused memory for copies: fresh memory would cost a page fault every 4 KiB."""

    __slots__ = ("_address", "_values", "size", "used")

    def __init__(self, size: int) -> None:
        self._values = np.empty(size, np.int32)
        self._address = self._values.ctypes.data
        self.size, self.used = size, 0
        _narrow(0, 0, 0)  # compiled now, and not in the first step

    def take_plain(self, tensors: dict[str, Any]) -> PlainCopy | None:
        """The usual batch: contiguous int64 tensors of one shape in main memory. Else None."""
        shape, stop = None, self.used
        for tensor in tensors.values():
            if (
                type(tensor) is not _Tensor
                or tensor.dtype is not _int64
                or not (tensor.is_cpu and tensor.is_contiguous())
            ):
                return None
            if shape is None:
                shape, count = tensor.shape, tensor.numel()
                if not shape or stop + count * len(tensors) > self.size:
                    return None
            elif tensor.shape != shape:
                return None
            if not _narrow(tensor.data_ptr(), self._address + 4 * stop, count):
                return None
            stop += count
        first, self.used = self.used, stop
        return self._values, first, shape, tuple(tensors)  # type: ignore[return-value]

    def take(self, tensors: dict[str, torch.Tensor]) -> Snapshot:
        """Any tensors that fit."""
        copies: dict[str, Array | Late] = {}
        for name, tensor in tensors.items():
            first = self.used
            self.used += tensor.numel()
            if tensor.is_cpu and not tensor.is_floating_point():
                copies[name] = copy = self._values[first : self.used].reshape(tensor.shape)
                copy[...] = tensor.numpy()
            else:
                copies[name] = Late(tensor)
        return copies


def read(snapshot: Snapshot) -> dict[str, Array]:
    if isinstance(snapshot, dict):
        return {name: a.read() if isinstance(a, Late) else a for name, a in snapshot.items()}
    values, first, shape, names = snapshot
    copies = values[first : first + len(names) * shape.numel()].reshape(len(names), *shape)
    return dict(zip(names, copies, strict=True))


def _narrower(count: int) -> Any:
    """A function, for kernels only, that copies `count` int64 values to aligned int32 ones.

    It writes past the caches: the block is still in the worker's, which may be on another die.
    """

    def narrow(_: Any, source: Any, target: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            wide, slim = (ir.VectorType(ir.IntType(bits), count) for bits in (64, 32))
            values = builder.load(builder.inttoptr(arguments[0], wide.as_pointer()), align=8)
            place = builder.inttoptr(arguments[1], slim.as_pointer())
            store = builder.store(builder.trunc(values, slim), place, align=4 * count)
            store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

        return numba.types.void(source, target), generate

    return intrinsic(narrow)


_narrow_one, _narrow_line = _narrower(1), _narrower(_LINE)


# Unlike numpy, this keeps the GIL: getting it back from the worker takes longer than the copy.
@partial(kernel, nogil=False)
def _narrow(source: int, target: int, count: int) -> bool:
    if not source:  # a tensor with no storage
        return False
    head = min(count, -target // 4 % _LINE)
    tail = count - (count - head) % _LINE
    for index in range(head):
        _narrow_one(source + 8 * index, target + 4 * index)
    for index in range(head, tail, _LINE):
        _narrow_line(source + 8 * index, target + 4 * index)
    for index in range(tail, count):
        _narrow_one(source + 8 * index, target + 4 * index)
    return True
