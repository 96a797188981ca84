"""One ledger as a row of a run table."""

import json
import math
from dataclasses import replace
from typing import Any

from exposure.errors import ExposureError

from ..audits.audit import audit_opened
from ..audits.database import RunDatabase, RunPath, Scope, literal, opened
from ..audits.manifest import run_manifest
from ..audits.result import Audit
from ..laws.sizes import FLOPS_PER_PARAMETER
from . import settings
from .groups import Kin, digest
from .sheet import listed

Row = dict[str, Any]
_UNEXPLAINED_SHARE = 0.01
_FROM_AUDIT = (
    *("identity", "epochs", "multiplicity", "topology"),
    *("kish_support", "entropy_support", "max_unit_share"),
)

# Ranks may each log the loss of their own share of the set.
_EVALS = """
SELECT step, avg(loss) AS loss, max(most) - min(least) > 1e-4 * abs(avg(loss)) AS disagrees
FROM (SELECT step, arg_max(loss, time) AS loss, min(loss) AS least, max(loss) AS most
      FROM evals WHERE step > 0 AND name = {name} GROUP BY step, rank)
GROUP BY step ORDER BY step
"""
_PROGRESS = """
SELECT (SELECT coalesce(max(step), 0) FROM steps) AS last_step,
       (SELECT coalesce(arg_max(last_step, number), 0) FROM attempts) AS reached,
       (SELECT arg_max(closed, number) FROM live_path) AS closed
"""
_TRAIN_LOSS = """
SELECT sum(loss * greatest(loss_tokens, 1)) / sum(greatest(loss_tokens, 1)) AS loss
FROM steps WHERE loss IS NOT NULL AND step > 0.99 * {last_step}
"""
_FIRST_ATTEMPT = """
SELECT min(started) OVER (PARTITION BY attempt)::VARCHAR AS started, config, model,
       n_params, active_params, corpus_hash, tokenizer_hash, mixture_hash
FROM raw_manifest LEFT JOIN live_path USING (attempt) ORDER BY number NULLS LAST, rank LIMIT 1
"""


def read_run(path: RunPath, scope: Scope, kind: str, eval_name: str | None) -> tuple[Row, Kin]:
    """The counts are those at the step of the loss of that `kind`."""
    with opened(path, scope) as ledger:
        manifest, progress = run_manifest(ledger), ledger.row(_PROGRESS)
        first, last = ledger.row(_FIRST_ATTEMPT), progress["last_step"]
        name = _eval_name(ledger, eval_name, is_needed=kind != "train")
        evals = ledger.rows(_EVALS.format(name=literal(name))) if name is not None else []
        finite = [point for point in evals if math.isfinite(point["loss"])]
        points = {"train": ledger.row(_TRAIN_LOSS.format(last_step=last)) | {"step": last}}
        points |= {"final": evals[-1]} if evals else {}
        points |= {"best": min(finite, key=lambda point: point["loss"])} if finite else {}
        # An evaluation after a skipped update is still one of the last weights.
        steps = {which: min(point["step"], last) for which, point in points.items()}
        step, final = steps.get(kind, last), steps.get("final", last)
        wanted = {step, final, steps.get("best", step)}
        audits = {last: audit_opened(ledger)} if last in wanted else {}
    for earlier in wanted - set(audits):
        with opened(path, replace(scope, until_step=earlier)) as ledger:
            audits[earlier] = audit_opened(ledger)

    row = {"run": ledger.name, "loss_kind": kind, "eval": name, "step": step, "last_step": last}
    row |= _counts(audits[step]) | _model(manifest, audits[step])
    for which, point in points.items():
        row[f"{which}_loss"] = point["loss"] if math.isfinite(point["loss"] or 0) else None
        if which != "train":
            counts = _counts(audits[steps[which]])
            row |= {f"{which}_{count}": counts[count] for count in ("D_total", "D_unique")}
            row[f"{which}_step"] = steps[which]
    row["loss"] = row.get(f"{kind}_loss")

    is_checkpoint = scope.until_step is not None and scope.until_step < progress["reached"]
    planned = settings.planned_steps(manifest["config"]) or 0
    ending = {
        "unfinished": not progress["closed"] and not is_checkpoint,
        "mid_schedule": is_checkpoint or progress["reached"] < planned,
    }
    flags = ending | {
        "early_eval": kind == "final" and step < last,
        "no_eval": kind != "train" and not evals,
        "diverged": bool(evals) and row["final_loss"] is None,
        "evals_disagree": points.get(kind, {}).get("disagrees"),
        "passage": row["identity"] == "passage",
        "unexplained": (row["unexplained_share"] or 0) > _UNEXPLAINED_SHARE,
    }
    found = [item["code"] for item in audits[step].findings if item["severity"] != "info"]
    row["flags"] = " ".join(dict.fromkeys([*filter(flags.get, flags), *found])) or None
    kin = _kin(first, audits[final], bool(manifest["forked_from"]), any(ending.values()))
    return row | {"lineage": kin.lineage}, kin


