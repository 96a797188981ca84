"""The pieces of one step's rows, whether or not the step is in the model."""

from typing import Any

from ..audits.database import RunDatabase, literal
from .indexes import Indexes

Piece = dict[str, Any]

# A micro-batch that has no spans still has its segments. Stored steps lack the attempt's shift.
_PIECES = """
WITH placed AS MATERIALIZED (FROM raw_spans WHERE {wanted})
SELECT attempt, rank, micro_batch, row, row_offset, unit, name, source, start, stop, placement,
       certain, target_starts, target_stops
FROM (
    FROM placed
    UNION ALL BY NAME
    SELECT *, hash AS unit, 0 AS start, length AS stop, 'hashed' AS placement
    FROM (FROM raw_segments WHERE {wanted}) ANTI JOIN placed USING (rank, micro_batch)
)
ORDER BY rank, micro_batch, row, row_offset
"""


def step_pieces(
    run: RunDatabase, indexes: Indexes, attempt: str, step: int, rank: int | None = None
) -> list[Piece]:
    """In the order in which they stood, and named where the index is at hand."""
    own = f"attempt = {literal(attempt)}"
    shift = run.row(f"SELECT coalesce(max(shift), 0) AS shift FROM attempts WHERE {own}")["shift"]
    wanted = f"{own} AND step = {step - shift}" + f" AND rank = {rank}" * (rank is not None)
    rows = run.rows(_PIECES.format(wanted=wanted))
    indexes.label(rows)
    for row in rows:
        ends = zip(row.pop("target_starts") or [], row.pop("target_stops") or [], strict=True)
        row["targets"] = [[start, stop] for start, stop in ends]
        row["tokens"] = row["stop"] - row["start"]
        row["target_tokens"] = sum(stop - start for start, stop in row["targets"])
        del row["attempt"]
        row.pop("hash", None)
    return rows
