"""Findings on what the loss was asked to predict."""

from collections.abc import Iterator

from ..audits.database import RunDatabase
from ..audits.result import Finding, finding, severity_of

_ERROR, _WARNING = 0.05, 0.001  # of the examples
_WHERE = """
SELECT min(step) AS first_step, max(step) AS last_step, count(DISTINCT step) AS steps,
       list(DISTINCT rank ORDER BY rank) AS ranks
FROM label_counts WHERE {} > 0
"""


def label_findings(run: RunDatabase, total: int, spent: int) -> Iterator[Finding]:
    sums = run.row(
        "SELECT coalesce(sum(COLUMNS(* EXCLUDE (attempt, rank, step))), 0) FROM label_counts"
    )
    if sums["eos_rows"] > 1 and not sums["eos_targets"]:
        yield finding(
            "eos_never_target",
            "error",
            f"{sums['eos_rows']:,} rows hold the EOS, and it was never a loss target. The model "
            "does not learn to stop.",
            "Use a pad token other than the EOS, or mask labels by the attention mask. Check that "
            "each example ends in an EOS.",
            likely_cause="The pad id is the EOS, and the collator masks every label with that id.",
            tokens=sums["eos_rows"],
            share=sums["eos_rows"] / total,
            wasted_share=0.0,
            **run.row(_WHERE.format("eos_rows")),
        )
    if sums["untargeted"]:
        share, tokens = sums["untargeted"] / sums["examples"], sums["untargeted_tokens"]
        yield finding(
            "no_loss_targets",
            severity_of(share, _ERROR, _WARNING),
            f"{sums['untargeted']:,} of {sums['examples']:,} examples had no loss term, and taught "
            "the model nothing.",
            "Raise the length limit, cut the prompt and not the answer, or filter such examples.",
            likely_cause="Truncation removed the answer, or the template's answer was not found.",
            rows=sums["untargeted"],
            tokens=tokens,
            share=tokens / total,
            wasted_share=tokens / spent,
            **run.row(_WHERE.format("untargeted")),
        )
