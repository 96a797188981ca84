"""Loss spikes, and the documents in them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from exposure.checks import whole_number

from ..audits.corpora import corpora, join_corpora
from ..audits.database import ResumeSteps, RunDatabase, RunPath, Scope, opened
from ..audits.gaps import find_gaps
from .indexes import Indexes
from .losses import STEP_LOSS, THRESHOLD, score_losses
from .results import Result, schema

_DOCUMENTS = 5
_KINDS = ("not_finite", "loss", "skipped")  # the gravest first

_LOSSES = f"""
SELECT step, coalesce(loss, 'nan') AS loss, loss IS NOT NULL AS logged, skipped
FROM (
    SELECT step, {STEP_LOSS} AS loss, bool_or(status = 'skipped') AS skipped
    FROM all_steps WHERE status IN ('applied', 'skipped') GROUP BY step
)
ORDER BY step
"""

# Raw tables, because the views leave skipped steps out. Stored steps lack the attempt's shift.
_WANTED = """
SELECT attempt, rank, step, step - shift AS stored, loss
FROM all_steps JOIN live_path USING (attempt)
WHERE status IN ('applied', 'skipped') AND step IN ({steps})
"""
_HEAVIEST = """
SELECT wanted.step, attempt, rank, unit, any_value(name) AS name, any_value(source) AS source,
       sum(stop - start)::BIGINT AS tokens, arg_max((start + stop) // 2, stop - start) AS middle
FROM ({pieces} WHERE step IN ({stored})) AS raw JOIN ({wanted}) AS wanted USING (attempt, rank)
WHERE raw.step = stored AND unit IS NOT NULL
GROUP BY wanted.step, attempt, rank, unit, loss
QUALIFY row_number() OVER (
    PARTITION BY wanted.step ORDER BY loss DESC NULLS LAST, tokens DESC, rank, unit
) <= {count}
ORDER BY wanted.step, loss DESC NULLS LAST, tokens DESC, rank, unit
"""
_EXAMPLES = """
SELECT attempt, rank, step, hash AS unit, NULL::VARCHAR AS name, NULL::VARCHAR AS source,
       0 AS start, length AS stop
FROM raw_segments
"""
_TIMES_SEEN = """
SELECT unit, middle, count(*) AS times FROM spans JOIN (VALUES {places}) AS _(unit, middle)
USING (unit) WHERE start <= middle AND middle < stop GROUP BY ALL
"""

_SPIKE = schema(
    step="int64", first_step="int64", last_step="int64", kind="string", loss="double",
    baseline="double", score="double", rank="int32", unit="int64", name="string", source="string",
    tokens="int64", times_seen="int64",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Spikes(Result):
    run: str
    steps: int  # those with a loss
    found: int  # before the limit
    spikes: list[dict[str, Any]]
    notes: list[str]

    def to_arrow(self) -> pa.Table:
        """A row for each document of each spike."""
        rows = [spike | row for spike in self.spikes for row in spike["documents"] or [{}]]
        return pa.Table.from_pylist(rows, _SPIKE)


def spikes(
    run: RunPath,
    *,
    limit: int = 20,
    until_step: int | None = None,
    resume_step: ResumeSteps = None,
) -> Spikes:
    """The `limit` gravest loss spikes, in step order. docs/lookups.md has the rule."""
    limit = whole_number("The limit", limit)
    with opened(run, Scope(until_step, resume_step=resume_step)) as ledger:
        join_corpora(ledger, corpora(ledger))
        steps, found = _all_spikes(ledger)
        notes = [gap["message"] for gap in find_gaps(ledger).findings]
        if not steps:
            notes.append("No step has a loss. Record with model=, or call rec.step(loss=...).")
        listed = _with_documents(ledger, found[:limit])
        return Spikes(run=ledger.name, steps=steps, found=len(found), spikes=listed, notes=notes)


def find_spikes(run: RunDatabase, limit: int = 20) -> list[dict[str, Any]]:
    """The same, after `join_corpora`. A loss, a baseline or a score that is unknown is None."""
    return _with_documents(run, _all_spikes(run)[1][:limit])


def _all_spikes(run: RunDatabase) -> tuple[int, list[dict[str, Any]]]:
    """How many steps have a loss, and the spikes, the gravest first."""
    steps, losses, logged, skipped = run.db.execute(_LOSSES).fetchnumpy().values()
    finite = np.isfinite(losses)
    baselines, scores = np.full((2, len(steps)), np.nan)
    baselines[finite], scores[finite] = score_losses(losses[finite])
    latest = np.maximum.accumulate(np.arange(len(steps)) * finite)
    kinds = np.select([logged & ~finite, scores > THRESHOLD, skipped], range(3), len(_KINDS))
    # A spike lasts until the loss is half way back, so that its slow fall is not a second one.
    raised = (kinds < len(_KINDS)) | (scores > THRESHOLD / 2)
    heights = np.nan_to_num(scores)
    found = []
    for first, stop in np.flatnonzero(np.diff(raised, prepend=False, append=False)).reshape(-1, 2):
        if (kind := kinds[first:stop].min()) < len(_KINDS):
            gravest = first + np.flatnonzero(kinds[first:stop] == kind)
            at = gravest[np.argmax(losses[gravest])] if _KINDS[kind] == "loss" else gravest[0]
            spike = {
                "step": int(steps[at]),
                "first_step": int(steps[first]),
                "last_step": int(steps[stop - 1]),
                "kind": _KINDS[kind],
                "loss": float(losses[at]) if logged[at] else None,
                "baseline": _known(baselines[latest[at]]),
                "score": _known(scores[at]),
            }
            found.append((kind, -heights[at], at, spike))
    return int(logged.sum()), [entry[-1] for entry in sorted(found)]


def _with_documents(run: RunDatabase, found: list[dict[str, Any]]) -> list[dict[str, Any]]:
    documents = _documents(run, [spike["step"] for spike in found]) if found else []
    by_step: dict[int, dict[str, Any]] = {
        spike["step"]: spike | {"documents": []} for spike in found
    }
    for document in documents:
        names = ("rank", "unit", "name", "source", "tokens", "times_seen")
        by_step[document["step"]]["documents"].append({name: document[name] for name in names})
    return [by_step[step] for step in sorted(by_step)]


def _documents(run: RunDatabase, steps: list[int]) -> list[dict[str, Any]]:
    """Those of the rank with the highest loss come first, and among them the longest."""
    wanted = _WANTED.format(steps=", ".join(map(str, steps)))
    stored = ", ".join({str(row["stored"]) for row in run.rows(wanted)})
    is_hashed = run.row("FROM run_identity")["identity"] == "document"
    pieces = _EXAMPLES if is_hashed else "FROM raw_spans"
    rows = run.rows(_HEAVIEST.format(pieces=pieces, stored=stored, wanted=wanted, count=_DOCUMENTS))
    if not rows:
        return []
    Indexes(run).label(rows)
    if len(corpora(run)) > 1:  # as in the views
        rows = [row | {"unit": row.get("hash", row["unit"])} for row in rows]
    places = ", ".join({f"({row['unit']}, {row['middle']})" for row in rows})
    seen = run.db.execute(_TIMES_SEEN.format(places=places)).fetchall()
    times = {(unit, middle): count for unit, middle, count in seen}
    return [row | {"times_seen": times.get((row["unit"], row["middle"]), 0)} for row in rows]


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