def _eval_name(ledger: RunDatabase, given: str | None, is_needed: bool) -> str | None:
    rows = ledger.rows("SELECT DISTINCT name FROM evals WHERE step > 0 ORDER BY name")
    names = [row["name"] for row in rows]
    if given is not None:
        if names and given not in names:
            raise ExposureError(
                f"{ledger.name} has no held-out loss named {given!r}. Pass --eval with one of "
                f"{listed(names, 20)}."
            )
        return given if names else None
    # A Trainer that reloads its best checkpoint logs that under best/, at the last step.
    own = [name for name in names if not name.startswith("best/")]
    if len(own) > 1 and is_needed:
        raise ExposureError(
            f"{ledger.name} has several held-out losses: {listed(own, 20)}. Pass --eval NAME."
        )
    return own[0] if len(own) == 1 else None


def _counts(audit: Audit) -> Row:
    """D_unique is D_total / epochs, so that tokens with no identity do not pass for repeats."""
    total = audit.D_total

    def scaled(count: int | None) -> float | None:
        if count is None:
            return None
        value = count * total / audit.D_attributed if audit.epochs else count
        return float(value if audit.has_gap else min(value, total))

    is_known = audit.epochs or audit.identity == "passage"
    has_units = total and audit.identity != "passage"
    return {name: getattr(audit, name) for name in _FROM_AUDIT} | {
        "D_total": total,
        "D_unique": scaled(audit.D_unique) if is_known else None,
        "D_unique_low": scaled(audit.D_unique_low),
        "D_unique_high": scaled(audit.D_unique_high),
        "multiplicity": (list(audit.multiplicity.items()) or None) if is_known else None,
        "unexplained_share": audit.unexplained_tokens / total if has_units else None,
    }


def _model(manifest: Row, audit: Audit) -> Row:
    model, config = manifest["model"], manifest["config"]
    active, flops = model["active_params"] or model["n_params"], model["flops_per_token"]
    if flops is None and active and audit.identity != "example":
        flops = FLOPS_PER_PARAMETER * active
    tokenizer = (manifest["corpus"] or {}).get("tokenizer") or {}
    return {
        "N": model["n_params"],
        "active_params": active,
        "C": float(flops * audit.D_total) if flops else None,
        "seed": settings.seed(config),
        "vocab_size": settings.vocab_size(config)
        or model["vocab_size"]
        or tokenizer.get("vocabulary"),
        **{f"{name}_hash": value for name, value in manifest["hashes"].items()},
    }


def _kin(first: Row, audit: Audit, is_fork: bool, is_cut_short: bool) -> Kin:
    # Not the attempt's id: a user may give every run the same one, and a fork may rename it.
    lineage = "l" + digest([first["started"], first["config"], first["n_params"]])
    made_of = [value for name, value in first.items() if name not in ("started", "config")]
    return Kin(
        lineage,
        digest([made_of, settings.recipe(json.loads(first["config"]))]),
        is_fork,
        is_cut_short,
        audit.sequences,
        audit.D_total,
        audit.epochs or audit.D_total / (audit.D_unique or audit.D_total or 1),
    )
