"""Cells under their column names, whatever they came from."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from exposure.errors import ExposureError

MAX_ROWS, MAX_COLUMNS, MAX_CELLS, MAX_BYTES = 200_000, 2_000, 5_000_000, 64 << 20
_BLANK = {"", "<NA>", "NaT"}


@dataclass
class Sheet:
    name: str  # as messages call it
    header: list[str]
    columns: list[list[Any]]  # None where a cell is blank
    places: list[str]  # where the user would look for each row; "" if its name says enough
    notes: list[str] = field(default_factory=list)
    delimiter: str = ","
    origin: dict[str, Any] = field(default_factory=dict)  # for the record of a fit

    @property
    def is_from_ledgers(self) -> bool:
        return "loss_kind" in self.header

    def column(self, name: str) -> list[Any]:
        """All blank if the sheet lacks it."""
        if name not in self.header:
            return [None] * len(self.places)
        return self.columns[self.header.index(name)]

    def listed(self) -> str:
        return listed([name for name in self.header if name], 25) or "none"


def listed(items: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def require_size(name: str, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS or size > MAX_BYTES:
        raise ExposureError(
            f"{name} is larger than a run table may be: {MAX_ROWS:,} rows, {MAX_COLUMNS:,} "
            f"columns, {MAX_CELLS:,} cells and {MAX_BYTES >> 20} MiB. Keep one row for each run, "
            "and only the columns to fit."
        )


def cell(value: Any) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip()) or None
    if isinstance(value, float):
        return None if value != value else value
    return None if value is None or str(value) in _BLANK else value


def as_text(value: Any) -> str | None:
    """The same from any source: pandas turns a column of whole numbers with a blank into floats."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None else str(value)


def from_memory(table: Any, name: str = "the table") -> Sheet:
    """From a DataFrame, an Arrow table, a mapping of columns or a list of rows."""
    if isinstance(table, Sequence):
        require_size(name, len(table))
        table = {key: [row.get(key) for row in table] for key in _keys(table)}
    elif not hasattr(table, "items"):
        table = _as_arrow(table)
    if isinstance(table, pa.Table):
        pairs = list(zip(table.column_names, table.columns, strict=True))
    else:
        pairs = list(table.items())
    lengths = {len(values) for _, values in pairs if _is_column(values)}
    if len(lengths) > 1:
        sizes = [f"{key} has {len(values)}" for key, values in pairs if _is_column(values)]
        raise ExposureError(f"The columns differ in length: {listed(sizes)}. Make them equal.")
    count = max(lengths, default=1 if pairs else 0)
    require_size(name, count, len(pairs))
    columns = [[cell(value) for value in _values(values, count)] for _, values in pairs]
    rows = [row for row in range(count) if any(column[row] is not None for column in columns)]
    labels = list(table.index) if hasattr(table, "iloc") else range(count)
    return Sheet(
        name,
        [str(key).strip() for key, _ in pairs],
        [[column[row] for row in rows] for column in columns],
        [f"index {labels[row]}" for row in rows],
    )


def _keys(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return list({key: None for row in rows for key in row})


def _as_arrow(table: Any) -> pa.Table:
    if not hasattr(table, "__arrow_c_stream__"):
        raise ExposureError(
            f"A {type(table).__name__} is not a run table. Pass a path, a DataFrame, an Arrow "
            "table, a mapping of columns or a list of dicts."
        )
    return pa.table(table)


def _is_column(values: Any) -> bool:
    is_sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    return is_sized and not isinstance(values, str | Mapping)


def _values(values: Any, count: int) -> list[Any]:
    if not _is_column(values):
        return [values] * count
    for method in ("to_pylist", "tolist"):
        if hasattr(values, method):
            return list(getattr(values, method)())
    return list(values)
