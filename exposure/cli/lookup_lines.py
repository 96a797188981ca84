"""What `exposure find`, `diff` and `spikes` print."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .step_lines import figure, quoted, unit_name
from .text import printable

if TYPE_CHECKING:
    from exposure.analysis.lookup.diff import Diff
    from exposure.analysis.lookup.evidence import Found
    from exposure.analysis.lookup.spikes import Spikes

_LISTED = 10
_RELATIONS = {
    "same": "Same data in every step.",
    "a_is_prefix": "A is a prefix of B: same data in all its steps.",
    "b_is_prefix": "B is a prefix of A: same data in all its steps.",
    "unknown": "Cannot tell whether the data are the same.",
}


def found_lines(found: "Found", full: bool) -> Iterator[str]:
    yield f"{found.verdict.capitalize()}: {_answer(found)}"
    if found.steps:
        steps = _listed([str(step) for step in found.steps], full)
        yield f"Steps {found.first_step:,} to {found.last_step:,}: {', '.join(steps)}"
        if others := _listed([str(step) for step in found.other_steps], full):
            yield f"Steps with parts of it, from other text: {', '.join(others)}"
        yield "\nIts tokens, with the times that they were an input, and a loss target:"
        yield from (f"  {line}" for line in _listed(list(map(_part, found.parts)), full))
    if found.places and found.method in ("corpus", "declared"):
        yield "\nWhere it stands:"
        yield from (f"  {line}" for line in _listed(list(map(_place, found.places)), full))
    yield from _remarks("doubt", found.doubts)
    yield from _remarks("note", found.notes)


def diff_lines(diff: "Diff") -> Iterator[str]:
    yield printable(f"A: {diff.a}, {diff.last_step_a:,} steps")
    yield printable(f"B: {diff.b}, {diff.last_step_b:,} steps")
    if diff.divergence is None:
        yield _RELATIONS[diff.relation]
    else:
        yield f"The data first differ at step {diff.divergence['step']:,}."
        for side in "ab":
            yield from _side(side.upper(), diff.divergence[side])
    if diff.uncompared_steps:
        yield f"{diff.uncompared_steps:,} steps before that point could not be compared."
    for name, first in diff.first_differences.items():
        if first is not None:
            yield "{} first differs at step {step:,}: {a} in A, {b} in B.".format(name, **first)
    if shared := diff.overlap:
        what = "examples" if shared["identity"] == "example" else "distinct tokens"
        yield (
            f"Overlap{', estimated' * shared['estimated']}, by {shared['identity']}: "
            f"{shared['shared']:,} {what} shared, {shared['only_a']:,} only in A, "
            f"{shared['only_b']:,} only in B; Jaccard {figure(shared['jaccard'])}."
        )
    if diff.settings:
        yield "Settings that differ:"
    for setting in diff.settings:
        a, b = (json.dumps(setting[side], ensure_ascii=False) for side in "ab")
        yield printable(f"  {setting['name']}: {a} in A, {b} in B")
    yield from _remarks("note", diff.notes)


def spike_lines(result: "Spikes") -> Iterator[str]:
    listed = f"; the {len(result.spikes):,} gravest" * (len(result.spikes) < result.found)
    yield f"{result.found:,} spike(s) in {result.steps:,} steps with a loss{listed}"
    for spike in result.spikes:
        words = [f"step {spike['step']}: loss {figure(spike['loss'])}"]
        words[0] += f" against {figure(spike['baseline'])}"
        words.append(f"score {spike['score']:.1f}" if spike["kind"] == "loss" else spike["kind"])
        if spike["first_step"] < spike["last_step"]:
            words.append(f"raised from step {spike['first_step']} to {spike['last_step']}")
        yield "\n" + ", ".join(words).replace("_", " ")
        for row in spike["documents"]:
            counts = f"{row['tokens']:,} tokens, seen {row['times_seen']:,}x in the run"
            yield f"  rank {row['rank']}: {unit_name(row)}, {counts}"
    yield from _remarks("note", result.notes)


def _answer(found: "Found") -> str:
    least = "at least " * bool(found.doubts)
    if found.verdict == "seen":
        answer = f"all {found.tokens:,} tokens, {least}{found.times:,} time(s)"
        if found.times_unbroken is not None and found.times_unbroken < found.times:
            answer += f", {found.times_unbroken:,} of them within one row"
    elif found.verdict == "partly":
        answer = f"{least}{found.trained_tokens:,} of its {found.tokens:,} tokens"
        answer += ", but in no one copy" * (found.trained_tokens == found.tokens)
    elif found.verdict == "cannot tell":
        return "the ledger neither shows it nor rules it out."
    elif found.shortest_match and found.shortest_match < (found.tokens or 0):
        return f"no row held a stretch of {found.shortest_match:,} or more of its tokens."
    else:
        return "no step trained on it."
    targets = "" if found.target_tokens is None else f" {found.target_tokens:,} were loss targets."
    return f"{answer}.{targets}"


def _part(part: dict[str, Any]) -> str:
    targets = "?" if part["times_as_target"] is None else f"{part['times_as_target']:,}"
    line = (
        f"{part['start']}:{part['stop']}".ljust(11) + f" {part['times_as_input']:>5,} {targets:>5}"
    )
    return f"{line}  {quoted(part['text'], 50)}" if "text" in part else line


def _place(place: dict[str, Any]) -> str:
    words = [unit_name(place), f"tokens {place['start']}:{place['stop']}"]
    if not place["whole"]:
        words.append(f"PARTIAL: its tokens {place['text_start']}:{place['text_stop']}")
    if (place["copies"] or 1) > 1:
        words.append(f"{place['copies']:,} copies")
    return ", ".join([*words, f"trained on in full {place['times']:,}x"])


def _side(name: str, side: dict[str, Any]) -> Iterator[str]:
    line = f"  {name}: {side['tokens_not_in_other']:,} of {side['tokens']:,} tokens differ"
    if (row := side["first_row"]) is None:
        yield line
        return
    yield f"{line}, first in rank {row['rank']}, micro-batch {row['micro_batch']}, row {row['row']}"
    named = [
        f"{unit_name(p)}, tokens {p['start']}:{p['stop']}"
        for p in row["pieces"]
        if p["unit"] is not None
    ]
    yield from (f"    {line}" for line in _listed(named, False))


def _listed(items: list[str], full: bool) -> list[str]:
    if full or len(items) <= _LISTED:
        return items
    return [*items[:_LISTED], f"... {len(items) - _LISTED:,} more"]


def _remarks(kind: str, texts: list[str]) -> Iterator[str]:
    return (f"{kind}: {printable(text)}" for text in texts)
