"""Which rows a SQL condition keeps."""

import unicodedata
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from exposure.errors import ExposureError

from .files import offline_connection
from .names import plain
from .numbers import read_numbers
from .sheet import as_text
from .values import Values

_TRUTH = {"true": True, "false": False, "yes": True, "no": False}


def kept_rows(values: Values, where: str | None) -> list[int]:
    count = len(values.sheet.places)
    if where is None or not where.strip():
        return list(range(count))
    verdicts = _verdicts(values, unicodedata.normalize("NFC", where))
    # A number that cannot be read must be refused, and not vanish in a comparison.
    unread = {
        row
        for name in values.need
        if name in values.numbers
        for row in values.numbers[name].faults
        if verdicts[row] is None
    }
    rows = [row for row, verdict in enumerate(verdicts) if verdict or row in unread]
    note = f"The filter kept {len(rows):,} of the {count:,} rows of {values.sheet.name}."
    if blank := verdicts.count(None):
        note += f" It left out {blank:,} for having no value to test."
    values.notes.append(note)
    return rows


def _verdicts(values: Values, where: str) -> list[bool | None]:
    sheet = values.sheet
    columns = {"__row": pa.array(range(len(sheet.places)))}
    for name, cells in zip(sheet.header, sheet.columns, strict=True):
        if name and plain(name) in plain(where):
            columns.setdefault(name.lower(), _typed(cells, values, where))
    for name in ("run", "group", "topology"):
        if name in where.lower() and (texts := values.cells(name)):
            columns[name] = _texts(texts)
    for name, numbers in values.numbers.items():
        array = pa.array(numbers.values, from_pandas=True)
        columns[values.names.used.get(name, name).lower()] = array
    # Last, so that a standard name means the column that is fitted.
    for name, numbers in values.numbers.items():
        columns[name.lower()] = pa.array(numbers.values, from_pandas=True)
    try:
        with offline_connection() as db:
            db.register("runs", pa.table(columns))
            db.execute("SET enable_external_access = false")
            query = f"SELECT ({where}\n)::BOOLEAN FROM runs ORDER BY __row"
            verdicts = [row[0] for row in db.execute(query).fetchall()]
    except duckdb.Error as error:
        cause = str(error).splitlines()[0].rstrip(".!")
    else:
        if len(verdicts) == len(sheet.places):
            return verdicts
        cause = "It is not one condition on a row"
    raise ExposureError(
        f"The filter {where!r} failed. {cause}. Write SQL, with text in single quotes, over the "
        f"columns of {sheet.name}: {sheet.listed()}."
    )


def _typed(cells: list[Any], values: Values, where: str) -> pa.Array:
    given = {str(value) for value in cells if value is not None}
    if given and all(text.lower() in _TRUTH for text in given):
        return pa.array([None if value is None else _TRUTH[str(value).lower()] for value in cells])
    # A column of names such as 1.3B stays text if the filter quotes one of them.
    if given and not any(f"'{text}'" in where for text in given):
        for is_count in (False, True):
            numbers = read_numbers(cells, is_count, values.usual_mark)
            if not numbers.faults and not np.isnan(numbers.values).all():
                return pa.array(numbers.values, from_pandas=True)
    return _texts(cells)


def _texts(cells: list[Any]) -> pa.Array:
    return pa.array([as_text(value) for value in cells], pa.string())
