"""An audit's verdict and findings in words, for the terminal, the page and notebooks alike."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..audits.result import Audit, Finding

TOPOLOGIES = {
    "single_pass": "the data was seen once",
    "epochs": "the data was repeated in passes",
    "with_replacement": "the data was drawn at random, with replacement",
    "repeated_subset": "a part of the data was repeated more than the rest",
    "upweighted_source": "some sources were repeated more than others",
    "duplicates": "the repeats are copies, in the data or made by the loader",
}
_WIDE = 0.05  # bounds further apart than this go in the headline
_MOST_RANKS = 8


def counted(count: int, thing: str, ending: str = "s") -> str:
    return f"{count:,} {thing}{ending * (count != 1)}"


def percent(share: float) -> str:
    """Never rounds some to none, or most to all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def scientific(value: float, figures: int = 3) -> str:
    """As people type it: 2e9, and not 2e+09."""
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.{figures}g}")


def shortened(text: str, most: int) -> str:
    """Both ends are kept, since names tend to differ at their last characters."""
    return text if len(text) <= most else f"{text[: most - most // 3 - 3]}...{text[-(most // 3) :]}"


def bounds(low: int, high: int) -> str:
    return f"between {low:,} and {high:,}" if low else f"at most {high:,}"


def work_noun(audit: Audit) -> str:
    return "examples" if audit.identity == "example" else "tokens"


def noun(audit: Audit) -> str:
    """What D_unique counts."""
    return "loss targets" if audit.basis == "loss" else work_noun(audit)


def wasted_tokens(audit: Audit) -> dict[str, int]:
    return {
        "skipped": audit.skipped_tokens,
        "rolled back": audit.rolled_back_tokens,
        "unstepped": audit.unstepped_tokens,
    }


def subject(audit: Audit) -> str:
    return audit.run + ("" if audit.until_step is None else f" up to step {audit.until_step:,}")


def headline(audit: Audit) -> str:
    if not audit.steps:
        return "empty, no update was recorded"
    total = f"{'at least ' if audit.has_gap else ''}{audit.D_total:,} {work_noun(audit)}"
    low, high = audit.D_unique_low or 0, audit.D_unique_high or 0
    unique = f"unique {noun(audit)}"
    if audit.identity == "passage" and audit.passages:
        if audit.D_unique is None:
            return f"{total}; {bounds(low, high)} {unique}"
        times = f"seen {audit.passages['repetition']:.2f} times on average"
        return f"{total}; about {audit.D_unique:,} {unique}, {times}"
    if audit.epochs is None:
        return f"{total}; repeats unknown"
    if high - low > _WIDE * high:
        return f"{total}; between {low:,} and {high:,} {unique}, perhaps {audit.epochs:.2f} epochs"
    about = "" if low == high else "about "
    return f"{total}; {about}{audit.epochs:.2f} epochs of {audit.D_unique:,} {unique}"


def verdict(audit: Audit) -> tuple[str, str]:
    """A severity, or `passed`, and a sentence. Only an error fails, as under `--check`."""
    found = Counter(item["severity"] for item in audit.findings)
    tally = " and ".join(counted(found[s], s) for s in ("error", "warning") if found[s])
    if audit.failed:
        return "error", f"Failed, with {tally}"
    if not audit.steps:
        return "warning" if tally else "info", "Nothing to audit"
    return (
        ("warning", f"Passed, with {tally}") if tally else ("passed", "Passed, with no fault found")
    )


def repeats_began(audit: Audit) -> str | None:
    repetition = audit.repetition or {}
    if (step := repetition.get("began_step")) is None:
        return None
    return f"{'near' if repetition.get('sampled') else 'at'} step {step:,}"


def explanation(item: Finding, audit: Audit) -> dict[str, str]:
    """What follows a finding's message, by label."""
    parts = {
        "Evidence": _evidence(item, work_noun(audit)),
        "Likely cause": item.get("likely_cause"),
        "Fix": item["fix"],
    }
    return {label: text for label, text in parts.items() if text}


def _evidence(item: Finding, things: str) -> str:
    parts = [step_range(item), _ranks(item.get("ranks"))]
    about = "about " if item.get("sampled") else ""
    tokens, share = item.get("tokens"), item.get("share")
    if tokens is not None:
        parts.append(f"{about}{tokens:,} {things}" + (f" ({percent(share)})" if share else ""))
    elif share and item.get("likely_cause"):  # elsewhere, the message says what it is a share of
        parts.append(f"{about}{percent(share)} of the {things}")
    if wasted := item.get("wasted_share"):
        parts.append(f"{about}{percent(wasted)} of compute wasted")
    return "; ".join(filter(None, parts))


def step_range(item: Mapping[str, Any]) -> str:
    first, last, count = (item.get(key) for key in ("first_step", "last_step", "steps"))
    if first is None:
        return counted(count, "step") if count else ""
    if first == last or count == 1:
        return f"step {first:,}"
    if last is None:
        return f"{counted(count, 'step') + ', ' if count else ''}from step {first:,}"
    some = f"{count:,} steps, from" if count and count <= last - first else "steps"
    return f"{some} {first:,} to {last:,}"


def _ranks(ranks: list[int] | None) -> str:
    if not ranks:
        return ""
    more = f" and {len(ranks) - _MOST_RANKS:,} more" * (len(ranks) > _MOST_RANKS)
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:_MOST_RANKS]))}{more}"


def declared(intent: Mapping[str, Any]) -> str:
    terms = []
    for name, value in intent.items():
        if isinstance(value, Mapping):
            shares = (f"{shortened(key, 40)} {percent(share)}" for key, share in value.items())
            terms.append(f"a {name} of {shortened(', '.join(shares), 400)}")
        elif value:
            terms.append(name.replace("_", " ") if value is True else f"{name}={value:g}")
    return "; ".join(terms)
