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
    Tokenizer,
    UntilStep,
    named,
    resume_steps,
)
from .planning import DataCap, FlopsPerParameter
from .text import printable


def report(
    run: Annotated[str, typer.Argument(help="A ledger, or the file of a contract or a fit.")],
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
    data_cap: DataCap = None,
    flops_per_parameter: FlopsPerParameter = None,
    as_json: Json = False,
) -> None:
    """Write an audit, a contract or a fit as one HTML page, which works offline."""
    from exposure import analysis
    from exposure.analysis.page.report import Report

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
        data_cap=data_cap,
        flops_per_parameter=flops_per_parameter,
    )
    if as_json:
        print(made.to_json())
        return
    if isinstance(made, Report):
        print_faults(made.audit)
        print_verdict(made.audit)
    else:
        print(printable(f"{made.verdict.sentence}. {made.verdict.detail}"))
    print(f"Wrote {printable(output)} ({len(made.html.encode()) / 1000:,.0f} kB).")
    if isinstance(made, Report) and made.holds_text:
        print("It quotes training text. To leave that out, pass --no-text.")


COMMANDS: tuple[Callable[..., None], ...] = (report,)
