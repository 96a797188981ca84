CREATE TABLE live_path AS
SELECT attempt, number, world_size, closed, start_step, least(last_step, until_step) AS last_step,
       CASE WHEN shift IS NULL
            THEN error('Attempt ' || counted_from || ' has no cursor. Add it to supplied_starts.')
            ELSE shift END AS shift
FROM ancestry, cutoff;

-- Everything that cost compute.
CREATE VIEW all_steps AS
SELECT raw.* REPLACE (
    raw.step + coalesce(attempts.shift, 0) AS step,
    CASE WHEN raw.status = 'unstepped' OR raw.step + live.shift <= live.last_step
         THEN raw.status ELSE 'rolled_back' END AS status
)
FROM raw_steps AS raw
LEFT JOIN attempts USING (attempt)
LEFT JOIN live_path AS live USING (attempt), cutoff
WHERE until_step IS NULL OR raw.step + coalesce(attempts.shift, 0) <= until_step;

CREATE VIEW steps AS FROM all_steps WHERE status = 'applied';

-- Content hashes are units only where rows are whole examples: a reshuffled stream never repeats
-- a row, and would pass for fresh data. A quarter leaves room for truncated examples.
CREATE TABLE run_identity AS
SELECT 4 * sum(whole_rows) >= sum(sequences) AND 4 * sum(cut_rows) <= sum(whole_rows) AS is_whole,
       CASE WHEN coalesce(sum(sequences), 0) = 0 THEN NULL
            WHEN sum(example_rows) > 0 THEN 'example'
            WHEN sum(declared_rows + aligned_rows) > 0 THEN 'source'
            WHEN is_whole THEN 'document'
            ELSE 'passage' END AS identity
FROM steps;

CREATE VIEW segments AS
SELECT raw.* EXCLUDE (applied) REPLACE (step + shift AS step)
FROM raw_segments AS raw JOIN live_path USING (attempt)
WHERE applied AND step + shift <= last_step;

CREATE VIEW manifest AS
SELECT raw.* FROM raw_manifest AS raw SEMI JOIN live_path USING (attempt);

-- Each index numbers its own documents. `exposure sql` relates several through their hashes.
CREATE TABLE run_corpora AS
SELECT DISTINCT corpus_hash FROM manifest
WHERE attempt IN (SELECT attempt FROM steps WHERE aligned_rows > 0);

CREATE VIEW numbered_spans AS
FROM raw_spans
WHERE (SELECT CASE WHEN count(*) < 2 THEN true
                   ELSE error('This run used several corpora. Query it with `exposure sql`.') END
       FROM run_corpora);

CREATE VIEW pieces AS
SELECT raw.* EXCLUDE (applied) REPLACE (step + shift AS step)
FROM numbered_spans AS raw JOIN live_path USING (attempt)
WHERE applied AND step + shift <= last_step
UNION ALL BY NAME
SELECT * EXCLUDE (hash, length), hash AS unit, 0::BIGINT AS start, length AS stop,
       'hashed' AS placement
FROM segments
WHERE (SELECT identity FROM run_identity) = 'document';

CREATE VIEW spans AS FROM pieces WHERE unit IS NOT NULL OR placement = 'inserted';

-- The source ranges that were loss targets.
CREATE VIEW targets AS
SELECT * EXCLUDE (target_starts, target_stops)
         REPLACE (start + unnest(target_starts) AS start, start + unnest(target_stops) AS stop)
FROM spans;

CREATE VIEW passages AS
SELECT raw.* REPLACE (step + shift AS step)
FROM raw_passages AS raw JOIN live_path USING (attempt)
WHERE step + shift <= last_step;

CREATE VIEW sampled_rows AS
SELECT raw.* REPLACE (step + shift AS step)
FROM raw_sampled_rows AS raw JOIN live_path USING (attempt)
WHERE step + shift <= last_step;

CREATE VIEW heldout_items AS FROM raw_heldout_items SEMI JOIN live_path USING (attempt);

CREATE VIEW heldout_matches AS
SELECT raw.* EXCLUDE (applied) REPLACE (step + shift AS step)
FROM raw_heldout_matches AS raw JOIN live_path USING (attempt)
WHERE applied AND step + shift <= last_step;

CREATE VIEW passes AS
SELECT raw.* REPLACE (step + shift AS step)
FROM raw_passes AS raw JOIN live_path USING (attempt)
WHERE step + shift <= last_step;

CREATE VIEW label_counts AS
SELECT raw.* REPLACE (step + shift AS step)
FROM raw_label_counts AS raw JOIN live_path USING (attempt)
WHERE step + shift <= last_step;

CREATE VIEW evals AS
SELECT raw.* REPLACE (step + shift AS step)
FROM raw_evals AS raw JOIN live_path USING (attempt)
WHERE step + shift <= last_step;

CREATE VIEW unit_names AS
SELECT unit, any_value(name) AS name, NULL::BIGINT AS copies
FROM raw_spans WHERE name IS NOT NULL GROUP BY unit;

CREATE VIEW unit_sources AS
SELECT unit, min(source) AS source FROM pieces WHERE source IS NOT NULL GROUP BY unit;
