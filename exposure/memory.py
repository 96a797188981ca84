"""Raw memory for kernels: tokens lie in many mapped files, each with its own width."""

import ctypes
import mmap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import pyarrow as pa
from llvmlite import ir
from numba.extending import intrinsic


def _loader(bits: int, signed: bool) -> Callable[[int, int], int]:
    """A function, for kernels only, that reads item `index` of the array at `address`."""

    def load(_: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array = builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer())
            value = builder.load(builder.gep(array, [arguments[1]]), align=1)
            return (builder.sext if signed else builder.zext)(value, ir.IntType(64))

        return numba.int64(numba.int64, numba.int64), generate

    loader: Any = intrinsic(load)
    return loader  # type: ignore[no-any-return]


uint8_at = _loader(8, signed=False)
uint16_at = _loader(16, signed=False)
int32_at = _loader(32, signed=True)
int64_at = _loader(64, signed=True)


def map_file(path: Path) -> pa.Buffer:
    """A read-only mapping. Unlike `mmap`, it holds no descriptor, so thousands can be open."""
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()


def expect_random_access(mapping: pa.Buffer) -> None:
    """Turn read-ahead off, which would fetch megabytes from disk for each small look-up."""
    if mapping.size and hasattr(mmap, "MADV_RANDOM"):
        address, size = ctypes.c_void_p(mapping.address), ctypes.c_size_t(mapping.size)
        ctypes.CDLL(None).madvise(address, size, mmap.MADV_RANDOM)
