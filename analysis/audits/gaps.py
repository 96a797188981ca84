"""What should be in the ledger and is not. A gap must never pass for a smaller run."""

from typing import NamedTuple

from .database import RunDatabase
from .result import Finding, finding

_MISSING_STEPS = """
WITH expected AS (
    SELECT attempt, unnest(range(world_size)) AS rank, last_step - start_step AS steps
    FROM live_path
    WHERE last_step > start_step
), present AS (
    SELECT attempt, rank, count(DISTINCT step) AS steps
    FROM all_steps
    WHERE status IN ('applied', 'skipped')
    GROUP BY ALL
)
SELECT attempt, list(rank ORDER BY rank) AS ranks,
       sum(expected.steps - coalesce(present.steps, 0)) AS missing
FROM expected LEFT JOIN present USING (attempt, rank)
WHERE expected.steps > coalesce(present.steps, 0)
GROUP BY attempt
ORDER BY attempt
"""

_UNSEEN_BATCHES = """
SELECT count(*) FILTER (micro_batches = 0) AS blind,
       min(step) FILTER (micro_batches = 0) AS first_blind,
       coalesce(sum(unread_batches), 0) AS unread,
       min(step) FILTER (unread_batches > 0) AS first_unread,
       coalesce(max(tokens + padding_tokens), 0) AS largest
FROM steps
"""


class Gaps(NamedTuple):
    findings: list[Finding]
    tokens: int  # allowed for: each missing step or batch as large as the largest recorded step


def find_gaps(run: RunDatabase) -> Gaps:
    findings, missing = [], 0

    def report(cause: str, message: str, fix: str, **evidence: object) -> None:
        message += " The counts leave this out, so they are too low."
        findings.append(finding("ledger_gap", "error", message, fix, cause=cause, **evidence))

    newest = run.row("SELECT arg_max(attempt, number) AS attempt FROM live_path")["attempt"]
    if damaged := run.files.lost_since(newest):
        report(
            "damaged_files",
            f"{len(damaged)} file(s) are missing or damaged, the first being {damaged[0]}.",
            "Restore them from a copy of the ledger. If a disk was full or an upload was cut "
            "off, the training log says so.",
            files=damaged,
        )
    for gap in run.rows(_MISSING_STEPS):
        missing += gap["missing"]
        report(
            "missing_steps",
            f"Attempt {gap['attempt']} lacks {gap['missing']:,} step record(s), from "
            f"{len(gap['ranks'])} rank(s), the first being rank {gap['ranks'][0]}.",
            "Record on every data-parallel rank, and gather all their files in one folder. For a "
            "job that is running or was killed, pass --until-step with a step all ranks reached.",
            **gap,
        )
    for oldest in run.rows("FROM live_path ORDER BY number LIMIT 1"):
        if before := min(oldest["start_step"], oldest["last_step"]):
            missing += before * oldest["world_size"]
            report(
                "missing_start",
                f"The run resumed from step {oldest['start_step']:,}, but the steps up to there "
                "are not in this ledger.",
                "Copy the earlier attempt's files into this folder. For a fork, launch it again "
                "with the same parent=.",
                missing=before,
            )
    unseen = run.row(_UNSEEN_BATCHES)
    missing += unseen["blind"] + unseen["unread"]
    if unseen["blind"]:
        report(
            "blind_steps",
            f"The recorder saw no batch for {unseen['blind']:,} update(s), the first being step "
            f"{unseen['first_blind']:,}.",
            "Call the module given as model= (not its .forward, nor a part of it), wrap the "
            "loader, or call rec.observe(batch).",
            missing=unseen["blind"],
            first_step=unseen["first_blind"],
        )
    if unseen["unread"]:
        report(
            "unread_batches",
            f"{unseen['unread']:,} batch(es) could not be read, the first in step "
            f"{unseen['first_unread']:,}.",
            "The training log has a warning with the cause; read_batch= adapts any batch.",
            missing=unseen["unread"],
            first_step=unseen["first_unread"],
        )
    return Gaps(findings, missing * unseen["largest"])
