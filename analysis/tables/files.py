"""Reads a Parquet file, or a text table as a person or a spreadsheet saved it."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from exposure.checks import is_url, shown
from exposure.errors import ExposureError

from ..spreadsheet import unguarded
from .sheet import MAX_BYTES, MAX_COLUMNS, MAX_ROWS, Sheet, cell, from_memory, listed, require_size

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_REMARKS = ("#", "```")
_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}
# No column is sniffed or typed, and only a cell that its row lacks is NULL.
_READ = """
FROM read_csv($path, auto_detect = false, header = false, delim = $delimiter, quote = '"',
              escape = '"', columns = $columns, null_padding = true, nullstr = chr(10),
              allow_quoted_nulls = false, parallel = false, max_line_size = $longest)
"""


def offline_connection() -> duckdb.DuckDBPyConnection:
    """One that never fetches an extension."""
    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )


def from_file(path: str | os.PathLike[str], is_name: Callable[[str], bool]) -> Sheet:
    """`is_name` recognises column names, by which the header is told from a title."""
    name = shown(path)
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_BYTES + 1)
        require_size(name, size=len(data))
        if data.startswith(b"PAR1"):
            sheet = _from_parquet(name, data)
        else:
            sheet = _from_text(name, data.decode("utf-8-sig"), is_name)
    except UnicodeDecodeError:
        raise ExposureError(
            f"{name} is neither Parquet nor UTF-8 text. Save it as 'CSV UTF-8'."
        ) from None
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0].rstrip(".")
        raise ExposureError(
            f"Cannot read {name}: {cause}. Pass a CSV or Parquet file, or a ledger."
        ) from None
    sheet.origin = {"path": name, "sha256": hashlib.sha256(data).hexdigest()}
    return sheet


def _from_parquet(name: str, data: bytes) -> Sheet:
    file = pq.ParquetFile(pa.BufferReader(data))
    require_size(name, file.metadata.num_rows, file.metadata.num_columns)
    sheet = from_memory(file.read(), name)
    sheet.places = [f"row {int(place.split()[1]) + 1}" for place in sheet.places]
    return sheet


def _from_text(name: str, text: str, is_name: Callable[[str], bool]) -> Sheet:
    lines = re.split(r"\r\n|\r|\n", text.rstrip(" \r\n"), maxsplit=MAX_ROWS + _HEADER_WITHIN)
    require_size(name, len(lines) - _HEADER_WITHIN)
    if not text.strip():
        raise ExposureError(f"{name} is empty. Pass a table with a header, and a row for each run.")
    top, delimiter = _find_header(lines, is_name)
    (_, header), *rows = _records(name, lines, top, delimiter)
    header[0] = header[0].lstrip("# ")  # as numpy.savetxt writes it
    rows = [(line, cells) for line, cells in rows if any(map(cell, cells))]
    width = max((index + 1 for index, text in enumerate(header) if text.strip()), default=0)
    skipped = [line + 1 for line in range(top) if lines[line].strip(_DELIMITERS + " ")]
    kept = []
    for line, cells in rows:
        if len(cells) in (width, len(header)) and not any(map(cell, cells[width:])):
            kept.append((line, cells))
        elif lines[line - 1].lstrip().startswith(_REMARKS):
            skipped.append(line)
        else:
            raise ExposureError(
                f"{name}, line {line}, has {len(cells)} cells, but the header has {width}. Give it "
                f"one for each column, and put quotes round any that holds {delimiter!r}."
            )
    _require_only_runs(name, lines, kept)
    numbers = listed([str(line) for line in skipped])
    return Sheet(
        name,
        [text.strip() for text in header[:width]],
        [list(map(cell, unguarded([cells[i] for _, cells in kept]))) for i in range(width)],
        [f"line {line}" for line, _ in kept],
        [f"{name}: skipped as titles or remarks: line {numbers}."] if skipped else [],
        delimiter,
    )


def _find_header(lines: list[str], is_name: Callable[[str], bool]) -> tuple[int, str]:
    def likeness(choice: tuple[int, str]) -> tuple[int, int]:
        line = lines[choice[0]][: 50 * MAX_COLUMNS]
        cells = [text.strip('"# ') for text in line.split(choice[1], MAX_COLUMNS)]
        return sum(map(is_name, cells)), sum(text[:1].isalpha() for text in cells)

    tops = [top for top, line in enumerate(lines[:_HEADER_WITHIN]) if line.strip()]
    choices = ((top, delimiter) for top in tops for delimiter in _DELIMITERS)
    return max(choices, key=likeness, default=(0, ","))


def _records(
    name: str, lines: list[str], top: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row from the header on, with the number of the line on which it begins."""
    # DuckDB passes over empty lines, which would put the numbers out.
    body = [line or " " for line in lines[top:]]
    width = 1 + max(re.sub(r'"[^"]*"', "", line).count(delimiter) for line in body)
    require_size(name, len(body) - 1, width)
    line = top + 1
    # A copy, because DuckDB takes a user's file name for a pattern, and rejects mixed line ends.
    with tempfile.TemporaryDirectory() as folder, offline_connection() as db:
        size = (path := Path(folder, "table.csv")).write_bytes(("\n".join(body) + "\n").encode())
        columns = {f"c{index}": "VARCHAR" for index in range(width + 1)}
        options = {"delimiter": delimiter, "columns": columns, "longest": size + 1024}
        try:
            rows = db.execute(_READ, {"path": str(path), **options}).fetchall()
        except duckdb.Error as error:
            found = re.search(r"Line: (\d+)", str(error))
            raise _misquoted(name, top + int(found[1]) if found else line) from None
    for row in rows:
        cells = [text for text in row if text is not None]
        yield line, cells
        line += 1 + sum(text.count("\n") for text in cells)
    if line <= len(lines):  # DuckDB drops all that follows a quote that is never closed
        raise _misquoted(name, line)


def _misquoted(name: str, line: int) -> ExposureError:
    return ExposureError(
        f"{name}, from line {line}, cannot be split into cells. Close each quote at the end of its "
        "cell, and double any inside it."
    )


def _require_only_runs(name: str, lines: list[str], rows: list[tuple[int, list[str]]]) -> None:
    marked = [line for line, _ in rows if lines[line - 1].lstrip().startswith("#")]
    if 0 < len(marked) < len(rows):
        raise ExposureError(
            f"{name}, line {marked[0]}, begins with '#' but looks like a run. Delete the line to "
            "leave it out, or the '#' to keep it."
        )
    for line, cells in rows[-2:]:
        label = cells[0].strip().rstrip(":")
        is_shared = sum(other[0] == cells[0] for _, other in rows) > 1
        if label.lower() in _TOTALS and not is_shared:
            raise ExposureError(
                f"{name}, line {line}, is labelled {label!r}, so it is not a run. Delete that "
                "line, or give the run another name."
            )


def distinct(paths: Iterable[str | os.PathLike[str]]) -> list[str | os.PathLike[str]]:
    """What is named twice must not count twice."""
    first: dict[str, str | os.PathLike[str]] = {}
    for path in paths:
        place = shown(path) if is_url(path) else os.path.realpath(os.path.expanduser(path))
        first.setdefault(place.rstrip("/"), path)
    return list(first.values())
