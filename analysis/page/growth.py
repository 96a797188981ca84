"""Total and unique tokens as a run goes on. Each point is what an audit up to its step gives."""

from typing import NamedTuple

import numpy as np

from exposure.kernels import Array, kernel

from ..audits.counts import work
from ..audits.coverage import GRADE_BITS, lay_out, number_units
from ..audits.database import BASES, RunDatabase
from ..audits.result import Audit
from ..passages.estimate import estimate

_POINT_BITS = 7
_SKETCHED_POINTS = 16  # each merges the sketch anew


class Growth(NamedTuple):
    """On the audit's basis. What is not known is NaN."""

    before: int  # the step before the first
    steps: Array
    total: Array
    attributed: Array
    unique: Array
    bounds: tuple[Array, Array] | None = None  # of an estimate


def counted_growth(run: RunDatabase) -> Growth:
    query = f"SELECT unit, start, stop, step FROM {BASES[run.scope.basis]} WHERE unit IS NOT NULL"
    units, starts, stops, steps = map(np.asarray, run.db.execute(query).fetchnumpy().values())
    numbers, ids = number_units(units)
    blank = np.zeros(len(units), np.int8), np.zeros(len(units), np.int32)
    lay_out(numbers, starts, stops, *blank, len(ids))
    # A range's point rides in the low bits of its ends, where the coverage kernel has its grade.
    bits = min(_POINT_BITS, GRADE_BITS + 63 - int(stops.max()).bit_length())
    before, points = _points(run, 1 << bits)
    reached = np.searchsorted(points[:-1], steps)
    attributed = np.bincount(reached, (stops - starts) >> GRADE_BITS, len(points))
    for ends in (starts, stops):
        ends <<= bits - GRADE_BITS
        ends |= reached
        ends.sort()
    unique = _first_seen(starts, stops, bits)[: len(points)]
    return Growth(before, points, _totals(run, points), attributed.cumsum(), unique.cumsum())


def sketched_growth(run: RunDatabase, audit: Audit) -> Growth:
    (before, points), found = _points(run, _SKETCHED_POINTS), [audit.passages]
    run.db.begin()
    try:
        for step in points[-2::-1]:
            run.db.execute(f"UPDATE live_path SET last_step = least(last_step, {step})")
            found.insert(0, estimate(run, work(run), 0))
    finally:
        run.db.rollback()
    unique, low, high = (
        np.array([passages and passages[key] for passages in found], float)
        for key in ("unique", "low", "high")
    )
    total = _totals(run, points)
    return Growth(before, points, total, total, unique, (low, high))


def _points(run: RunDatabase, most: int) -> tuple[int, Array]:
    """The step before the first, and evenly spaced ones that end with the last."""
    first, last = run.row("SELECT min(step), max(step) FROM steps").values()
    count = min(most, last - first + 1)
    return first - 1, first - 1 + np.arange(1, count + 1) * (last - first + 1) // count


def _totals(run: RunDatabase, points: Array) -> Array:
    column = "loss_tokens" if run.scope.basis == "loss" else "tokens"
    steps, tokens = run.db.execute(f"SELECT step, {column} FROM steps").fetchnumpy().values()
    reached = np.searchsorted(points, np.asarray(steps))
    return np.bincount(reached, np.asarray(tokens), len(points)).cumsum()


@kernel
def _first_seen(starts: Array, stops: Array, bits: int) -> Array:
    """For each point, the positions that no range of an earlier point covers."""
    new, ranges = np.zeros(1 << bits, np.int64), np.zeros(1 << bits, np.int64)
    opened = closed = since = earliest = 0
    while closed < len(stops):
        opens = opened < len(starts) and starts[opened] <= stops[closed]
        edge = starts[opened] if opens else stops[closed]
        position, point = edge >> bits, edge & (1 << bits) - 1
        if opened == closed:
            earliest = point
        elif position > since:
            while not ranges[earliest]:
                earliest += 1
            new[earliest] += position - since
        ranges[point] += 2 * opens - 1
        earliest = min(earliest, point)
        opened, closed, since = opened + opens, closed + (not opens), position
    return new
