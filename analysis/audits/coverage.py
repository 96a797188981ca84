"""The one coverage kernel: how often each source position was trained on.

Units are laid end to end on one line, so that two plain sorts order every range's ends and a
linear sweep does the rest.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from exposure.errors import ExposureError
from exposure.kernels import Array, kernel

from .database import BASES, RunDatabase

# A range's grade rides in the low bits of its ends, so that one sweep also gives the bounds.
CERTAIN, INFERRED, GUESSED, SETTLED = range(4)  # SETTLED counts only in the bounds
GRADE_BITS = 2
_GRADE = (1 << GRADE_BITS) - 1
_UNIT_COLUMNS = ["unit", "tokens", "unique_tokens", "max_multiplicity"]
_BOUND_COLUMNS = ["unique_certain", "unique_with_inferred"]


class Coverage(NamedTuple):
    pieces: pa.Table
    units: pa.Table


def add_coverage(
    run: RunDatabase, with_settled: bool = False, sources: Sequence[str] = ()
) -> Coverage:
    """Define the views `coverage` and `units`.

    `range_counts` and `unit_counts` add the bounds, and as `label` a position in `sources`.
    """
    if len(sources) > 1:
        run.add_table("source_names", pa.table({"name": sources}))
        run.db.execute("CREATE TYPE source_name AS ENUM (FROM source_names)")
    coverage = cover(*_ranges(run, with_settled, _label(sources)))
    run.add_table("range_counts", coverage.pieces)
    run.db.execute("CREATE VIEW coverage AS SELECT * EXCLUDE (label) FROM range_counts")
    run.add_table("unit_counts", coverage.units)
    run.db.execute("CREATE TABLE IF NOT EXISTS unit_clusters(unit BIGINT, cluster BIGINT)")
    run.db.execute(
        f"CREATE VIEW units AS SELECT unit, name, {', '.join(_UNIT_COLUMNS[1:])}, source, copies, "
        "cluster FROM unit_counts LEFT JOIN unit_names USING (unit) "
        "LEFT JOIN unit_sources USING (unit) LEFT JOIN unit_clusters USING (unit)"
    )
    return coverage


def cover_inputs(run: RunDatabase, sources: Sequence[str]) -> Coverage:
    """Of input positions, whatever the run's basis. `add_coverage` must have run."""
    return cover(*_ranges(run, False, _label(sources), "input"))


def _label(sources: Sequence[str]) -> str:
    return "coalesce(enum_code(TRY_CAST(source AS source_name)), 0)" if len(sources) > 1 else "0"


def cover_groups(run: RunDatabase, group_of: Callable[[Array], Array]) -> Coverage:
    """Coverage with the units of each group laid over one another, position by position."""
    units, *rest = _ranges(run, True, "0")
    return cover(group_of(units), *rest)


def _ranges(run: RunDatabase, with_settled: bool, label: str, basis: str = "") -> list[Array]:
    grade = f"if(certain, {CERTAIN}, if(placement = 'inferred', {INFERRED}, {GUESSED}))"
    select = f"SELECT unit, start, stop, ({{}})::TINYINT AS grade, ({label})::INTEGER AS label FROM"
    query = f"{select.format(grade)} {BASES[basis or run.scope.basis]} WHERE unit IS NOT NULL"
    if with_settled:
        query += f" UNION ALL {select.format(SETTLED)} settled"
    return list(map(np.asarray, run.db.execute(query).fetchnumpy().values()))


