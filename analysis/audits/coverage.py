"""The one coverage kernel: how often each source position was trained on.

Units are laid end to end on one line, so that two plain sorts order every range's ends and a
linear sweep does the rest.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from exposure.errors import ExposureError
from exposure.kernels import Array, kernel

from .database import BASES, RunDatabase


class Coverage(NamedTuple):
    pieces: pa.Table  # unit, start, stop, multiplicity
    units: pa.Table  # unit, tokens, unique_tokens, max_multiplicity


def add_coverage(run: RunDatabase) -> None:
    """Define the views `coverage` and `units`."""
    coverage = run_coverage(run)
    run.add_table("coverage", coverage.pieces)
    run.add_table("unit_counts", coverage.units)
    run.db.execute(
        "CREATE VIEW units AS SELECT unit, name, unit_counts.* EXCLUDE (unit), source, copies "
        "FROM unit_counts LEFT JOIN unit_names USING (unit) LEFT JOIN unit_sources USING (unit)"
    )


def run_coverage(run: RunDatabase, where: str = "true", also: str | None = None) -> Coverage:
    """Of the ranges that meet `where`, and those in the table `also`."""
    select = "SELECT unit, start, stop FROM"
    query = f"{select} {BASES[run.scope.basis]} WHERE unit IS NOT NULL AND {where}"
    ranges = run.db.execute(f"{query} UNION ALL {select} {also}" if also else query).fetchnumpy()
    return cover(*(np.asarray(ranges[name]) for name in ("unit", "start", "stop")))


def cover(units: Array, starts: Array, stops: Array) -> Coverage:
    """`starts` and `stops` are used as scratch space."""
    numbers, ids = _number(units)
    origins, ends = _lay_out(numbers, starts, stops, len(ids))
    if len(ends) and ends.min() < 0:
        raise ExposureError(
            "The units' ranges together stretch over more than 2**63 positions. "
            "Declare positions from the start of each unit."
        )
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(np.ndarray.sort, (starts, stops)))
    pieces, totals = _sweep(starts, stops, ids, origins, ends)
    return Coverage(
        pa.table(list(pieces), ["unit", "start", "stop", "multiplicity"]),
        pa.table(list(totals), ["unit", "tokens", "unique_tokens", "max_multiplicity"]),
    )


def _number(units: Array) -> tuple[Array, Array]:
    """A small number for each range's unit, and the unit that each number stands for."""
    if len(units) and int(units.max()) - int(units.min()) < 2 * len(units):
        return units - units.min(), np.arange(units.max() - units.min() + 1) + units.min()
    encoded = pa.array(units).dictionary_encode()
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_numpy().copy()


@kernel
def _lay_out(numbers: Array, starts: Array, stops: Array, count: int) -> tuple[Array, Array]:
    """Move the ranges onto the line. Returns each unit's position 0 there, and its end."""
    extents = np.empty((count, 2), np.int64)
    extents[:, 0], extents[:, 1] = 1 << 62, 0
    for i, number in enumerate(numbers):
        extents[number, 0] = min(extents[number, 0], starts[i])
        extents[number, 1] = max(extents[number, 1], stops[i])
    origins, ends = np.empty(count, np.int64), np.empty(count, np.int64)
    end = 0
    for number in range(count):
        origins[number] = end - extents[number, 0]
        end += max(extents[number, 1] - extents[number, 0], 0) + 1  # a gap, so units never touch
        ends[number] = end
    for i, number in enumerate(numbers):
        starts[i] += origins[number]
        stops[i] += origins[number]
    return origins, ends


@kernel
def _sweep(
    starts: Array, stops: Array, ids: Array, origins: Array, ends: Array
) -> tuple[Array, Array]:
    size = len(starts)
    pieces = np.empty((4, 2 * size), np.int64)  # only the pages written to take memory
    totals = np.zeros((4, len(ids)), np.int64)
    opened = closed = depth = since = number = filled = 0
    seen, latest = -1, -1
    while closed < size:
        position = min(starts[opened], stops[closed]) if opened < size else stops[closed]
        while opened < size and starts[opened] == position:
            opened += 1
        while closed < size and stops[closed] == position:
            closed += 1
        if opened - closed == depth:
            continue
        if depth:
            while ends[number] <= since:
                number += 1
            if number != latest:
                seen, latest = seen + 1, number
                totals[0, seen] = ids[number]
            pieces[0, filled], pieces[3, filled] = ids[number], depth
            pieces[1, filled], pieces[2, filled] = (
                since - origins[number],
                position - origins[number],
            )
            filled += 1
            totals[1, seen] += (position - since) * depth
            totals[2, seen] += position - since
            totals[3, seen] = max(totals[3, seen], depth)
        depth, since = opened - closed, position
    return pieces[:, :filled], totals[:, : seen + 1]
