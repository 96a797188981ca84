"""`exposure runs`, and the options of every command that reads a run table."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..errors import ExposureError
from .options import named, resume_steps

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


def column_names(given: list[str] | None) -> dict[str, str]:
    """The `columns` of `read_table`."""
    pairs: dict[str, str] = {}
    for text in given or []:
        ours, _, theirs = (part.strip() for part in text.partition("="))
        if not ours or not theirs or pairs.setdefault(ours, theirs) != theirs:
            raise ExposureError(
                f"--column is {text!r}. Pass each standard name once, with yours: N=params."
            )
    return pairs


def ledger_options(
    loss: str | None = None,
    eval: str | None = None,
    allow: list[str] | None = None,
    until_step: int | None = None,
    resume_step: list[str] | None = None,
) -> dict[str, Any]:
    """The `ledger_options` of `read_table`."""
    options = {"loss": loss, "eval": eval, "allow": allow, "until_step": until_step}
    options_given = options | {"resume_step": resume_steps(resume_step)}
    return {name: value for name, value in options_given.items() if value is not None}


COMMANDS: tuple[Callable[..., None], ...] = ()
