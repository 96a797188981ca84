"""An audit, as it reads in a terminal."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from exposure.analysis import Audit
from exposure.analysis.page import wording
from exposure.analysis.page.figures import (
    SourceTable,
    figure_rows,
    multiplicity_bands,
    source_table,
)

from .text import printable

_COLOURS = {"error": "bold red", "warning": "yellow", "info": "dim", "passed": "green"}
_BAR_WIDTH = 24
_MOST_BARS = 8
_MOST_SOURCES = 12
_NAME_WIDTH = 40
_UNLIMITED = 10_000


def print_audit(audit: Audit, as_json: bool) -> None:
    if as_json:
        print(audit.to_json())
        return
    console = _console()
    print_faults(audit)
    if audit.steps or any(wording.wasted_tokens(audit).values()):
        rows = [tuple(map(printable, row)) for row in figure_rows(audit)]
        _print_grid(console, rows, "left", "right", "left")
    sources = source_table(audit, _MOST_SOURCES)
    if sources and (len(sources.rows) > 1 or {"Dropped", "Truncated"} & set(sources.columns)):
        # Fitted to the terminal, this table would lose digits.
        sides = ["right"] * len(sources.columns)
        _print_grid(_console(_UNLIMITED), list(_source_rows(sources)), "left", *sides)
    bars = [
        (
            f"seen {times}x",
            f"{positions:,}",
            wording.percent(share),
            "#" * round(share * _BAR_WIDTH),
        )
        for times, positions, share, _ in multiplicity_bands(audit, _MOST_BARS)
    ]
    _print_grid(console, bars, "left", "right", "right", "left")
    _print_grid(console, list(_notes(audit)), "left", "left")
    print_verdict(audit)


def print_faults(audit: Audit) -> None:
    """The headline, and each error and warning in full."""
    console = _console()
    console.print(f"{printable(wording.subject(audit))}: {wording.headline(audit)}", style="bold")
    for item in audit.findings:
        if (severity := item["severity"]) != "info":
            rows: list[tuple[Any, ...]] = [
                (
                    Text(severity, _COLOURS[severity]),
                    printable(f"{item['code']}: {item['message']}"),
                )
            ]
            rows += [(k, printable(text)) for k, text in wording.explanation(item, audit).items()]
            _print_grid(console, rows, "left", "left")


def print_verdict(audit: Audit) -> None:
    level, sentence = wording.verdict(audit)
    faults = dict.fromkeys(item["code"] for item in audit.findings if item["severity"] != "info")
    listed = f": {printable(', '.join(faults))}" if faults else ""
    _console().print(f"\n{sentence}{listed}.", style=_COLOURS[level])


def _console(width: int | None = None) -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=width)


def _print_grid(console: Console, rows: list[tuple[Any, ...]], *sides: Any) -> None:
    if not rows:
        return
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


def _notes(audit: Audit) -> Iterator[tuple[Text, str]]:
    """In one paragraph each. Unless it is about the loader, a note's message is its evidence."""
    for item in audit.findings:
        if item["severity"] == "info":
            parts = wording.explanation(item, audit)
            if "Likely cause" in parts:
                rest = " ".join(f"{label}: {text.rstrip('.')}." for label, text in parts.items())
            else:
                rest = item["fix"]
            yield (
                Text("info", _COLOURS["info"]),
                printable(f"{item['code']}: {item['message']} {rest}"),
            )


def _source_rows(sources: SourceTable) -> Iterator[tuple[str, ...]]:
    yield "Source", *sources.columns
    for name, cells in sources.rows.items():
        yield wording.shortened(printable(name), _NAME_WIDTH), *cells
    if sources.left_out:
        yield (f"and {sources.left_out:,} more",)