def cover(units: Array, starts: Array, stops: Array, grades: Array, labels: Array) -> Coverage:
    """`starts` and `stops` are used as scratch space. A unit keeps the label of its last range."""
    numbers, ids = number_units(units)
    origins, ends, labels = lay_out(numbers, starts, stops, grades, labels, len(ids))
    if len(ends) and not 0 <= ends.min() <= ends.max() < 1 << 63 - GRADE_BITS:
        raise ExposureError(
            "The units' ranges together stretch over more than 2**61 positions. "
            "Declare positions from the start of each unit."
        )
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(np.ndarray.sort, (starts, stops)))
    pieces, totals = _sweep(starts, stops, ids, labels, origins, ends)
    return Coverage(
        pa.table(list(pieces), ["unit", "start", "stop", "multiplicity", "label"]),
        pa.table(list(totals), [*_UNIT_COLUMNS, *_BOUND_COLUMNS, "label"]),
    )


def number_units(units: Array) -> tuple[Array, Array]:
    """A small number for each range's unit, and the unit that each number stands for."""
    if len(units) and int(units.max()) - int(units.min()) < 2 * len(units):
        return units - units.min(), np.arange(units.max() - units.min() + 1) + units.min()
    encoded = pa.array(units).dictionary_encode()
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_numpy().copy()


@kernel
def lay_out(
    numbers: Array, starts: Array, stops: Array, grades: Array, labels: Array, count: int
) -> tuple[Array, Array, Array]:
    """Move the ranges onto the line. Returns each unit's position 0 there, its end and label."""
    extents = np.empty((count, 3), np.int64)
    extents[:, 0], extents[:, 1] = 1 << 62, 0
    for i, number in enumerate(numbers):
        extents[number, 0] = min(extents[number, 0], starts[i])
        extents[number, 1] = max(extents[number, 1], stops[i])
        extents[number, 2] = labels[i]
    origins, ends = np.empty(count, np.int64), np.empty(count, np.int64)
    end = 0
    for number in range(count):
        origins[number] = end - extents[number, 0]
        end += max(extents[number, 1] - extents[number, 0], 0) + 1  # a gap, so units never touch
        ends[number] = end
    for i, number in enumerate(numbers):
        starts[i] = (starts[i] + origins[number]) << GRADE_BITS | grades[i]
        stops[i] = (stops[i] + origins[number]) << GRADE_BITS | grades[i]
    return origins, ends, extents[:, 2].copy()


@kernel
def _sweep(
    starts: Array, stops: Array, ids: Array, labels: Array, origins: Array, ends: Array
) -> tuple[Array, Array]:
    size = len(starts)
    pieces = np.empty((5, 2 * size), np.int64)  # only the pages written to take memory
    totals = np.zeros((7, len(ids)), np.int64)
    opened = closed = since = number = filled = 0
    trained = certain = inferred = 0  # how many ranges of these kinds are open
    seen, latest = -1, -1
    while closed < size:
        opens = opened < size and starts[opened] <= stops[closed]
        edge = starts[opened] if opens else stops[closed]
        position, grade, change = edge >> GRADE_BITS, edge & _GRADE, 2 * opens - 1
        if position > since and (trained or inferred):
            while ends[number] <= since:
                number += 1
            if number != latest:
                seen, latest = seen + 1, number
                totals[0, seen], totals[6, seen] = ids[number], labels[number]
            length, start = position - since, since - origins[number]
            totals[1, seen] += length * trained
            totals[2, seen] += length * (trained > 0)
            totals[3, seen] = max(totals[3, seen], trained)
            totals[4, seen] += length * (certain > 0)
            totals[5, seen] += length * (inferred > 0)
            last = filled - 1
            adjoins = filled > 0 and pieces[0, last] == ids[number] and pieces[2, last] == start
            if adjoins and pieces[3, last] == trained:
                pieces[2, last] += length
            elif trained:
                pieces[0, filled], pieces[3, filled] = ids[number], trained
                pieces[1, filled], pieces[2, filled] = start, start + length
                pieces[4, filled] = labels[number]
                filled += 1
        opened, closed, since = opened + opens, closed + (not opens), position
        trained += change * (grade != SETTLED)
        certain += change * (grade == CERTAIN)
        inferred += change * (grade != GUESSED)
    return pieces[:, :filled], totals[:, : seen + 1]
