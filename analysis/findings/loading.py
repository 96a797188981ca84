"""Reads a run's draws from its ledger.

Where tokens have sources, a key is a fixed position of a unit, one in every row's width, so that it
recurs however the text is cut. Otherwise it is the hash of an example or a row.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from exposure.kernels import Array

from ..audits.counts import spent_tokens
from ..audits.database import RunDatabase
from .draws import Draws, Frame

# Beyond this, keys are sampled by hash. Every sighting of a sampled key is kept.
MOST_DRAWS = 400_000

_STEPS = """
SELECT step, max(micro_batches)::BIGINT AS batches, max(rank) + 1 AS ranks,
       sum(tokens)::BIGINT AS tokens,
       max((tokens + padding_tokens) // greatest(sequences, 1))::BIGINT AS width
FROM steps GROUP BY step ORDER BY step
"""
_SPANS = """
SELECT *, (start + {width} - 1) // {width} AS cell, stop - start AS tokens,
       cell * {width} - start AS within,
       certain OR placement IN ('inferred', 'declared') AS sure
FROM numbered_spans WHERE unit IS NOT NULL AND cell * {width} < stop
"""
_SEGMENTS = """
SELECT *, hash AS unit, 0 AS cell, 0 AS start, 0 AS within, length AS tokens, true AS sure
FROM raw_segments WHERE {condition}
"""
_DRAWS = """
SELECT (hash(unit, cell) >> 1)::BIGINT AS key, step + shift AS step, micro_batch, rank, row, unit,
       cell::BIGINT AS cell, start::BIGINT AS start, tokens, sure,
       row_offset + within AS offset,
       if(step + shift > last_step, number, 0) AS undone_in
FROM ({rows}) JOIN live_path USING (attempt)
WHERE applied AND hash(cell, unit, 0) <= {threshold}::UBIGINT
ORDER BY 2, 3, 4, 5, row_offset
"""


@dataclass(frozen=True)
class Resume:
    step: int  # the checkpoint's
    is_fork: bool
    undone: Array  # the keys that the attempt before drew after the checkpoint


def load_draws(
    run: RunDatabase,
    counts: Mapping[str, Any],
    has_units: bool,
    copies_of: Callable[[Array], Array] | None,
) -> tuple[Draws, list[Resume]] | None:
    """`copies_of` is None where a unit's copies are not known. None if nothing has a key."""
    steps = run.db.execute(_STEPS).fetchnumpy()
    if has_units and counts["identity"] in ("source", "example"):
        # Declared spans that mostly miss the fixed positions go by their own starts.
        for width in (max(steps["width"].max(), 1), *[1] * (not counts["sources"])):
            found, rate = _fetch(run, _SPANS.format(width=width), "raw_spans")
            sure = found["tokens"][(found["undone_in"] == 0) & found["sure"]].sum() / rate
            if sure >= counts["D_total"] / 4 or (width == 1 and not counts["sources"]):
                return _arrange(run, counts, steps, found, rate, copies_of)
    # Whole documents recur inside rows that never do, so a stream's row goes by its first piece.
    condition = "true" if counts["identity"] == "document" else "row_offset = 0"
    found, rate = _fetch(run, _SEGMENTS.format(condition=condition), "raw_segments")
    return _arrange(run, counts, steps, found, rate, None)


def _fetch(run: RunDatabase, rows: str, table: str) -> tuple[dict[str, Array], float]:
    rate = min(MOST_DRAWS / max(run.row(f"SELECT count(*) AS n FROM {table}")["n"], 1), 1.0)
    query = _DRAWS.format(rows=rows, threshold=int(rate * 2**64) - 1)
    return {name: np.asarray(v) for name, v in run.db.execute(query).fetchnumpy().items()}, rate


def _arrange(
    run: RunDatabase,
    counts: Mapping[str, Any],
    steps: Mapping[str, Array],
    found: dict[str, Array],
    rate: float,
    copies_of: Callable[[Array], Array] | None,
) -> tuple[Draws, list[Resume]] | None:
    keys = pa.array(found["key"]).dictionary_encode().indices.to_numpy().astype(np.int64)
    is_live = (found["undone_in"] == 0) & np.isin(found["step"], steps["step"])
    kept = is_live & found["sure"]
    if not found["tokens"][kept].sum():
        return None
    live = {name: values[kept] for name, values in found.items()}
    # A draw stands for the tokens of its step that have no key of their own.
    in_step = np.searchsorted(steps["step"], live["step"])
    scale = steps["tokens"][in_step] / np.bincount(in_step, live["tokens"])[in_step].clip(1)
    scale *= counts["D_total"] / np.dot(scale, live["tokens"])
    unplaced = counts.get("unplaced_tokens", 0) / counts["D_total"]
    frame = Frame(
        ranks=int(max(steps["ranks"].max(), live["rank"].max() + 1)),
        batch_rows=int(live["row"].max()) + 1,
        knows_copies=copies_of is not None,
        total=counts["D_total"],
        spent=spent_tokens(counts),
        rate=rate,
        sampled=bool((scale != 1).any()),
        unread=1 - kept.sum() / is_live.sum() + unplaced,
        lost_tokens=counts["skipped_tokens"] + counts["unstepped_tokens"],
    )
    batches_before = np.cumsum(steps["batches"]) - steps["batches"]
    draws = Draws(
        key=keys[kept],
        step=live["step"],
        batch=batches_before[in_step] + live["micro_batch"],
        rank=live["rank"],
        row=live["row"],
        tokens=live["tokens"] * scale,
        copies=copies_of(live["unit"]) if copies_of else np.ones(kept.sum(), np.int64),
        start=live["start"],
        offset=live["offset"],
        place=live["unit"] + live["cell"] / (live["cell"].max() + 1),
        frame=frame,
    )
    undone = (found["undone_in"] > 0) & found["sure"]
    return draws, _resumes(run, keys[undone], found["undone_in"][undone])


def _resumes(run: RunDatabase, undone: Array, undone_in: Array) -> list[Resume]:
    attempts = run.rows(
        """
        SELECT start_step, lag(number) OVER by_age AS before,
               origin IS DISTINCT FROM lag(origin) OVER by_age AS is_fork
        FROM live_path JOIN (SELECT attempt, max(forked_from) AS origin FROM manifest GROUP BY ALL)
            USING (attempt)
        WHERE last_step > start_step
        WINDOW by_age AS (ORDER BY number) ORDER BY number
        """
    )
    return [
        Resume(row["start_step"], row["is_fork"], undone[undone_in == row["before"]])
        for row in attempts[1:]
    ]
