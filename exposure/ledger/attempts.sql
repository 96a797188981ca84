-- A launch that trained nothing and has no cursor says nothing about the model, so it is left out.
CREATE VIEW attempts AS
WITH launches AS (
    SELECT attempt, min(ordinal) AS ordinal, min(started) AS started,
           max(world_size) AS world_size, max(parent_attempt) AS parent_attempt,
           max(start_step) AS start_step, max(last_step) AS last_step,
           -- One rank with a cursor is enough.
           CASE WHEN count(counted_from) = count(*) THEN max(counted_from) END AS counted_from,
           count(ended) = count(*) AS closed
    FROM raw_manifest
    GROUP BY attempt
), progress AS (
    SELECT attempt, max(step) AS reached FROM raw_steps WHERE status <> 'unstepped' GROUP BY attempt
), telling AS (
    SELECT launches.*, greatest(start_step, last_step, reached) AS reached,
           row_number() OVER by_age AS number, lag(attempt) OVER by_age AS previous,
           max(greatest(start_step, last_step, progress.reached))
               OVER (by_age ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) > 0 AS follows_training
    FROM launches LEFT JOIN progress USING (attempt)
    WHERE counted_from IS DISTINCT FROM attempt OR greatest(last_step, reached) > 0
    WINDOW by_age AS (ORDER BY ordinal, started, attempt)
), shifted AS (
    -- Steps after a launch with no cursor are numbered from that launch. NULL: start unknown.
    SELECT telling.*,
           CASE WHEN origin.follows_training THEN supplied.step ELSE 0 END AS shift
    FROM telling
    LEFT JOIN telling AS origin ON origin.attempt = telling.counted_from
    LEFT JOIN supplied_starts AS supplied ON supplied.attempt = telling.counted_from
)
SELECT attempt, number, world_size, started, closed, counted_from, shift,
       CASE WHEN start_step + shift > 0 THEN coalesce(parent_attempt, previous) END AS parent,
       start_step + shift AS start_step, reached + shift AS last_step
FROM shifted;

-- From the newest attempt back to step 0: each gives the model its steps in (start_step, last_step].
CREATE VIEW ancestry AS
WITH RECURSIVE known AS MATERIALIZED (FROM attempts), walk AS (
    FROM known WHERE number = (SELECT max(number) FROM known)
    UNION ALL
    SELECT older.* REPLACE (least(child.start_step, child.last_step) AS last_step)
    FROM walk AS child
    JOIN known AS older ON older.attempt = child.parent AND older.number < child.number
)
FROM walk;
