"""The first step at which two runs trained on different data, and where in it."""

import math
from collections import Counter
from typing import Any, NamedTuple

from ..audits.database import RunDatabase, literal
from .indexes import Indexes
from .losses import STEP_LOSS
from .pieces import step_pieces

_FIGURES = ("status", "loss", "lr", "loss_tokens")

# What makes two pieces the same. Neither depends on the rank, the micro-batch or the row.
_KEYS = {
    "segments": "hash(hash(hash), length)",
    "spans": "hash(hash(hash(unit), start), stop)",
}
_LENGTHS = {"segments": "length", "spans": "stop - start"}

_STEPS = f"""
WITH figures AS (
    SELECT step, any_value(attempt) AS attempt, min(status) AS status, {STEP_LOSS} AS loss,
           max(lr) AS lr, sum(loss_tokens)::BIGINT AS loss_tokens, sum(tokens) AS tokens,
           count(*) = max(world_size)
           AND bool_and(micro_batches > 0 AND unread_batches = 0) AS whole
    FROM all_steps JOIN live_path USING (attempt)
    WHERE status IN ('applied', 'skipped') GROUP BY step
), stored AS (
    SELECT attempt, step, sum({{key}}) AS data, sum({{length}}) AS held
    FROM raw_{{table}} GROUP BY ALL
), data AS (
    SELECT step + shift AS step, data, held FROM stored JOIN live_path USING (attempt)
    WHERE step + shift <= last_step
)
SELECT step, attempt, {", ".join(_FIGURES)}, whole, if(held = tokens, data, NULL) AS data
FROM figures LEFT JOIN data USING (step)
"""
_ROWS = """
SELECT rank, micro_batch, row, row_offset, {key} AS key, {length} AS tokens
FROM raw_{table} JOIN live_path USING (attempt)
WHERE attempt = {attempt} AND step = {step} - shift ORDER BY ALL
"""


class Steps(NamedTuple):
    relation: str
    last_steps: tuple[int, int]
    uncompared: int
    divergence: dict[str, Any] | None
    first_differences: dict[str, dict[str, Any] | None]


def compare_steps(runs: tuple[RunDatabase, RunDatabase], table: str | None) -> Steps:
    """`table` holds the pieces to compare; with None, only the steps' figures are."""
    parts = {"table": table or "spans"}
    parts |= {"key": _KEYS[parts["table"]], "length": _LENGTHS[parts["table"]]}
    a, b = ({row["step"]: row for row in run.rows(_STEPS.format(**parts))} for run in runs)
    lasts = max(a, default=0), max(b, default=0)
    both = [step for step in sorted(a.keys() & b.keys()) if a[step]["whole"] and b[step]["whole"]]
    known = [s for s in both if table and a[s]["data"] is not None and b[s]["data"] is not None]
    step = next((s for s in known if a[s]["data"] != b[s]["data"]), None)
    uncompared = min(lasts) - len(known) if step is None else step - 1 - known.index(step)
    divergence = None
    if step is not None:
        relation = "diverged"
        divergence = {"step": step} | _within(runs, (a[step], b[step]), parts)
    elif not table or uncompared:
        relation = "unknown"
    else:
        relation = "same" if lasts[0] == lasts[1] else "ab"[lasts[0] > lasts[1]] + "_is_prefix"
    firsts = {name: _first_difference(a, b, both, name) for name in _FIGURES}
    return Steps(relation, lasts, uncompared, divergence, firsts)


def _first_difference(
    a: dict[int, Any], b: dict[int, Any], steps: list[int], name: str
) -> dict[str, Any] | None:
    for step in steps:
        one, other = a[step][name], b[step][name]
        if one != other and None not in (one, other) and not _is_rounding(one, other):
            return {"step": step, "a": one, "b": other}
    return None


def _is_rounding(one: Any, other: Any) -> bool:
    """A mean over ranks may be added up in any order. Two NaNs are also alike."""
    if not isinstance(one, float):
        return False
    return math.isclose(one, other, rel_tol=1e-12) or (math.isnan(one) and math.isnan(other))


def _within(
    runs: tuple[RunDatabase, RunDatabase], steps: tuple[Any, Any], parts: dict[str, str]
) -> dict[str, Any]:
    sides = [
        run.rows(_ROWS.format(attempt=literal(step["attempt"]), step=step["step"], **parts))
        for run, step in zip(runs, steps, strict=True)
    ]
    described = {}
    for name, run, step, own, others in zip("ab", runs, steps, sides, sides[::-1], strict=True):
        left, alone = Counter(piece["key"] for piece in others), []
        for piece in own:
            left[piece["key"]] -= 1
            if left[piece["key"]] < 0:
                alone.append(piece)
        described[name] = {
            "tokens": sum(piece["tokens"] for piece in own),
            "tokens_not_in_other": sum(piece["tokens"] for piece in alone),
            "first_row": _row(run, step, alone[0]) if alone else None,
        }
    return described


def _row(run: RunDatabase, step: dict[str, Any], first: dict[str, Any]) -> dict[str, Any]:
    pieces = step_pieces(run, Indexes(run), step["attempt"], step["step"], first["rank"])
    where = {name: first[name] for name in ("rank", "micro_batch", "row")}
    names = ("unit", "name", "source", "start", "stop", "placement")
    own = (
        p for p in pieces if where.items() <= p.items() and p["row_offset"] >= first["row_offset"]
    )
    listed = [{name: piece[name] for name in names} for piece in own]
    return where | {"row_offset": first["row_offset"], "pieces": listed}
