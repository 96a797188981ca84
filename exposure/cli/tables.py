"""Prints the result of a query."""

import json
import sys
from typing import Any

import pyarrow as pa
from rich.cells import cell_len

from exposure.analysis.lookup.results import plain
from exposure.analysis.spreadsheet import write_csv

from .text import printable


def print_table(table: pa.Table, as_json: bool, as_csv: bool = False) -> None:
    if as_csv:
        # A file gets the text as it is. A terminal would act on the escapes in it.
        write_csv(table, sys.stdout.buffer, printable if sys.stdout.isatty() else None)
        return
    if as_json:
        print(json.dumps(plain(table.to_pylist()), default=str))
        return
    # Laid out by hand: a table fitted to the terminal would cut digits off numbers.
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = [printable(name), *map(_cell, column.to_pylist())]
        width = max(map(cell_len, cells))
        cells.insert(1, "-" * width)
        numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        fills = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([f + c if numeric else c + f for c, f in zip(cells, fills, strict=True)])
    sys.stdout.writelines("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e18 else f"{value:.6g}"
    return "NULL" if value is None else printable(str(value))
