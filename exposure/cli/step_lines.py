"""What `exposure show` prints. Every line of a document begins with a gutter that is ours."""

import shutil
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

import typer
from rich.cells import chop_cells

from .text import printable

if TYPE_CHECKING:
    from exposure.analysis.lookup.show import Step

_LINES_A_RUN, _RUNS_A_PIECE = 3, 8
_GUTTER = len("    target | ")
_PLACEMENTS = {
    "inferred": "INFERRED from its neighbour",
    "guessed": "GUESSED among places with the same tokens",
    "partial": "PARTIAL match",
    "inserted": "inserted by the loader",
    "unplaced": "unplaced: it fits too many places",
    "unexplained": "unexplained: not in the corpus",
}


def step_lines(step: "Step", full: bool) -> Iterator[str]:
    status = "" if step.status == "applied" else f", {step.status.replace('_', ' ').upper()}"
    yield printable(f"Step {step.step:,} of {step.run} (attempt {step.attempt}){status}")
    counts = f"{step.sequences:,} examples"
    if step.identity != "example":
        counts = (
            f"{step.tokens:,} tokens in {step.sequences:,} rows, {step.loss_tokens:,} loss terms"
        )
    yield f"loss {figure(step.loss)}, lr {figure(step.lr)}, {counts}"
    losses = {row["rank"]: row["loss"] for row in step.ranks}
    width = max(shutil.get_terminal_size().columns, 40) - _GUTTER
    for (rank, batch), pieces in groupby(step.pieces, lambda p: (p["rank"], p["micro_batch"])):
        own = f" (loss {figure(losses.get(rank))})" * (len(losses) > 1)
        yield f"\nrank {rank}{own}, micro-batch {batch}"
        for piece in pieces:
            yield f"  row {piece['row']}: {_heading(piece, step.identity == 'example')}"
            runs = piece["runs"] or []
            for run in runs if full else runs[:_RUNS_A_PIECE]:
                yield from _run_lines(run, width, full)
            if not full and len(runs) > _RUNS_A_PIECE:
                yield f"    ... {len(runs) - _RUNS_A_PIECE:,} more runs"
    if step.left_out:
        yield f"\n... {step.left_out:,} more pieces. --full shows all, and --rank one rank's."
    yield from (f"note: {printable(note)}" for note in step.notes)


def figure(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.5g}"


def unit_name(piece: dict[str, Any]) -> str:
    """A name is quoted, so that it cannot pass for more of the line."""
    name = f"unit {piece['unit']}" if piece["name"] is None else quoted(piece["name"])
    return name if piece["source"] is None else f"{name} of {quoted(piece['source'])}"


def quoted(text: str, longest: int = 200) -> str:
    return repr(text[:longest]) + "..." * (len(text) > longest)


def _heading(piece: dict[str, Any], is_example: bool) -> str:
    mark = _PLACEMENTS.get(piece["placement"])
    if piece["placement"] == "declared" and not piece["certain"]:
        mark = "UNCERTAIN"
    if piece["unit"] is None:
        words = [f"{piece['tokens']:,} tokens"]
    elif piece["placement"] == "hashed":
        words = [f"hash {piece['unit']}", f"{piece['tokens']:,} tokens"]
    else:
        words = [unit_name(piece), f"tokens {piece['start']}:{piece['stop']}"]
    words.append(f"{piece['target_tokens']:,} targets")
    if not piece["runs"] and piece["targets"]:
        words[-1] += " at " + " ".join(f"{start}:{stop}" for start, stop in piece["targets"])
    return ", ".join(filter(None, [*words[: 1 if is_example else None], mark]))


def _run_lines(run: dict[str, Any], width: int, full: bool) -> list[str]:
    text = " ".join(map(str, run["ids"])) if run["text"] is None else printable(run["text"])
    # Broken here, or the terminal would wrap the text into the gutter.
    lines = chop_cells(text, width) or [""]
    label, colour = ("target", "green") if run["target"] else ("input ", None)
    lines = [f"    {label} | {typer.style(line, fg=colour)}" for line in lines]
    if not full and len(lines) > _LINES_A_RUN + 1:
        lines[_LINES_A_RUN - 1 : -1] = [f"    ... {len(lines) - _LINES_A_RUN:,} more lines"]
    return lines
