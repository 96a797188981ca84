"""`exposure runs`, and the options of every command that reads a run table."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..errors import ExposureError
from .options import Json, ResumeStep, UntilStep, named, resume_steps
from .text import printable

_PRINTED = ("run", "N", "D_unique", "D_total", "epochs", "loss", "loss_kind", "group", "flags")

Sources = Annotated[
    list[str], typer.Argument(help="CSV or Parquet run tables, ledgers, or folders of ledgers.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="OURS=YOURS", help="Name a column, such as N=params."),
]
Where = Annotated[str | None, named("SQL", "Keep only the rows that meet this condition.")]
Loss = Annotated[
    str | None, named("final|best|train", "Which of a ledger's losses to use. Default: final.")
]
Eval = Annotated[
    str | None,
    typer.Option("--eval", metavar="NAME", help="Which held-out loss, if a ledger has several."),
]
Allow = Annotated[
    list[str] | None,
    named(
        "KIND",
        "Accept runs that would be refused: passage, unexplained, gaps, mixed-identity, "
        "mixed-tokenizer or mixed-heldout.",
    ),
]


def pairs(option: str, given: list[str] | None, form: str = "NAME=VALUE") -> dict[str, str]:
    found: dict[str, str] = {}
    for text in given or []:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value or found.setdefault(name, value) != value:
            raise ExposureError(f"{option} is {text!r}. Pass each name once, as {form}.")
    return found


def column_names(given: list[str] | None) -> dict[str, str]:
    """The `columns` of `read_table`."""
    return pairs("--column", given, "OURS=YOURS, such as N=params")


def ledger_options(
    loss: str | None = None,
    eval: str | None = None,
    allow: list[str] | None = None,
    until_step: int | None = None,
    resume_step: list[str] | None = None,
) -> dict[str, Any]:
    """The `ledger_options` of `read_table`."""
    options: dict[str, Any] = {"loss": loss, "eval": eval, "allow": allow, "until_step": until_step}
    options["resume_step"] = resume_steps(resume_step)
    return {name: value for name, value in options.items() if value is not None}


def runs(
    ledgers: Annotated[list[str], typer.Argument(help="Ledgers, or folders that hold them.")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="TABLE", help="A .csv or .parquet file.")
    ] = None,
    loss: Loss = None,
    eval: Eval = None,
    allow: Allow = None,
    until_step: UntilStep = None,
    resume_step: ResumeStep = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace any file.")] = False,
    as_json: Json = False,
) -> None:
    """Turn ledgers into a run table, for fitting scaling laws."""
    from exposure.analysis.tables import from_ledgers

    from .tables import print_table

    options = ledger_options(loss, eval, allow, until_step, resume_step)
    table = from_ledgers.runs(ledgers, output, overwrite=overwrite, **options)
    if as_json:
        rows = table.to_pylist()
        for row in rows:
            row["multiplicity"] = row["multiplicity"] and dict(row["multiplicity"])
        print(json.dumps(rows))
    elif output is None:
        print_table(table.select(_PRINTED), as_json=False)
    else:
        groups = len(table["group"].unique())
        print(printable(f"Wrote {len(table):,} run(s), in {groups:,} group(s), to {output}."))


COMMANDS: tuple[Callable[..., None], ...] = (runs,)
