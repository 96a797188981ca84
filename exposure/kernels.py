"""What the compiled loops share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Stands in for a missing matrix: passing None would compile every kernel once more.
ABSENT: Array = np.empty((0, 0), np.int32)


def touched_zeros(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Its pages are mapped now, during set-up, and not one by one while training runs."""
    array: Array = np.empty(shape, dtype)
    array.view(np.uint8).fill(0)
    return array


def kernel(function: Function, nogil: bool = True) -> Function:
    """Compile on first call, cache on disk, and run without the GIL."""
    import numba  # here, so that modules that only name `Array` start quickly

    try:
        return cast(Function, numba.njit(cache=True, nogil=nogil)(function))
    except RuntimeError:  # no folder to cache in, as in a read-only container
        return cast(Function, numba.njit(nogil=nogil)(function))


def inner(function: Function) -> Function:
    """For functions that only kernels call. Having no Python entry, they compile faster.

    They allocate nothing, and so need not count references to the arrays they are passed.
    """
    from numba.extending import register_jitable

    return register_jitable(_nrt=False)(function)
