"""`exposure show`, `find`, `diff` and `spikes`."""

import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import ExposureError
from . import options as o
from .startup import quickly
from .text import printable

_PIECES_SHOWN = 40

CorpusPath = Annotated[str | None, o.named("FOLDER", "The run's index, if it has moved.")]
Full = Annotated[bool, typer.Option("--full", help="Leave nothing out.")]


@quickly()
def show(
    run: o.Run,
    step: Annotated[int, o.named("N", "The step, counted from 1.")],
    rank: Annotated[int | None, o.named("R", "List only this rank's rows.")] = None,
    attempt: Annotated[str | None, o.named("ID", "For a step that was rolled back.")] = None,
    corpus: CorpusPath = None,
    tokenizer: o.Tokenizer = None,
    full: Full = False,
    resume_step: o.ResumeStep = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
) -> None:
    """Show a step's documents, with their loss targets marked."""
    from exposure import analysis

    from .step_lines import step_lines

    result = analysis.show(
        run,
        step,
        rank=rank,
        attempt=attempt,
        corpus=corpus,
        tokenizer=tokenizer,
        limit=None if full or as_json or as_csv else _PIECES_SHOWN,
        resume_step=o.resume_steps(resume_step),
    )
    _print(result, as_json, as_csv, step_lines(result, full))


@quickly()
def find(
    run: o.Run,
    text: Annotated[str | None, typer.Argument(help="The text to look for.")] = None,
    file: Annotated[Path | None, o.named("PATH", "Holds the text; - for standard input.")] = None,
    tokens: Annotated[str | None, o.named("IDS", "Token ids, such as 464,3290,318.")] = None,
    document: Annotated[str | None, o.named("NAME", "A document's name or number.")] = None,
    corpus: CorpusPath = None,
    tokenizer: o.Tokenizer = None,
    until_step: o.UntilStep = None,
    shortest_match: Annotated[
        int | None, o.named("N", "Also find parts of as few as N tokens, by reading the corpus.")
    ] = None,
    scan_limit: Annotated[
        int | None, o.named("N", "Read at most N tokens of the corpus. Default: 2**32.")
    ] = None,
    full: Full = False,
    resume_step: o.ResumeStep = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
) -> None:
    """Say whether, when and how often the model has seen a text or a document."""
    from exposure import analysis

    from .lookup_lines import found_lines

    if file is not None and text is not None:
        raise ExposureError("Both a text and --file are given. Pass one.")
    result = analysis.find(
        run,
        text if file is None else _read(file),
        document=document,
        tokens=None if tokens is None else _ids(tokens),
        corpus=corpus,
        tokenizer=tokenizer,
        until_step=until_step,
        shortest_match=shortest_match,
        scan_limit=scan_limit,
        resume_step=o.resume_steps(resume_step),
    )
    _print(result, as_json, as_csv, found_lines(result, full))


@quickly()
def diff(
    run_a: o.Run,
    run_b: o.Run,
    until_step: o.UntilStep = None,
    resume_step_a: o.ResumeStep = None,
    resume_step_b: o.ResumeStep = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
) -> None:
    """Find where two runs' data first differ, and how much they share."""
    from exposure import analysis

    from .lookup_lines import diff_lines

    result = analysis.diff(
        run_a,
        run_b,
        until_step=until_step,
        resume_step_a=o.resume_steps(resume_step_a),
        resume_step_b=o.resume_steps(resume_step_b),
    )
    _print(result, as_json, as_csv, diff_lines(result))


@quickly()
def spikes(
    run: o.Run,
    limit: Annotated[int, o.named("N", "List only the N gravest.")] = 20,
    until_step: o.UntilStep = None,
    resume_step: o.ResumeStep = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
) -> None:
    """List loss spikes, with the documents in them."""
    from exposure import analysis

    from .lookup_lines import spike_lines

    starts = o.resume_steps(resume_step)
    result = analysis.spikes(run, limit=limit, until_step=until_step, resume_step=starts)
    _print(result, as_json, as_csv, spike_lines(result))


def _print(result: Any, as_json: bool, as_csv: bool, lines: Iterator[str]) -> None:
    if as_csv:
        from .tables import print_table

        print_table(result.to_arrow(), as_json, as_csv)
        # The rows alone could pass for the whole answer.
        for caveat in [*getattr(result, "doubts", []), *result.notes]:
            print(printable(caveat), file=sys.stderr)
    else:
        typer.echo(result.to_json() if as_json else "\n".join(lines))


def _read(file: Path) -> str:
    try:
        data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        return data.decode("utf-8-sig").replace("\r\n", "\n")  # as `exposure index` reads text
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise ExposureError(f"Cannot read {file}: {cause}. Pass a text file.") from None


def _ids(given: str) -> list[int]:
    try:
        return [int(word) for word in re.findall(r"[^\s,\[\]]+", given)]
    except ValueError:
        raise ExposureError(f"--tokens is {given!r:.60}. Pass ids, such as 464,3290,318.") from None


COMMANDS: tuple[Callable[..., None], ...] = (show, find, diff, spikes)
