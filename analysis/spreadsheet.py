"""Writes CSV in which users' text stays text when a spreadsheet opens it."""

import json
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# A spreadsheet runs a cell that begins like this as a formula, even in quotes.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def write_csv(table: pa.Table, file: IO[bytes]) -> None:
    """Text that could pass for a formula gains a leading apostrophe."""
    names = _as_text(pa.array(table.column_names, pa.string())).to_pylist()
    pyarrow.csv.write_csv(pa.table([_cells(column) for column in table.columns], names), file)


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return column
    if not pa.types.is_string(kind):
        column = pa.array([_spelled(value) for value in column.to_pylist()], pa.string())
    return _as_text(column)


def _spelled(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)


def _as_text(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, _FORMULA, r"'\1")
