"""Audits a ledger."""

import math
from collections.abc import Mapping
from typing import Any

from ..findings.declared import run_intent
from ..findings.diagnosis import diagnose
from ..laws.effective import Decay, choose_decay, histogram_worth, marginal_value, worth
from ..passages.estimate import estimate
from .attribution import attribution_findings
from .caveats import caveats
from .clusters import cluster_counts
from .corpora import corpora, join_corpora
from .counts import support, work
from .coverage import cover_inputs
from .database import ResumeSteps, RunDatabase, RunPath, Scope, opened
from .gaps import find_gaps
from .leaks import heldout_summary
from .manifest import run_manifest
from .result import Audit
from .sketched import are_rows_remade, shared_text, sketched_support

_BY_SEVERITY = ("error", "warning", "info")


def audit(
    run: RunPath,
    *,
    until_step: int | None = None,
    basis: str = "input",
    preset: str | None = None,
    r_star: float | None = None,
    resume_step: ResumeSteps = None,
    expect: Any = None,
) -> Audit:
    """Count what the model in `run` was trained on.

    `until_step` audits a checkpoint, and `basis="loss"` counts only positions that were loss
    targets. `preset` or `r_star` adds effective data. `resume_step` gives the start of an
    attempt that recorded no cursor. `expect` declares what the loader should have done.
    """
    with opened(run, Scope(until_step, basis, resume_step)) as ledger:
        return audit_opened(ledger, preset=preset, r_star=r_star, expect=expect)


def audit_opened(
    ledger: RunDatabase,
    *,
    preset: str | None = None,
    r_star: float | None = None,
    expect: Any = None,
) -> Audit:
    """Unless the identity is `passage`, this leaves the views `coverage` and `units` defined."""
    decay = choose_decay(preset, r_star)
    basis, until_step = ledger.scope.basis, ledger.scope.until_step
    intent, gaps = run_intent(ledger, expect), find_gaps(ledger)
    counts = work(ledger)
    known = corpora(ledger)
    join_corpora(ledger, known)
    counts["passages"] = estimate(ledger, counts, gaps.tokens)
    found: dict[str, Any] = {}
    coverage = None
    if counts["identity"] != "passage":
        found, coverage = support(ledger, known, gaps.tokens)
    if not found or are_rows_remade(ledger, counts, found):
        total = counts["D_total" if basis == "input" else "loss_tokens"]
        found, coverage = sketched_support(counts["passages"], total), None
    counts |= found
    counts["clusters"], on_clusters = cluster_counts(ledger, known, counts)
    counts["heldout"], on_heldout = heldout_summary(ledger)
    on_identity = list(attribution_findings(ledger, known, counts))
    if any(item["severity"] == "error" for item in on_identity):
        coverage = None  # its units would put the blame on the loader
    elif coverage is not None and basis != "input":
        coverage = cover_inputs(ledger, list(counts["sources"] or ()))
    diagnosis = diagnose(ledger, known, counts, coverage, intent, bool(gaps.findings))
    findings = [
        *gaps.findings,
        *on_identity,
        *diagnosis.findings,
        *shared_text(counts),
        *on_clusters,
        *on_heldout,
        *caveats(ledger, counts),
    ]
    manifest = run_manifest(ledger)
    if counts["D_total"] and not counts.get("D_attributed") and counts.get("unexplained_tokens"):
        counts["D_unique"] = counts["coverage"] = None  # unknown, which is not 0
    for name, figures in (counts.get("sources") or {}).items():
        figures |= diagnosis.losses.get(name, dict.fromkeys(("dropped_tokens", "truncated_tokens")))
    sources = (counts.get("sources") or {}).values()
    if any(item["code"] == "corpus_mismatch" for item in findings):
        for figures in (counts, *sources):
            figures["epochs"] = None  # of the few tokens that matched, not of the run
    for source in sources:
        source["effective_data"] = _effective_data(source, decay, preset) if decay else None
    return Audit(
        run=ledger.name,
        basis=basis,
        until_step=None if until_step is None else int(until_step),
        **counts,
        topology=diagnosis.topology,
        repetition=diagnosis.repetition,
        intent=intent.declared() or None,
        effective_data=_effective_data(counts, decay, preset) if decay else None,
        findings=sorted(findings, key=lambda item: _BY_SEVERITY.index(item["severity"])),
        manifest=manifest,
    )


def _effective_data(
    counts: Mapping[str, Any], decay: Decay, preset: str | None
) -> dict[str, Any] | None:
    epochs = counts.get("epochs")
    if epochs is None:
        return None
    seen = counts["multiplicity_quantiles"]
    return {
        "preset": preset,
        "label": decay.label,
        "r_star": None if math.isinf(decay.r_star) else decay.r_star,
        "D_eff": counts["D_unique"] * worth(epochs, decay.r_star),
        "D_eff_histogram": histogram_worth(counts["multiplicity"], decay.r_star),
        "marginal_value": marginal_value(epochs, decay.r_star),
        # A run that stops partway through a pass has two neighbouring multiplicities.
        "whole_passes": seen["max"] - seen["min"] <= 1,
    }
