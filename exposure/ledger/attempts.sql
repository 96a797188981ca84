-- A launch that trained nothing and has no cursor says nothing about the model, so it is left out.
CREATE VIEW attempts AS
WITH RECURSIVE launches AS MATERIALIZED (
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
), pushed AS (
    -- Whatever the clocks said, a launch comes after the one whose cursor it loaded.
    SELECT attempt, ordinal AS place, 0 AS depth FROM launches
    UNION ALL
    SELECT child.attempt, place, depth + 1
    FROM pushed JOIN launches AS child ON child.parent_attempt = pushed.attempt
    WHERE child.ordinal <= place AND depth < (SELECT count(*) FROM launches)
), places AS (
    SELECT attempt, max([place, depth]) AS place FROM pushed GROUP BY attempt
), telling AS (
    SELECT launches.*, greatest(start_step, last_step, reached) AS reached,
           row_number() OVER by_age AS number, lag(attempt) OVER by_age AS previous,
           max(greatest(start_step, last_step, progress.reached))
               OVER (by_age ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
               > start_step AS follows_training
    FROM launches JOIN places USING (attempt) LEFT JOIN progress USING (attempt)
    WHERE counted_from IS DISTINCT FROM attempt OR greatest(last_step, reached) > start_step
       OR attempt IN (SELECT parent_attempt FROM launches WHERE start_step > 0)
    WINDOW by_age AS (ORDER BY place, started, attempt)
), shifted AS (
    -- A launch with no cursor numbers its steps from 0, or in a fork from the parent's step. That
    -- is right unless the ledger had got further. NULL: start unknown.
    SELECT telling.*,
           CASE WHEN origin.follows_training THEN supplied.step - origin.start_step
                ELSE 0 END AS shift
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
