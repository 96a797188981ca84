"""Writes CSV in which users' text stays text when a spreadsheet opens it."""

import json
from collections.abc import Callable
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# A spreadsheet runs a cell that begins like this as a formula, even in quotes. Some skip blanks
# and invisible characters first, and some take the full-width signs for the plain ones.
_FORMULA = r"([\pZ\pC]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r\n])"


def write_csv(table: pa.Table, file: IO[bytes], clean: Callable[[str], str] | None = None) -> None:
    """Text that could pass for a formula gains a leading apostrophe, after `clean` has seen it."""
    names = _cells(pa.array(table.column_names, pa.string()), clean).to_pylist()
    columns = [_cells(column, clean) for column in table.columns]
    pyarrow.csv.write_csv(pa.table(columns, names), file)


def unguarded(texts: list[str]) -> list[str]:
    """Cells as they were before `write_csv`."""
    plain = pc.replace_substring_regex(pa.array(texts, pa.string()), f"^'{_FORMULA}", r"\1")
    return list(plain.to_pylist())


def _cells(column: pa.ChunkedArray, clean: Callable[[str], str] | None) -> pa.ChunkedArray:
    kind = column.type
    is_figure = pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)
    if is_figure and not pa.types.is_interval(kind):
        return column
    if clean or not pa.types.is_string(kind):
        spelled = map(_spelled, column.to_pylist())
        column = pa.array([text and (clean or str)(text) for text in spelled], pa.string())
    return pc.replace_substring_regex(column, f"^{_FORMULA}", r"'\1")


def _spelled(value: object) -> str | None:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=str)
    return None if value is None else str(value)
