"""From places in units to the rows that held them, and from those to counts."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..audits.database import RunDatabase
from .results import schema

Counts = NDArray[np.int64]

_FEW = 3


class Place(NamedTuple):
    unit: int
    start: int
    stop: int
    text_start: int  # and `text_stop`: the tokens of what is sought that stand there
    text_stop: int
    offset: int  # from a position in what is sought to one in the unit


# `place` is a position in a list of places; `start` and `stop` count the tokens sought.
SIGHTING = schema(
    step="int64", rank="int32", micro_batch="int32", row="int32", place="int64", role="string",
    start="int64", stop="int64", guessed="bool",
)  # fmt: skip

# The view `spans` would renumber the units of several corpora, and is slower to filter.
STORED_SPANS = """
SELECT raw.* REPLACE (step + shift AS step) FROM raw_spans AS raw JOIN live_path USING (attempt)
WHERE applied AND step + shift <= last_step
"""
DISTINCT_PASSAGES = "(FROM passages WHERE sample = 'distinct')"
SEGMENTS = """
SELECT *, hash AS unit, 0 AS start, length AS stop, 'hashed' AS placement FROM segments
"""

_SIGHTINGS = """
WITH held AS MATERIALIZED (
    SELECT step, rank, micro_batch, row, span.start, span.stop, target_starts, target_stops, spot,
           NOT certain AND placement IN ('guessed', 'partial', 'declared') AS guessed
    FROM ({source}) AS span JOIN sought_places AS spot USING (unit)
    WHERE {narrowed} AND span.start < spot.stop AND span.stop >= spot.start
), ranges AS (
    SELECT *, 'input' AS role, start AS low, stop AS high FROM held
    UNION ALL
    SELECT *, 'target', start + unnest(target_starts), start + unnest(target_stops) FROM held
)
FROM (
    SELECT step, rank, micro_batch, row, spot.place, role, {start} AS start, {stop} AS stop, guessed
    FROM ranges
) WHERE start < stop
"""
_IN_SOUGHT = """
CASE WHEN {0} <= spot.start THEN spot.text_start WHEN {0} >= spot.stop THEN spot.text_stop
     ELSE least(greatest({0} - spot."offset", spot.text_start + 1), spot.text_stop - 1) END
"""


class Tally(NamedTuple):
    times_by_place: Counts  # that all of it was trained on
    unbroken: int
    parts: list[dict[str, Any]]


def sight(run: RunDatabase, source: str, places: list[Place], first: int = 0) -> pa.Table:
    """`source` is a query for spans. Places are numbered from `first`."""
    if not places:
        return SIGHTING.empty_table()
    columns = dict(zip(Place._fields, np.array(places, np.int64).T.copy(), strict=True))
    run.add_table("sought_places", pa.table(columns | {"place": np.arange(len(places)) + first}))
    start, stop = map(_IN_SOUGHT.format, ("low", "high"))
    # With this in place of a bare IN, DuckDB reads the other columns only in rows that pass. But
    # it compares each row with every unit.
    units = np.unique(columns["unit"]).tolist()
    listed = ", ".join(map(str, units))
    narrowed = f"coalesce(span.unit IN ({listed}), false)" if len(units) <= _FEW else "true"
    query = _SIGHTINGS.format(source=source, narrowed=narrowed, start=start, stop=stop)
    return pa.table(run.db.sql(query)).cast(SIGHTING)


def tally(sightings: pa.Table, places: list[Place], size: int) -> Tally:
    place, starts, stops = (sightings[name].to_numpy() for name in ("place", "start", "stop"))
    is_input = sightings["role"].to_numpy() == "input"
    edges = np.unique(np.concatenate([[0, size], starts, stops]).clip(0, size))
    depths = _depths(edges[:-1], starts, stops, is_input)
    new = np.flatnonzero(np.diff(depths, prepend=-1).any(0))
    rows = zip(edges[new], edges[np.append(new, -1)[1:]], *depths[:, new], strict=True)
    names = ("start", "stop", "times_as_input", "times_as_target")
    parts = [dict(zip(names, map(int, row), strict=True)) for row in rows]

    # With the places end to end on one line, so that parts of two do not add up to a whole.
    origins = np.arange(len(places)) * (size + 1)
    bounds = [(place.text_start, place.text_stop) for place in places]
    low, high = origins + np.array(bounds, np.int64).reshape(-1, 2).T
    starts, stops = starts + origins[place], stops + origins[place]
    edges = np.unique(np.concatenate([low, starts, stops]))
    owners = edges // (size + 1)
    inside = edges < high[owners]
    times = np.full(len(places), len(sightings))
    # Shifted labels make a row's last token a target and no input, and its first the reverse.
    np.minimum.at(times, owners[inside], _depths(edges[inside], starts, stops, is_input).max(0))
    return Tally(times, int(np.count_nonzero(is_input & (stops - starts == size))), parts)


def _depths(positions: Counts, starts: Counts, stops: Counts, is_input: NDArray[Any]) -> Counts:
    """How many inputs, and how many targets, hold each position."""

    def before(ends: Counts) -> Counts:
        return np.searchsorted(np.sort(ends), positions, "right")

    return np.array([before(starts[own]) - before(stops[own]) for own in (is_input, ~is_input)])
