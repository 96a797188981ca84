"""One run against another."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from exposure.ledger.notes import Note

from ..audits.database import ResumeSteps, RunDatabase, RunPath, Scope, opened
from ..audits.gaps import find_gaps
from .divergence import compare_steps
from .overlap import kind_of, overlap
from .results import Result, schema

_UNHASHED = f"FROM steps WHERE list_contains(notes, '{Note.UNHASHED_INPUTS.value}') LIMIT 1"
_SETTINGS = """
SELECT model, n_params, active_params, world_size, eos_id, bos_id, pad_id, identity, intent,
       canonicalisation_hash, tokenizer_hash, corpus_hash, mixture_hash, heldout_hash, config
FROM manifest JOIN (SELECT attempt, number FROM live_path) USING (attempt)
ORDER BY number DESC, rank LIMIT 1
"""


@dataclass(frozen=True, kw_only=True)
class Diff(Result):
    """docs/lookups.md defines each field."""

    a: str
    b: str
    relation: str
    compared_by: str | None
    last_step_a: int
    last_step_b: int
    uncompared_steps: int
    divergence: dict[str, Any] | None
    first_differences: dict[str, dict[str, Any] | None]
    overlap: dict[str, Any] | None
    settings: list[dict[str, Any]]
    notes: list[str]

    def to_arrow(self) -> pa.Table:
        """A row for each difference, with the two runs' values as JSON."""
        found = {"data": self.divergence} | self.first_differences
        rows = [{"name": name} | first for name, first in found.items() if first] + self.settings
        spelled = [row | {side: json.dumps(row[side]) for side in "ab"} for row in rows]
        return pa.Table.from_pylist(
            spelled, schema(name="string", step="int64", a="string", b="string")
        )


def diff(
    a: RunPath,
    b: RunPath,
    *,
    until_step: int | None = None,
    resume_step_a: ResumeSteps = None,
    resume_step_b: ResumeSteps = None,
) -> Diff:
    """Where two runs' data first differ, how much they share, and how their settings differ."""
    with (
        opened(a, Scope(until_step, resume_step=resume_step_a)) as first,
        opened(b, Scope(until_step, resume_step=resume_step_b)) as second,
    ):
        runs = first, second
        kinds = {kind_of(run) for run in runs} - {None}
        # Tokens are compared where they can be: a guess at their source may differ between runs.
        table: str | None = "spans" if kinds in ({"declared"}, {"example"}) else "segments"
        if len(kinds) > 1 and "example" in kinds:
            table = None
        steps, (shared, notes) = compare_steps(runs, table), overlap(runs)
        gaps = [f"{run.name}: {gap['message']}" for run in runs for gap in find_gaps(run).findings]
        if table == "segments" and any(run.rows(_UNHASHED) for run in runs):
            notes.append("Images or audio came with the text, and only the text was compared.")
        if shared is not None:
            shared["estimated"] |= bool(gaps)
        return Diff(
            a=first.name,
            b=second.name,
            relation=steps.relation,
            compared_by=table and {"segments": "tokens", "spans": "units"}[table],
            last_step_a=steps.last_steps[0],
            last_step_b=steps.last_steps[1],
            uncompared_steps=steps.uncompared,
            divergence=steps.divergence,
            first_differences=steps.first_differences,
            overlap=shared,
            settings=_differences(_settings(first), _settings(second)),
            notes=gaps + notes,
        )


def _settings(run: RunDatabase) -> dict[str, Any]:
    """Those of the newest attempt."""
    settings = next(iter(run.rows(_SETTINGS)), {})
    return settings | {n: json.loads(settings.get(n) or "{}") for n in ("config", "intent")}


def _differences(a: dict[str, Any], b: dict[str, Any], prefix: str = "") -> list[dict[str, Any]]:
    rows = []
    for name in a | b:
        one, other = a.get(name), b.get(name)
        if isinstance(one, dict) and isinstance(other, dict):
            rows += _differences(one, other, f"{prefix}{name}.")
        elif one != other and json.dumps(one) != json.dumps(other):  # NaN is not NaN
            rows.append({"name": prefix + name, "a": one, "b": other})
    return rows
