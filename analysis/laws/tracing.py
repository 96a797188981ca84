"""Exact Jacobians from a law's formula alone, by reverse-mode differentiation.

A formula works row by row, and a parameter is a column that is broadcast over the rows. So one
backward pass that never sums over the rows gives every row's derivatives.
"""

import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from exposure.errors import ExposureError

# For each operation, its slope in each argument, given the result and the arguments.
_SLOPES: dict[np.ufunc, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda *_: 1.0, lambda *_: 1.0),
    np.subtract: (lambda *_: 1.0, lambda *_: -1.0),
    np.multiply: (lambda y, a, b: b, lambda y, a, b: a),
    np.divide: (lambda y, a, b: 1 / b, lambda y, a, b: y / -b),
    np.power: (lambda y, a, b: b * y / a, lambda y, a, b: y * np.log(a + (a == 0))),
    np.negative: (lambda *_: -1.0,),
    np.sqrt: (lambda y, a: 0.5 / y,),
    np.exp: (lambda y, a: y,),
    np.expm1: (lambda y, a: y + 1,),
    np.log: (lambda y, a: 1 / a,),
    np.log10: (lambda y, a: np.log10(np.e) / a,),
    np.log1p: (lambda y, a: 1 / (1 + a),),
    np.logaddexp: (lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y)),
    np.tanh: (lambda y, a: 1 - y * y,),
    np.absolute: (lambda y, a: np.sign(a),),
    np.minimum: (lambda y, a, b: 1.0 * (a <= b), lambda y, a, b: 1.0 * (a > b)),
    np.maximum: (lambda y, a, b: 1.0 * (a >= b), lambda y, a, b: 1.0 * (a < b)),
}
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal)
_serials = itertools.count()


class Traced(NDArrayOperatorsMixin):
    """An array that remembers what it was computed from. `slopes` has one rule for each input."""

    __slots__ = ("inputs", "order", "slopes", "value")

    def __init__(
        self, value: Any, inputs: Sequence[Any] = (), slopes: Sequence[Callable[..., Any]] = ()
    ) -> None:
        self.value, self.inputs, self.slopes = value, inputs, slopes
        self.order = -next(_serials)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        values = [x.value if type(x) is Traced else x for x in inputs]
        if ufunc not in _SLOPES or method != "__call__":
            return ufunc(*values) if ufunc in _COMPARISONS else _refuse(ufunc.__name__)
        # The two shortcuts are several times faster than numpy's own loops.
        if ufunc is np.power and type(inputs[1]) is Traced:
            value = np.exp(values[1] * np.log(values[0]))
        elif ufunc is np.logaddexp:
            value = np.maximum(*values) + np.log1p(np.exp(-abs(values[0] - values[1])))
        else:
            value = ufunc(*values)
        return Traced(value, inputs, _SLOPES[ufunc])

    def __array_function__(self, function: Callable[..., Any], *_: Any) -> NoReturn:
        _refuse(function.__name__)

    def __bool__(self) -> NoReturn:
        _refuse("if")

    def __float__(self) -> NoReturn:
        _refuse("float or the math module")


def _refuse(name: str) -> NoReturn:
    known = ", ".join(ufunc.__name__ for ufunc in _SLOPES)
    raise ExposureError(f"A law applies {name} to a parameter. Write it with numpy's {known}.")


def plain(value: Any) -> Any:
    """The numbers alone, which the Jacobian then treats as constants."""
    return value.value if type(value) is Traced else value


def with_slope(value: Any, source: Any, slope: Any) -> Any:
    """`value`, for a step whose derivative in `source` was worked out by hand."""
    return Traced(value, (source,), (lambda *_: slope,)) if type(source) is Traced else value


def differentiate(result: Any, leaves: Sequence[Traced], out: Any) -> None:
    """Writes the derivative of `result` in `leaves[j]` to `out[:, j]`."""
    # An adjoint is a pair of factors. Slopes that are the same in every row go to the first,
    # which is small, so that most steps cost no pass over the rows.
    adjoints: dict[int, tuple[Any, Any]] = {}
    waiting: list[tuple[int, Traced]] = []
    if type(result) is Traced:
        adjoints[result.order] = (1.0, None)
        waiting.append((result.order, result))
    while waiting:
        order, node = heapq.heappop(waiting)
        if not node.inputs:
            continue
        factor, rows = adjoints.pop(order)
        values = [x.value if type(x) is Traced else x for x in node.inputs]
        for source, rule in zip(node.inputs, node.slopes, strict=True):
            if type(source) is not Traced:
                continue
            slope = rule(node.value, *values)
            if getattr(slope, "shape", ())[-1:] in ((), (1,)):
                share = (factor * slope, rows)
            else:
                share = (factor, slope if rows is None else rows * slope)
            earlier = adjoints.get(source.order)
            if earlier is None:
                heapq.heappush(waiting, (source.order, source))
            elif earlier[1] is share[1]:
                share = (earlier[0] + share[0], share[1])
            else:
                share = (1.0, _product(*earlier) + _product(*share))
            adjoints[source.order] = share
    for j, leaf in enumerate(leaves):
        factor, rows = adjoints.get(leaf.order, (0.0, None))
        np.multiply(factor, 1.0 if rows is None else rows, out=out[:, j])


def _product(factor: Any, rows: Any) -> Any:
    if rows is None:
        return factor
    return rows if type(factor) is float and factor == 1 else factor * rows
