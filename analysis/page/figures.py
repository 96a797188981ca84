"""An audit's figures as rows of text, for the terminal, the page and notebooks alike."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..audits.result import Audit
from .wording import (
    TOPOLOGIES,
    bounds,
    counted,
    declared,
    noun,
    percent,
    repeats_began,
    wasted_tokens,
    work_noun,
)

Row = tuple[str, str, str]

_IDENTITIES = {
    "source": "by declared spans",
    "document": "by the content of whole examples",
    "example": "by example id",
}
_COUNT = "{:,}".format
_SOURCE_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "Tokens": ("D_attributed", _COUNT),
    "Share": ("share", percent),
    "D_unique": ("D_unique", _COUNT),
    "Epochs": ("epochs", "{:.2f}".format),
    "Coverage": ("coverage", percent),
    "Dropped": ("dropped_tokens", _COUNT),
    "Truncated": ("truncated_tokens", _COUNT),
}


class SourceTable(NamedTuple):
    columns: list[str]
    rows: dict[str, list[str]]  # by name, the largest first
    left_out: int


class Band(NamedTuple):
    times: str
    positions: int
    share: float  # of the positions
    work: float  # of the tokens


def source_table(audit: Audit, most: int) -> SourceTable | None:
    if not audit.sources or audit.epochs is None:
        return None
    sources = sorted(audit.sources.items(), key=lambda item: -item[1]["D_attributed"])
    columns = {
        title: (key, form)
        for title, (key, form) in _SOURCE_COLUMNS.items()
        if any(figures[key] for _, figures in sources)
    }
    rows = {
        name: ["-" if figures[k] is None else f(figures[k]) for k, f in columns.values()]
        for name, figures in sources[:most]
    }
    return SourceTable(list(columns), rows, len(sources) - len(rows))


def multiplicity_bands(audit: Audit, most: int) -> list[Band]:
    """Long histograms are grouped by powers of two, or of four, until they fit."""
    histogram = audit.multiplicity
    if not histogram or (audit.epochs is None and audit.identity != "passage"):
        return []
    counts = sorted(histogram)
    bits = -(-counts[-1].bit_length() // most)
    groups: dict[int, list[int]] = {}
    for seen in counts:
        band = seen if len(counts) <= most else -(-(seen - 1).bit_length() // bits)
        groups.setdefault(band, []).append(seen)
    unique, total = sum(histogram.values()), sum(seen * histogram[seen] for seen in counts)
    bands = []
    for members in groups.values():
        times = f"{members[0]:,}" + f"-{members[-1]:,}" * (len(members) > 1)
        positions = sum(histogram[seen] for seen in members)
        tokens = sum(seen * histogram[seen] for seen in members)
        bands.append(Band(times, positions, positions / unique, tokens / total))
    return bands


def leading_figures(audit: Audit) -> Iterator[Row]:
    """The four that a page opens with."""
    steps = f"{'at least, ' * audit.has_gap}in {counted(audit.steps, 'step')}"
    yield f"Total {work_noun(audit)}", f"{audit.D_total:,}", steps
    low, high = audit.D_unique_low, audit.D_unique_high
    limits = "" if low is None or not high else "exact" if low == high else bounds(low, high)
    unique = f"Unique {noun(audit)}"
    if audit.identity == "passage" and audit.passages and audit.D_unique is not None:
        yield unique, f"≈ {audit.D_unique:,}", f"estimated; {limits}"
        yield "Times seen", f"≈ {audit.passages['repetition']:.2f}", "estimated, on average"
    elif audit.epochs is None:
        yield unique, "Unknown", limits
        yield "Epochs", "Unknown", ""
    else:
        covered = "" if audit.coverage is None else f"{percent(audit.coverage)} of the corpus seen"
        yield unique, f"{audit.D_unique:,}", limits
        yield "Epochs", f"{'≈ ' * (low != high)}{audit.epochs:,.2f}", covered
    began = f"repeats began {when}" if (when := repeats_began(audit)) else ""
    yield "Topology", (audit.topology or "unknown").replace("_", " ").capitalize(), began


def figure_rows(audit: Audit) -> Iterator[Row]:
    """A name, a figure, and what to know about it."""
    yield "Steps", f"{audit.steps:,}", f"{audit.sequences:,} rows"
    detail = f"{audit.loss_tokens:,} in the loss; {audit.padding_tokens:,} padding besides"
    yield "D_total", f"{audit.D_total:,}", "" if audit.identity == "example" else detail
    if wasted := {why: tokens for why, tokens in wasted_tokens(audit).items() if tokens}:
        parts = ", ".join(f"{tokens:,} {why}" for why, tokens in wasted.items())
        yield "Not in the model", f"{sum(wasted.values()):,}", parts
    if audit.identity != "passage":
        yield from _support(audit)
    if clusters := audit.clusters:
        rule = f"with documents at Jaccard {clusters['settings']['threshold']:g} as one"
        yield "As clusters", f"{clusters['D_unique']:,}", f"{clusters['epochs']:.2f} epochs, {rule}"
    if audit.passages:
        yield _passages(
            "D_unique" if audit.identity == "passage" else "As passages", audit.passages
        )
    if audit.epochs is not None:
        yield from _evenness(audit)
    yield from _repetition(audit)
    if heldout := audit.heldout:
        yield "Held-out leaks", f"{heldout['leaked']:,}", f"of {heldout['items']:,} items"


def _passages(name: str, passages: dict[str, Any]) -> Row:
    limits = bounds(passages["low"], passages["high"])
    if passages["unique"] is None:
        return name, "-", f"{limits}: {', '.join(passages['doubts']).replace('_', ' ')}"
    detail = f"{limits} (95%), in passages of {passages['window']} tokens"
    return name, f"{passages['unique']:,}", f"{detail}; repetition {passages['repetition']:.2f}"


def _support(audit: Audit) -> Iterator[Row]:
    low, high = audit.D_unique_low, audit.D_unique_high
    if low is None or audit.identity is None:
        return
    if audit.certain_tokens != audit.D_total:
        yield "D_attributed", f"{audit.D_attributed:,}", _attribution(audit)
    limits = "exact" if low == high else f"between {low:,} and {high:,}"
    if audit.epochs is None:
        yield "D_unique", "-", limits if high else ""
        return
    method = "by alignment to the corpus" if audit.sources else _IDENTITIES[audit.identity]
    yield "D_unique", f"{audit.D_unique:,}", f"{limits}, {method}"


def _evenness(audit: Audit) -> Iterator[Row]:
    if audit.coverage is not None:
        yield "Coverage", percent(audit.coverage), "of the corpus, without its duplicates"
    yield (
        "Units",
        f"{audit.units:,}",
        f"Kish support {audit.kish_support:,.1f}; entropy support {audit.entropy_support:,.1f}",
    )
    if audit.unit_mass_quantiles and audit.multiplicity_quantiles:
        largest = f"the largest is {audit.max_unit_share:.2%} of all"
        yield _spread("Tokens per unit", audit.unit_mass_quantiles, f"; {largest}")
        yield _spread("Times seen", audit.multiplicity_quantiles, "")
    yield _effective(audit.effective_data)


def _repetition(audit: Audit) -> Iterator[Row]:
    repetition = audit.repetition or {}
    if subset := repetition.get("subset"):
        where = (
            ", estimated" if subset["units"] is None else f" in {counted(subset['units'], 'unit')}"
        )
        yield (
            "Repeated subset",
            f"{subset['unique_tokens']:,}",
            f"unique {work_noun(audit)}{where}, seen {subset['repeats']:,.1f} times: "
            f"{percent(subset['share'])} of the run",
        )
    if audit.topology:
        yield "Topology", "", f"{audit.topology}: {TOPOLOGIES[audit.topology]}"
    if began := repeats_began(audit):
        first = repetition["first_repeat_step"]
        is_earlier = first is not None and first < repetition["began_step"]
        yield (
            "Repeats began",
            "",
            began + (f", after a few from step {first:,}" if is_earlier else ""),
        )
    if audit.intent:
        yield "Declared", "", declared(audit.intent)


def _attribution(audit: Audit) -> str:
    kinds = {
        "certain": audit.certain_tokens,
        "ambiguous": audit.ambiguous_tokens,
        "inserted": audit.inserted_tokens,
        "unexplained": audit.unexplained_tokens,
    }
    shares = ", ".join(f"{n / sum(kinds.values()):.2%} {kind}" for kind, n in kinds.items() if n)
    return f"of all {'loss targets' if audit.basis == 'loss' else 'tokens'}, {shares}"


def _spread(name: str, quantiles: dict[str, int], more: str) -> Row:
    tail = ", ".join(f"{key} {quantiles[key]:,}" for key in ("p90", "p99", "max"))
    return name, f"{quantiles['p50']:,}", f"median; {tail}{more}"


def _effective(effective: dict[str, Any] | None) -> Row:
    if effective is None:
        return "Effective data", "-", "needs --r-star R, or --preset muennighoff2023"
    detail = f"if R* = {effective['r_star'] or float('inf'):g}, {effective['label']}"
    if not effective["whole_passes"]:
        detail += (
            ". That model assumes whole passes, and these repeats are uneven: position by "
            f"position it gives {effective['D_eff_histogram']:,.0f}"
        )
    return "Effective data", f"{effective['D_eff']:,.0f}", detail
