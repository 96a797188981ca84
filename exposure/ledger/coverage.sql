-- exposure computes these two with a faster kernel, and is tested against them.
CREATE VIEW coverage AS
WITH edges AS (
    SELECT unit, start AS position, 1 AS change FROM spans
    UNION ALL
    SELECT unit, stop, -1 FROM spans
), changes AS (
    SELECT unit, position, sum(change) AS change
    FROM edges
    WHERE unit IS NOT NULL
    GROUP BY unit, position
    HAVING sum(change) <> 0
)
SELECT unit, position AS start, lead(position) OVER along AS stop,
       (sum(change) OVER along)::BIGINT AS multiplicity
FROM changes
WINDOW along AS (PARTITION BY unit ORDER BY position)
QUALIFY multiplicity > 0;

CREATE VIEW units AS
SELECT unit, name, sum((stop - start) * multiplicity)::BIGINT AS tokens,
       sum(stop - start)::BIGINT AS unique_tokens, max(multiplicity) AS max_multiplicity,
       source, copies, NULL::BIGINT AS cluster
FROM coverage LEFT JOIN unit_names USING (unit) LEFT JOIN unit_sources USING (unit)
GROUP BY unit, name, source, copies;
