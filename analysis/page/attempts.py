"""The tree of attempts, each as a stretch of steps."""

from typing import Any, NamedTuple

from ..audits.database import RunDatabase

_FIRST, _LAST = 10, 30  # shown, of a longer list

_ATTEMPTS = """
SELECT known.attempt, known.number, parent.number AS parent, known.world_size, known.closed,
       known.shift IS NOT NULL AS has_cursor, coalesce(known.start_step, 0) AS start_step,
       least(coalesce(known.last_step, lost.last_step, 0), (FROM cutoff)) AS last_step,
       greatest(live.last_step, known.start_step, 0) AS kept_until,
       strftime(known.started, '%Y-%m-%d %H:%M') AS started,
       coalesce(rolled_back_tokens, 0) AS rolled_back_tokens,
       known.attempt NOT IN (SELECT attempt FROM raw_manifest WHERE ordinal > 0) AS inherited
FROM attempts AS known
LEFT JOIN attempts AS parent ON parent.attempt = known.parent
LEFT JOIN live_path AS live ON live.attempt = known.attempt
LEFT JOIN (
    SELECT attempt, sum(tokens) AS rolled_back_tokens, max(step) AS last_step FROM all_steps
    WHERE status = 'rolled_back' GROUP BY attempt
) AS lost ON lost.attempt = known.attempt
WHERE known.start_step < (FROM cutoff) IS NOT FALSE
ORDER BY known.number
"""


class Tree(NamedTuple):
    attempts: list[dict[str, Any]]
    launches: int
    last_step: int
    left_out: int
    left_out_after: int  # so many of those shown


def attempt_tree(run: RunDatabase) -> Tree:
    attempts = run.rows(_ATTEMPTS)
    last_step = max((attempt["last_step"] for attempt in attempts), default=0)
    shown = attempts[:_FIRST] + attempts[_FIRST:][-_LAST:]
    return Tree(shown, len(attempts), last_step, len(attempts) - len(shown), _FIRST)
