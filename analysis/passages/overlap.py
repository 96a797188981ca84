"""Detects rows that overlap by a stride. What an edge cuts in one is then whole in the next."""

import math

from exposure.sketch.design import Sample, edge_gram

from ..audits.database import RunDatabase
from .samples import threshold

_LEAST_SHARE = 0.08  # of rows that overlap another, to move the estimate by 1%
_SIGMAS = 5

# Text that begins one row, by the offset at which it stands in another.
_RECURRENCES = """
WITH seen AS MATERIALIZED (
    SELECT DISTINCT hash, row_offset FROM {source} WHERE hash <= {limit}::UBIGINT AND weight = 1
), heads AS (SELECT hash FROM seen WHERE row_offset = 0)
SELECT row_offset, count(*) FROM seen SEMI JOIN heads USING (hash)
WHERE row_offset IS NOT NULL GROUP BY row_offset
"""


def rows_overlap(run: RunDatabase, window: int) -> bool:
    """Repeated text recurs at any offset; a stride makes one offset stand out."""
    longest = run.row("SELECT max(length) AS length FROM sampled_rows WHERE cut")["length"] or 0
    # Whole passages show overlaps of a window or more, and edge grams the shorter ones.
    places = {Sample.DISTINCT: longest - window, Sample.EDGE: window - edge_gram(window)}
    for sample, offsets in places.items():
        source = f"(FROM passages WHERE sample = '{sample.value}')"
        query = _RECURRENCES.format(source=source, limit=threshold(run, source))
        counts = dict(run.db.execute(query).fetchall())
        heads = counts.pop(0, 0)
        if counts and offsets > 1:
            most = max(counts.values())
            usual = (sum(counts.values()) - most) / (offsets - 1)
            stands_out = most - usual > _SIGMAS * math.sqrt(usual + 0.5)
            if stands_out and most - usual > _LEAST_SHARE * (heads - usual):
                return True
    return False
