"""From a run's matches to its leaks, and to what could not be checked."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from exposure.ledger.heldout_columns import WATCHED

from ..audits.caveats import caveats
from ..audits.counts import work
from ..audits.database import RunDatabase
from ..audits.gaps import find_gaps
from ..audits.result import Finding, finding
from .matches import RECORDED, read_matches, read_targets
from .pieces import Line
from .verdicts import Judge

_SHOWN = 20  # leaks in a finding's evidence

_UNWATCHED = f"""
WITH watched AS (
    SELECT attempt, rank, heldout_hash FROM manifest
    SEMI JOIN (FROM manifest WHERE rank = 0 AND attempt IN (SELECT attempt FROM heldout_items))
        USING (attempt, heldout_hash)
    WHERE starts_with(heldout_hash, '{WATCHED}')
)
SELECT count(DISTINCT heldout_hash) AS sets,
       coalesce(sum(tokens) FILTER (heldout_hash IS NULL), 0) AS tokens
FROM steps LEFT JOIN watched USING (attempt, rank)
"""
_ITEMS = """
SELECT raw.* FROM heldout_items AS raw JOIN live_path USING (attempt)
QUALIFY number = max(number) OVER (PARTITION BY set_name, name, hash)
ORDER BY number DESC, item
"""


@dataclass(frozen=True)
class Leaks:
    """docs/heldout.md defines each field."""

    sets: dict[str, dict[str, int]]
    leaks: list[dict[str, Any]]
    overlaps: list[dict[str, Any]]
    findings: list[Finding]
    present: list[dict[str, Any]] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return bool(self.leaks)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)


def unchecked(cause: str, message: str, fix: str, **evidence: Any) -> Finding:
    return finding("heldout_unchecked", "warning", message, fix, cause=cause, **evidence)


def registered(run: RunDatabase) -> Leaks:
    watch, notes = run.row(_UNWATCHED), []
    fix = "Pass the same heldout= in every launch and rank, or give `exposure leaks` the files."
    if tokens := watch["tokens"]:
        message = f"{tokens:,} tokens were recorded without the held-out set."
        notes.append(unchecked("not_watched", message, fix, tokens=tokens))
    if watch["sets"] > 1:
        message = "The held-out set changed on resume: some items were sought in part of the run."
        notes.append(unchecked("set_changed", message, fix))
    return report(run, pa.table(run.db.sql(_ITEMS)), RECORDED, notes)


def report(run: RunDatabase, items: pa.Table, query: str, notes: list[Finding]) -> Leaks:
    """`items` is as `heldout_items`, and `query` gives their matches."""
    verdicts = _verdicts(run, items, query)
    sets: dict[str, dict[str, int]] = {}
    found: list[dict[str, Any]] = []
    names = ["item", "set_name", "name", "hash", "length", "gram", "last_seed", "template_edges"]
    for row in items.select(names).to_pylist():
        kinds = ("items", "exact", "near", "partial", "too_short")
        counts = sets.setdefault(row["set_name"], dict.fromkeys(kinds, 0))
        counts["items"] += 1
        if verdict := verdicts.get(row["hash"]):
            counts[verdict["kind"]] += 1
            found.append(labelled(row) | verdict)
        else:
            edges = row["template_edges"]
            own = row["length"] - sum(edges[1::2]) + sum(edges[::2])
            counts["too_short"] += own < 2 * row["gram"] or row["last_seed"] < 0
    if short := sum(counts["too_short"] for counts in sets.values()):
        gram = items["gram"][0].as_py()
        message = (
            f"{short:,} item(s) have under {2 * gram} tokens of their own, so an edited copy can "
            f"be missed. One of under {gram} tokens is found only as a whole document."
        )
        note = unchecked("too_short", message, "Register longer items.", items=short)
        notes.append(note | {"severity": "info"})
    notes += (item for item in caveats(run, work(run)) if item["code"] == "short_run")
    if find_gaps(run).findings:
        message = "The ledger has gaps, in which leaks cannot be seen."
        notes.append(unchecked("ledger_gap", message, "See `exposure audit`."))
    if leaks := [item for item in found if item["kind"] != "partial"]:
        exact = sum(item["kind"] == "exact" for item in leaks)
        first = min(item["steps"][0] for item in leaks)
        leak = finding(
            "heldout_leak",
            "error",
            f"The model trained on {len(leaks):,} of {len(items):,} held-out items ({exact:,} "
            f"exactly, {len(leaks) - exact:,} nearly), from step {first:,} on.",
            "Leave them out of the evaluation or the data. `exposure leaks` lists them all.",
            items=len(leaks),
            exact=exact,
            near=len(leaks) - exact,
            first_step=first,
            examples=[item | {"steps": item["steps"][:_SHOWN]} for item in leaks[:_SHOWN]],
        )
        notes.insert(0, leak)
    return Leaks(sets, leaks, [item for item in found if item["kind"] == "partial"], notes)


def labelled(row: dict[str, Any]) -> dict[str, Any]:
    return {"set": row["set_name"]} | {key: row[key] for key in ("item", "name", "length")}


def _verdicts(run: RunDatabase, items: pa.Table, query: str) -> dict[int, dict[str, Any]]:
    """By the items' hashes."""
    hashes, firsts = np.unique(items["hash"].to_numpy(), return_index=True)
    met = run.db.execute(f"SELECT DISTINCT hash FROM ({query})").fetchnumpy()["hash"]
    sought = items.take(firsts[np.isin(hashes, met)])
    if not len(sought):
        return {}
    numbered = sought.select(["hash", "length"]).append_column("item", [np.arange(len(sought))])
    run.add_table("sought", numbered)
    line, m = Line(sought), read_matches(run, query)
    is_stream = not run.row("FROM run_identity")["is_whole"]
    if is_stream:  # a row's edge can make the end of any document look like a short, whole one
        is_short = m["length"] < line.grams[m["item"]]
        loose = m["cut_before"] & (m["start"] == 0) | m["cut_after"] & (m["stop"] == m["length"])
        run.add_table("loose", pa.table({"id": m["id"][is_short & loose]}))
        run.db.execute("CREATE TABLE firm AS FROM sighted ANTI JOIN loose USING (id)")
        run.db.execute("DROP TABLE sighted")
        m = read_matches(run, "SELECT * EXCLUDE (id, line, item, length) FROM firm")
    if not len(m["item"]):
        return {}
    targets = read_targets(run) if run.scope.basis == "loss" else None
    known = sought["hash"].to_pylist()
    return {known[i]: found for i, found in Judge(line, m, is_stream).verdicts(targets).items()}
