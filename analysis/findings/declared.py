"""Holds a run to the intent that its user declared."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from exposure.ledger.intent import Intent, read_intent

from ..audits.database import RunDatabase
from ..audits.result import Finding, finding
from .histogram import Histogram


@dataclass(frozen=True)
class Outcome:
    """What the loader did, with the corpus's duplicates set aside where they are known."""

    topology: str
    rounds: Histogram
    passes: float | None  # over the loader's dataset or the corpus; None if neither is known
    is_shuffled: bool  # evidently without replacement
    samples: float  # about how many independent repeats there are
    knows_copies: bool
    repeats_are_the_datas: bool
    spare_tokens: float  # repeats in one pass that padding or doubt may explain
    spare_passes: float  # the part of a pass that `drop_last` may take
    is_over: bool


def run_intent(run: RunDatabase, expect: Any) -> Intent:
    """What the newest attempt that declared anything did, and over that `expect`."""
    stored = run.row("SELECT arg_max(intent, ordinal) AS intent FROM manifest")["intent"]
    terms, given = json.loads(stored or "{}"), read_intent(expect).declared()
    if given.keys() & {"once", "epochs"}:
        terms = {name: terms[name] for name in terms.keys() - {"once", "epochs"}}
    if given.get("once"):
        terms.pop("replacement", None)
    return read_intent(terms | given)


def intent_findings(
    intent: Intent, outcome: Outcome | None, sources: Sequence[str]
) -> Iterator[Finding]:
    if unknown := sorted(set(intent.mixture or ()) - set(sources)):
        known = f"its sources are {', '.join(sources[:20])}" if sources else "it has no corpus"
        yield _unchecked(
            f"The mixture names the source {unknown[0]}, but {known}.",
            "Record with corpus=, and use the names of its sources.",
        )
    if not (intent.once or intent.epochs or intent.replacement):
        return
    if outcome is None:
        yield _unchecked(
            "The run's repeats are not known.", "Record with corpus=, eos_id= or declared spans."
        )
    elif breach := _breach(intent, outcome):
        yield finding(
            "intent_violated",
            "error",
            breach,
            "Check the sampler, and the number of steps against the size of the data.",
            declared=intent.declared(),
            topology=outcome.topology,
        )


def _unchecked(message: str, fix: str) -> Finding:
    return finding("intent_unchecked", "error", f"The intent cannot be checked. {message}", fix)


def _breach(intent: Intent, outcome: Outcome) -> str | None:
    rounds, topology, epochs = outcome.rounds, outcome.topology, intent.epochs
    if intent.replacement:
        if topology == "epochs" and outcome.is_shuffled:
            return "Sampling with replacement was declared, but the run went through whole passes."
        # Without a corpus, only repeats show how large the data is.
        passes = outcome.passes or (rounds.poisson_rate if topology == "with_replacement" else None)
        tolerance = 0.1 if outcome.passes else 0.1 + 3 / math.sqrt(outcome.samples + 1)
        return _count(epochs, passes, tolerance, outcome) if epochs and passes else None
    declared = "once" if intent.once else f"epochs={epochs:g}"
    most = 1 if intent.once or not epochs else math.ceil(epochs)
    beyond = rounds.tokens_beyond(most)
    if outcome.knows_copies:
        is_beyond = beyond > most * outcome.spare_tokens
    else:
        is_beyond = beyond > 0 and (rounds.median > most or not outcome.repeats_are_the_datas)
        is_beyond &= most == 1 or rounds.median > most or topology != "epochs"
    if is_beyond:
        times = "a second time" if most == 1 else f"more than {most:,} times"
        return f"{declared} was declared, but {beyond:,} tokens came {times}."
    if not epochs:
        return None
    if outcome.knows_copies or outcome.passes:
        passes = outcome.passes or (rounds.mean if epochs >= 1 else None)
        return _count(epochs, passes, 0.02 + outcome.spare_passes, outcome) if passes else None
    # Duplicates would raise the mean, and leave the median.
    if outcome.is_over and rounds.median < int(epochs):
        return f"{declared} was declared, but most of the data came only {rounds.median:,}x."
    return None


def _count(epochs: float, passes: float, tolerance: float, outcome: Outcome) -> str | None:
    miss = passes / epochs - 1
    if miss > tolerance or (outcome.is_over and miss < -tolerance):
        return f"epochs={epochs:g} was declared, but the run made {passes:.2f}."
    return None
