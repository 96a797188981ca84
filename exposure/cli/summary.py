"""An audit, as it reads in a terminal."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from exposure.analysis import Audit

from .text import printable

_IDENTITIES = {
    "source": "by declared spans",
    "document": "by the content of whole examples",
    "example": "by example id",
}
_COLOURS = {"error": "bold red", "warning": "yellow", "info": "dim"}
_BAR_WIDTH = 24
_MOST_BARS = 8
_WIDE = 0.05  # bounds further apart than this go in the headline
_MOST_SOURCES = 12


def print_audit(audit: Audit, as_json: bool) -> None:
    if as_json:
        print(audit.to_json())
        return
    console = Console(markup=False, highlight=False, emoji=False)
    until = "" if audit.until_step is None else f" up to step {audit.until_step:,}"
    console.print(f"{printable(audit.run)}{until}: {_headline(audit)}", style="bold")
    if audit.steps or any(_wasted(audit).values()):
        _print_grid(console, list(_figures(audit)), "left", "right", "left")
    if len(audit.sources or ()) > 1 and audit.epochs is not None:
        _print_grid(console, list(_source_rows(audit)), "left", *["right"] * 5)
    if audit.epochs is not None or (audit.identity == "passage" and audit.multiplicity):
        _print_grid(console, list(_bars(audit)), "left", "right", "right", "left")
    findings = [
        (
            Text(item["severity"], _COLOURS[item["severity"]]),
            printable(f"{item['code']}: {item['message']} {item['fix']}"),
        )
        for item in audit.findings
    ]
    if findings:
        _print_grid(console, findings, "left", "left")


def _print_grid(console: Console, rows: list[tuple[Any, ...]], *sides: Any) -> None:
    grid = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    for number, side in enumerate(sides, 1):
        grid.add_column(justify=side, no_wrap=number < len(sides), overflow="fold")
    for row in rows:
        grid.add_row(*row)
    console.print()
    with console.capture() as captured:
        console.print(grid)
    for line in captured.get().splitlines():
        print(line.rstrip())


def _headline(audit: Audit) -> str:
    if not audit.steps:
        return "empty, no update was recorded"
    noun = "examples" if audit.identity == "example" else "tokens"
    total = f"{'at least ' if _has_gap(audit) else ''}{audit.D_total:,} {noun}"
    low, high = audit.D_unique_low or 0, audit.D_unique_high or 0
    noun = "loss targets" if audit.basis == "loss" else noun
    if audit.identity == "passage" and audit.passages:
        if audit.D_unique is None:
            return f"{total}; {_range(low, high)} unique {noun}"
        times = f"seen {audit.passages['repetition']:.2f} times on average"
        return f"{total}; about {audit.D_unique:,} unique {noun}, {times}"
    if audit.epochs is None:
        return f"{total}; repeats unknown"
    about = "" if low == high else "about "
    if high - low > _WIDE * high:
        bounds = f"between {low:,} and {high:,} unique {noun}"
        return f"{total}; {bounds}, perhaps {audit.epochs:.2f} epochs"
    return f"{total}; {about}{audit.epochs:.2f} epochs of {audit.D_unique:,} unique {noun}"


def _range(low: int, high: int) -> str:
    return f"between {low:,} and {high:,}" if low else f"at most {high:,}"


def _has_gap(audit: Audit) -> bool:
    return any(item["code"] == "ledger_gap" for item in audit.findings)


def _wasted(audit: Audit) -> dict[str, int]:
    return {
        "skipped": audit.skipped_tokens,
        "rolled back": audit.rolled_back_tokens,
        "unstepped": audit.unstepped_tokens,
    }


def _figures(audit: Audit) -> Iterator[tuple[str, str, str]]:
    yield "Steps", f"{audit.steps:,}", f"{audit.sequences:,} rows"
    detail = f"{audit.loss_tokens:,} in the loss; {audit.padding_tokens:,} padding besides"
    yield "D_total", f"{audit.D_total:,}", "" if audit.identity == "example" else detail
    if wasted := {why: tokens for why, tokens in _wasted(audit).items() if tokens}:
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
    if heldout := audit.heldout:
        yield "Held-out leaks", f"{heldout['leaked']:,}", f"of {heldout['items']:,} items"


def _passages(name: str, passages: dict[str, Any]) -> tuple[str, str, str]:
    bounds = _range(passages["low"], passages["high"])
    if passages["unique"] is None:
        return name, "-", f"{bounds}: {', '.join(passages['doubts']).replace('_', ' ')}"
    detail = f"{bounds} (95%), in passages of {passages['window']} tokens"
    return name, f"{passages['unique']:,}", f"{detail}; repetition {passages['repetition']:.2f}"


def _support(audit: Audit) -> Iterator[tuple[str, str, str]]:
    low, high = audit.D_unique_low, audit.D_unique_high
    if low is None or audit.identity is None:
        return
    if audit.certain_tokens != audit.D_total:
        yield "D_attributed", f"{audit.D_attributed:,}", _attribution(audit)
    bounds = "exact" if low == high else f"between {low:,} and {high:,}"
    if audit.epochs is None:
        yield "D_unique", "-", bounds if high else ""
        return
    method = "by alignment to the corpus" if audit.sources else _IDENTITIES[audit.identity]
    yield "D_unique", f"{audit.D_unique:,}", f"{bounds}, {method}"


def _evenness(audit: Audit) -> Iterator[tuple[str, str, str]]:
    if audit.coverage is not None:
        yield "Coverage", f"{audit.coverage:.1%}", "of the corpus, without its duplicates"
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


def _attribution(audit: Audit) -> str:
    kinds = {
        "certain": audit.certain_tokens,
        "ambiguous": audit.ambiguous_tokens,
        "inserted": audit.inserted_tokens,
        "unexplained": audit.unexplained_tokens,
    }
    shares = ", ".join(f"{n / sum(kinds.values()):.2%} {kind}" for kind, n in kinds.items() if n)
    return f"of all {'loss targets' if audit.basis == 'loss' else 'tokens'}, {shares}"


def _source_rows(audit: Audit) -> Iterator[tuple[str, ...]]:
    yield "Source", "Tokens", "Share", "D_unique", "Epochs", "Coverage"
    sources = sorted((audit.sources or {}).items(), key=lambda item: -item[1]["D_attributed"])
    formats = {
        "D_attributed": ",",
        "share": ".1%",
        "D_unique": ",",
        "epochs": ".2f",
        "coverage": ".1%",
    }
    for name, figures in sources[:_MOST_SOURCES]:
        cells = (
            "-" if figures[key] is None else format(figures[key], f) for key, f in formats.items()
        )
        yield printable(name), *cells
    if len(sources) > _MOST_SOURCES:
        yield (f"and {len(sources) - _MOST_SOURCES:,} more",)


def _spread(name: str, quantiles: dict[str, int], more: str) -> tuple[str, str, str]:
    tail = ", ".join(f"{key} {quantiles[key]:,}" for key in ("p90", "p99", "max"))
    return name, f"{quantiles['p50']:,}", f"median; {tail}{more}"


def _effective(effective: dict[str, Any] | None) -> tuple[str, str, str]:
    if effective is None:
        return "Effective data", "-", "needs --r-star R, or --preset muennighoff2023"
    detail = f"if R* = {effective['r_star'] or float('inf'):g}, {effective['label']}"
    if not effective["whole_passes"]:
        detail += (
            ". That model assumes whole passes, and these repeats are uneven: position by "
            f"position it gives {effective['D_eff_histogram']:,.0f}"
        )
    return "Effective data", f"{effective['D_eff']:,.0f}", detail


def _bars(audit: Audit) -> Iterator[tuple[str, str, str, str]]:
    groups: Counter[tuple[int, int]] = Counter()
    counts = sorted(audit.multiplicity)
    # Long histograms are grouped by powers of two, or of four, until they fit.
    bits = -(-counts[-1].bit_length() // _MOST_BARS)
    bands: dict[int, list[int]] = {}
    for seen in counts:
        band = seen if len(counts) <= _MOST_BARS else -(-(seen - 1).bit_length() // bits)
        bands.setdefault(band, []).append(seen)
    for members in bands.values():
        groups[members[0], members[-1]] = sum(audit.multiplicity[seen] for seen in members)
    for (low, high), positions in groups.items():
        share = positions / groups.total()
        times = f"{low:,}" if low == high else f"{low:,}-{high:,}"
        yield f"seen {times}x", f"{positions:,}", f"{share:.1%}", "#" * round(share * _BAR_WIDTH)
