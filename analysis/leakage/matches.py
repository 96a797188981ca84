"""Both routes' matches in trained rows, as the view `sighted`. An item there is its hash."""

import numpy as np

from exposure.kernels import Array

from ..audits.database import RunDatabase

_PLACE = "attempt, rank, step, micro_batch, row"

# A match in the batch before counts only if that batch is the one that was trained on before.
RECORDED = f"""
WITH placed AS (
    FROM heldout_matches WHERE earlier = 0
    UNION ALL
    SELECT m.* REPLACE (s.step AS step, s.micro_batch AS micro_batch)
    FROM (FROM heldout_matches WHERE earlier <> 0) AS m
    JOIN segments AS s ON (s.attempt, s.rank, s.row, s.hash) = (m.attempt, m.rank, m.row, m.earlier)
        AND s.step = m.step - (m.micro_batch = 0)::INT
    WHERE m.micro_batch = 0 OR s.micro_batch = m.micro_batch - 1
)
SELECT {_PLACE}, row_offset, hash, start, stop, max(room_before) AS room_before,
       max(room_after) AS room_after, bool_and(cut_before) AS cut_before,
       bool_and(cut_after) AS cut_after, min(text_before) AS text_before,
       min(text_after) AS text_after
FROM placed JOIN heldout_items USING (attempt, item) GROUP BY ALL
""".replace("JOIN heldout_items", "JOIN (SELECT attempt, item, hash FROM heldout_items)")

IN_SPANS = """
WITH met AS (
    SELECT s.*, m.hash, m.start - m.row_offset AS shift, room_before, room_after, text_before,
           text_after, m.row_offset AS low, m.row_offset + m.stop - m.start AS high,
           m.stop = m.length AS is_last
    FROM spans AS s JOIN in_corpus AS m ON s.unit = m.unit
    WHERE s.source IS NOT NULL AND low < s.stop AND s.start < high
)
SELECT attempt, rank, step, micro_batch, row, row_offset + greatest(low - start, 0) AS row_offset,
       hash, greatest(low, start) + shift AS start,
       -- Shifting moves an example's last token out of the inputs, but it is still trained on.
       if(is_last AND high = stop + 1 AND list_max(target_stops) > stop - start, high,
          least(high, stop)) + shift AS stop,
       least(room_before, greatest(low - start, 0)) AS room_before,
       least(room_after, greatest(stop - high, 0)) AS room_after,
       low - start < met.room_before AS cut_before, stop - high < met.room_after AS cut_after,
       text_before, text_after
FROM met
"""


def read_matches(run: RunDatabase, query: str) -> dict[str, Array]:
    """By item and then in the order trained. `item` is a row of `sought`."""
    run.db.execute(
        f"""
        CREATE TABLE sighted AS
        SELECT *, row_number() OVER (ORDER BY item, {_PLACE}, row_offset) - 1 AS id,
               dense_rank() OVER (ORDER BY {_PLACE}) AS line
        FROM ({query}) JOIN (SELECT hash, item, length FROM sought) USING (hash)
        WHERE stop <= length
        """
    )
    return _arrays(run, "SELECT * EXCLUDE (attempt, hash) FROM sighted ORDER BY id")


def read_targets(run: RunDatabase) -> dict[str, Array]:
    """The ranges of each match's item that were loss targets there."""
    return _arrays(
        run,
        f"""
        WITH runs AS (
            SELECT {_PLACE}, row_offset + unnest(target_starts) AS low,
                   row_offset + unnest(target_stops) AS high
            FROM segments SEMI JOIN sighted USING ({_PLACE})
        )
        FROM (SELECT id, greatest(start, start + low - row_offset) AS start,
                     least(stop, start + high - row_offset) AS stop
              FROM sighted JOIN runs USING ({_PLACE}))
        WHERE start < stop
        """,
    )


def _arrays(run: RunDatabase, query: str) -> dict[str, Array]:
    return {name: np.asarray(v) for name, v in run.db.execute(query).fetchnumpy().items()}
