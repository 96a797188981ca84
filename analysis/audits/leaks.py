"""Which held-out items a run trained on."""

from typing import TYPE_CHECKING, Any

from exposure.checks import shown
from exposure.errors import ExposureError
from exposure.ledger.heldout_columns import WATCHED

from .database import ResumeSteps, RunDatabase, RunPath, Scope, opened
from .result import Finding

if TYPE_CHECKING:
    from ..leakage.report import Leaks


def leaks(
    run: RunPath,
    heldout: Any = None,
    *,
    until_step: int | None = None,
    basis: str = "input",
    resume_step: ResumeSteps = None,
    **options: Any,
) -> "Leaks":
    """The leaks of the set that was registered, or else of `heldout`, through the run's corpus.

    `heldout` is files, read with the `options` of `Corpus.from_files`, or what `Recorder` takes.
    """
    from ..leakage.report import registered

    with opened(run, Scope(until_step, basis, resume_step)) as ledger:
        if heldout is not None:
            from ..leakage.afterwards import through_corpus

            return through_corpus(ledger, heldout, options)
        if not _has_set(ledger):
            raise ExposureError(
                f"{shown(run)} was recorded without a held-out set. Name the set's files, or "
                "record with heldout=."
            )
        return registered(ledger)


def heldout_summary(run: RunDatabase) -> tuple[dict[str, Any] | None, list[Finding]]:
    if not _has_set(run):
        return None, []
    from ..leakage.report import registered

    found = registered(run)
    summary = {
        "items": sum(counts["items"] for counts in found.sets.values()),
        "leaked": len(found.leaks),
        "sets": found.sets,
        "unchecked": [item["cause"] for item in found.findings if "cause" in item],
    }
    return summary, [item for item in found.findings if item["code"].startswith("heldout")]


def _has_set(run: RunDatabase) -> bool:
    return bool(run.rows(f"SELECT 1 FROM manifest WHERE starts_with(heldout_hash, '{WATCHED}')"))
