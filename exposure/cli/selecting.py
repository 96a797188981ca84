"""`exposure select` and `exposure pilot`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from ..errors import ExposureError
from . import options as o
from . import run_table as t
from .options import named


def select(
    sources: t.Sources,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Save the contract.")
    ] = None,
    law: Annotated[
        list[str] | None,
        named("LAW", "A candidate, in place of the usual: NAME, NAME:KEY=VALUE, or LAW+LAW."),
    ] = None,
    vocab_size: Annotated[
        int | None, named("V", "Or the number of classes: ln V is the untrained loss.")
    ] = None,
    split_by: Annotated[str, named("compute|unique", "What orders the groups.")] = "compute",
    hidden: Annotated[float, named("SHARE", "Of the groups, for the test; 0 for none.")] = 0.1,
    selection: Annotated[float, named("SHARE", "Of the other groups, to choose by.")] = 0.3,
    tolerance: Annotated[float, named("SHARE", "How much worse a simpler law may be.")] = 0.25,
    max_error: Annotated[float, named("LOG", "The highest acceptable median error.")] = 0.15,
    max_regret: Annotated[float, named("LOG", "The highest acceptable regret.")] = 0.1,
    exclude: Annotated[list[str] | None, named("SQL", "Set these runs aside, on record.")] = None,
    because: Annotated[list[str] | None, named("TEXT", "The reason for each --exclude.")] = None,
    scenario: Annotated[
        list[str] | None, named("AXIS=VALUE:RATE", "A break to plan against, such as N=7B:0.5.")
    ] = None,
    huber_delta: Annotated[float, named("DELTA", "Larger log residuals count linearly.")] = 0.02,
    size: Annotated[str | None, named("total|active|geometric", "N, for sparse models.")] = None,
    transform: Annotated[
        str | None,
        named("error|logit|root:K", "The loss column holds an accuracy: fit this of it."),
    ] = None,
    crop: Annotated[bool, typer.Option(help="Let a curve drop its smallest scales.")] = True,
    bootstrap: Annotated[int, named("N", "Draws of the whole path; 0 for none.")] = 200,
    seed: Annotated[int, named("N", "Of the starts and the draws.")] = 0,
    column: t.Columns = None,
    where: t.Where = None,
    loss: t.Loss = None,
    eval: t.Eval = None,
    allow: t.Allow = None,
    until_step: o.UntilStep = None,
    resume_step: o.ResumeStep = None,
    as_json: o.Json = False,
) -> None:
    """Choose a law by forecasting the largest runs. Exits 1 if none is acceptable."""
    from exposure import analysis
    from exposure.analysis.fitting.stored import writable

    from .contract_summary import summary

    if len(exclude or []) != len(because or []):
        raise ExposureError("Each --exclude needs one --because, with the reason.")
    if output is not None:
        writable(output)
    with _bar() as progress:
        contract = analysis.select(
            sources,
            laws=law,
            vocab_size=vocab_size,
            split_by=split_by,
            hidden=hidden,
            selection=selection,
            tolerance=tolerance,
            max_error=max_error,
            max_regret=max_regret,
            exclude=dict(zip(exclude or [], because or [], strict=True)),
            scenarios=scenario or [],
            huber_delta=huber_delta,
            size=size,
            transform=transform,
            crop=crop,
            bootstrap=bootstrap,
            seed=seed,
            progress=progress,
            columns=t.column_names(column),
            where=where,
            **t.ledger_options(loss, eval, allow, until_step, resume_step),
        )
    if output is not None:
        contract.save(output)
    print(contract.to_json() if as_json else summary(contract))
    raise typer.Exit(int(contract.chosen is None))


def pilot(
    contract: Annotated[str, typer.Argument(help="What `exposure select -o` wrote.")],
    sources: t.Sources,
    column: t.Columns = None,
    where: t.Where = None,
    loss: t.Loss = None,
    eval: t.Eval = None,
    allow: t.Allow = None,
    until_step: o.UntilStep = None,
    resume_step: o.ResumeStep = None,
    as_json: o.Json = False,
) -> None:
    """Check a contract against later runs: proceed, revise or abort. Exits 1 on abort."""
    from exposure import analysis

    from .contract_summary import pilot_summary

    result = analysis.pilot(
        contract,
        sources,
        columns=t.column_names(column),
        where=where,
        **t.ledger_options(loss, eval, allow, until_step, resume_step),
    )
    print(json.dumps(result, allow_nan=False) if as_json else pilot_summary(result))
    raise typer.Exit(int(result["verdict"] == "abort"))


@contextmanager
def _bar() -> Iterator[Callable[[str, float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading", total=1.0)
        yield lambda label, share: bar.update(task, description=label, completed=share)


COMMANDS: tuple[Callable[..., None], ...] = (select, pilot)
