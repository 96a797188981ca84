"""What the recorder saw of passes over a wrapped loader."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from ..audits.database import RunDatabase
from ..audits.result import Finding, finding

_PASSES = """
WITH marks AS (
    SELECT attempt, pass_index, bool_or(ended) AS ended, max(dataset_size) AS dataset_size,
           bool_and(sequential) AS sequential
    FROM passes GROUP BY ALL
), extents AS (
    SELECT attempt, pass_index, min(step) AS first_step, max(step) AS last_step,
           sum(sequences)::BIGINT AS rows, sum(tokens)::BIGINT AS tokens,
           count(DISTINCT rank) AS ranks
    FROM steps WHERE pass_index IS NOT NULL GROUP BY ALL
)
SELECT first_step, extents.last_step, rows, tokens, ranks, ended, dataset_size, sequential,
       start_step > 0 AND first_step = start_step + 1 AS is_resumed
FROM extents JOIN marks USING (attempt, pass_index) JOIN live_path USING (attempt)
ORDER BY first_step
"""


@dataclass(frozen=True)
class Pass:
    first_step: int
    last_step: int
    rows: int
    tokens: int
    ranks: int
    ended: bool  # the loader ran out, and was not left
    dataset_size: int | None
    sequential: bool
    is_resumed: bool  # it may be the rest of a pass that an earlier attempt began


def recorded_passes(run: RunDatabase) -> list[Pass]:
    return [Pass(**row) for row in run.rows(_PASSES)]


def uneven_ranks(run: RunDatabase) -> Iterator[Finding]:
    """Only a preflight lives to record this."""
    config = run.row("SELECT arg_max(config, ordinal) AS config FROM manifest")["config"]
    assumed = json.loads(config or "{}").get("preflight")
    if isinstance(assumed, dict) and "uneven_ranks" in assumed:
        yield finding(
            "uneven_ranks",
            "error",
            "The ranks get different numbers of batches in an epoch, so the job would hang.",
            "Give every rank as many batches, or count steps and not epochs.",
            likely_cause="Shards differ in size, or each rank filters or packs its own.",
            last_steps=assumed["uneven_ranks"]["last_steps"],
        )
