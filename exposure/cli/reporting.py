"""`exposure report`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from .options import (
    Basis,
    Expect,
    Json,
    Preset,
    ResumeStep,
    RStar,
    Run,
    Tokenizer,
    UntilStep,
    named,
    resume_steps,
)
from .text import printable


def report(
    run: Run,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE.html", help="A new file, or a report.")
    ],
    until_step: UntilStep = None,
    basis: Basis = "input",
    preset: Preset = None,
    r_star: RStar = None,
    resume_step: ResumeStep = None,
    expect: Expect = None,
    corpus: Annotated[Path | None, named("INDEX", "The run's index, if it has moved.")] = None,
    tokenizer: Tokenizer = None,
    no_text: Annotated[bool, typer.Option("--no-text", help="Quote no training text.")] = False,
    as_json: Json = False,
) -> None:
    """Write the audit as one HTML page, which works offline."""
    from exposure import analysis

    from .summary import print_faults, print_verdict

    made = analysis.report(
        run,
        output,
        until_step=until_step,
        basis=basis,
        preset=preset,
        r_star=r_star,
        resume_step=resume_steps(resume_step),
        expect=expect,
        corpus=corpus,
        tokenizer=tokenizer,
        text=not no_text,
    )
    if as_json:
        print(made.to_json())
        return
    print_faults(made.audit)
    print_verdict(made.audit)
    print(f"Wrote {printable(output)} ({len(made.html.encode()) / 1000:,.0f} kB).")
    if made.holds_text:
        print("It quotes training text. To leave that out, pass --no-text.")


COMMANDS: tuple[Callable[..., None], ...] = (report,)
