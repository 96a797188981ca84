"""How much of their data two runs share, by the best identity that both have."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from exposure.errors import ExposureError
from exposure.kernels import Array
from exposure.sketch.design import EVERY_HASH, MOST_ODDS, OFFSETS, credit

from ..audits.corpora import corpora
from ..audits.coverage import cover
from ..audits.database import RunDatabase, literal
from ..passages.samples import row_totals, threshold
from .indexes import Indexes
from .sightings import DISTINCT_PASSAGES, SEGMENTS, STORED_SPANS

Runs = tuple[RunDatabase, RunDatabase]

_DECLARED = "placement = 'declared'"
_KIND = """
SELECT identity, is_whole, sum(aligned_rows) AS aligned, sum(declared_rows) AS declared
FROM run_identity LEFT JOIN steps ON true GROUP BY ALL
"""
_UNSURE = """
SELECT (SELECT coalesce(sum(tokens), 0) FROM steps) - coalesce(sum(stop - start), 0) AS tokens
FROM ({spans} AND (placement = 'inserted' OR (certain AND {kind})))
"""
_PASSAGES = f"""
SELECT max(weight) AS weight, max(odds) * (count(row_offset) = count(*))::INT AS odds,
       least(count(DISTINCT row_offset), {OFFSETS}) AS offsets
FROM passage_sample GROUP BY hash
"""


class Overlap(NamedTuple):
    figures: dict[str, Any] | None
    notes: list[str]


def kind_of(run: RunDatabase) -> str | None:
    """What names a run's data: `aligned`, `declared`, `example`, `document` or `passage`."""
    row = run.row(_KIND)
    if row["identity"] != "source":
        return None if row["identity"] is None else str(row["identity"])
    return "aligned" if row["aligned"] >= row["declared"] else "declared"


def overlap(runs: Runs) -> Overlap:
    kinds, notes = {kind_of(run) for run in runs}, []
    if None in kinds or (len(kinds) > 1 and "example" in kinds):
        cause = "has no steps" if None in kinds else "trained on tokens and the other did not"
        return Overlap(None, [f"The data cannot be compared, because one run {cause}."])
    if kinds in ({"declared"}, {"example"}):
        ranges = [_ranges(run, f"{STORED_SPANS} AND {_DECLARED}") for run in runs]
        notes.append("Units that have the same name or number are taken to be the same data.")
        identity = "example" if "example" in kinds else "source"
        return _counted(identity, ranges, _unsure(runs, _DECLARED), notes)
    if kinds == {"aligned"}:
        is_one = len({summary["hash"] for run in runs for summary in corpora(run)}) == 1
        try:
            ranges = [_aligned_ranges(run, by_hash=not is_one) for run in runs]
        except ExposureError as error:
            notes.append(f"Only their indexes can relate the two runs' documents. {error}")
        else:
            notes += ["The indexes differ, so documents are related by their content."] * (
                not is_one
            )
            return _counted("source", ranges, _unsure(runs, "source IS NOT NULL"), notes)
    if all(run.row(_KIND)["is_whole"] for run in runs):
        notes.append("Examples are related by their hashes, so one that differs at all is another.")
        return _counted("document", [_ranges(run, SEGMENTS) for run in runs], [], notes)
    return _sketched(runs, notes)


def _ranges(run: RunDatabase, spans: str) -> list[Array]:
    return list(run.db.execute(f"SELECT unit, start, stop FROM ({spans})").fetchnumpy().values())


def _aligned_ranges(run: RunDatabase, by_hash: bool) -> list[Array]:
    spans = f"{STORED_SPANS} AND source IS NOT NULL"
    if not by_hash:
        return _ranges(run, spans)
    indexes, parts = Indexes(run), []
    for attempt in indexes.aligned_attempts():
        units, starts, stops = _ranges(run, f"{spans} AND attempt = {literal(attempt)}")
        parts.append((indexes.required(attempt).hashes[units], starts, stops))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _unsure(runs: Runs, kind: str) -> list[str]:
    counts = [run.row(_UNSURE.format(spans=STORED_SPANS, kind=kind))["tokens"] for run in runs]
    note = f"{counts[0]:,} tokens of A and {counts[1]:,} of B have no certain place."
    return [note] * any(counts)


def _counted(identity: str, sides: list[Any], doubts: list[str], notes: list[str]) -> Overlap:
    covered = [_covered(*ranges) for ranges in sides]
    union = _covered(*(np.concatenate(column) for column in zip(*covered, strict=True)))
    a, b, either = (int((stops - starts).sum()) for _, starts, stops in (*covered, union))
    return Overlap(_figures(identity, a, b, either, bool(doubts)), doubts + notes)


def _covered(units: Array, starts: Array, stops: Array) -> list[Array]:
    size = len(units)
    units, starts, stops = (np.require(column, np.int64, "W") for column in (units, starts, stops))
    pieces = cover(units, starts, stops, np.zeros(size, np.int8), np.zeros(size, np.int32)).pieces
    return [pieces[name].to_numpy() for name in ("unit", "start", "stop")]


def _sketched(runs: Runs, notes: list[str]) -> Overlap:
    rows = [row_totals(run) for run in runs]
    if len(rows[0].windows) != 1 or rows[0].windows != rows[1].windows:
        cause = "their passage sketches are missing, or have windows of different sizes"
    elif any(totals.short > totals.tokens / 2 for totals in rows):
        cause = "rows are too short for the passage sketch"
    else:
        limit = min(threshold(run, DISTINCT_PASSAGES) for run in runs)
        query = (
            f"SELECT hash, weight, odds, row_offset FROM {DISTINCT_PASSAGES} WHERE hash <= {limit}"
        )
        a, b = (pa.table(run.db.sql(query)) for run in runs)
        rate = limit / EVERY_HASH
        sizes = [_unique(runs[0], sample, rate) for sample in (a, b, pa.concat_tables([a, b]))]
        either = min(max(sizes), sizes[0] + sizes[1])
        note = "The overlap is estimated from sampled passages, and counts text, not positions."
        return Overlap(_figures("passage", sizes[0], sizes[1], either, True), [*notes, note])
    return Overlap(None, [*notes, f"The overlap is unknown: {cause}. Record both with corpus=."])


def _unique(run: RunDatabase, sample: pa.Table, rate: float) -> int:
    """Tokens in distinct passages, allowing for those that row edges hid."""
    run.add_table("passage_sample", sample)
    weights, odds, offsets = run.db.execute(_PASSAGES).fetchnumpy().values()
    odds = np.minimum(odds, MOST_ODDS) * (offsets < OFFSETS)
    return round(float(np.dot(weights / np.minimum(weights * rate, 1), credit(odds, offsets))))


def _figures(identity: str, a: int, b: int, either: int, estimated: bool) -> dict[str, Any]:
    shared = a + b - either
    return {
        "identity": identity,
        "estimated": estimated,
        "only_a": a - shared,
        "only_b": b - shared,
        "shared": shared,
        "jaccard": shared / either if either else None,
    }
