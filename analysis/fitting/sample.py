"""A table's rows as a law sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from exposure.errors import ExposureError

from ..laws.law import Law
from ..laws.metrics import choose_transform
from ..laws.sizes import model_size
from ..tables.reading import RunTable, read_table
from .problem import Array


@dataclass(frozen=True)
class Sample:
    runs: dict[str, Array]
    names: Array
    groups: Array
    weights: Array
    inputs: Sequence[str]

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Array) -> "Sample":
        runs = {name: column[rows] for name, column in self.runs.items()}
        return Sample(runs, self.names[rows], self.groups[rows], self.weights[rows], self.inputs)

    @cached_property
    def cells(self) -> Array:
        """Rows that the law cannot tell apart have the same number."""
        columns = [self.runs[name] for name in self.inputs]
        keys = zip(
            *(map(str, c) if c.dtype == object else c.tolist() for c in columns), strict=True
        )
        numbers: dict[Any, int] = {}
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)

    def distinct(self, weights: Array) -> Array:
        """How many different runs each row of weights keeps."""
        order = np.argsort(self.cells)
        firsts = np.flatnonzero(np.diff(self.cells[order], prepend=-1))
        return np.asarray((np.add.reduceat(weights[..., order], firsts, axis=-1) > 0).sum(-1))


def next_epochs(runs: Mapping[str, Array]) -> tuple[Array, Array]:
    """Pairs of rows: a run, and the next longer one of the same model on the same data."""
    keys = [runs[name] for name in ("D_total", "D_unique", "N")]
    order = np.lexsort(keys)
    total, unique, size = np.diff(np.log(keys)[:, order])
    is_longer = (size == 0) & (unique == 0) & (total > 0)
    return order[:-1][is_longer], order[1:][is_longer]


def read_for(needed: Sequence[str], source: Any, size: str | None, **options: Any) -> RunTable:
    need = list(needed)
    if size is not None and "N" not in need:
        raise ExposureError("This law does not use N. Leave out --size.")
    if size in ("active", "geometric"):
        need.append("active_params")
    if not isinstance(source, RunTable):
        return read_table(source, need=need, **options)
    if missing := [name for name in need if name not in source.columns]:
        raise ExposureError(f"The table lacks {', '.join(missing)}. Read it with those in `need`.")
    return source


def sized(columns: Mapping[str, Array], size: str | None) -> dict[str, Array]:
    runs = dict(columns)
    if size is not None and "active_params" in runs:
        runs["N"] = model_size(runs["N"], runs["active_params"], size)
    return runs


def sample_of(
    table: RunTable, law: Law, size: str | None, transform: str | None, weights: Any
) -> Sample:
    """Rows of weight 0 are left out."""
    runs = sized(table.columns, size)
    if transform is not None:
        if len(bad := np.flatnonzero(runs["loss"] >= 1)):
            raise ExposureError(
                f"{table.names[bad[0]]} has {runs['loss'][bad[0]]:g}, but --transform {transform} "
                "takes an accuracy between 0 and 1. Rescale it, or drop such rows with --where."
            )
        runs["loss"] = choose_transform(transform).to_loss(runs["loss"])
    weights = _checked(weights, len(table))
    sample = Sample(runs, np.array(table.names, object), table.groups, weights, law.needs())
    return sample.take(weights > 0)


def _checked(weights: Any, rows: int) -> Array:
    try:
        array = np.ones(rows) if weights is None else np.asarray(weights, float)
    except (TypeError, ValueError):
        array = np.zeros(0)
    if array.shape != (rows,) or not (np.isfinite(array) & (array >= 0)).all() or not array.any():
        raise ExposureError(
            f"The weights do not suit the table's {rows} rows. Pass one finite number of 0 or more "
            "for each, and not all 0."
        )
    return array
