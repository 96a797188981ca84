"""The commands, and their options."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import __version__
from ..errors import ExposureError, ExposureWarning

app = typer.Typer(
    help="Tells you what your model really trained on.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
UntilStep = Annotated[int | None, typer.Option(metavar="N", help="Count only up to this step.")]
Basis = Annotated[
    str, typer.Option(metavar="input|loss", help="Count input positions, or only loss targets.")
]
ResumeStep = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[ATTEMPT=]N",
        help="The step from which an attempt with no cursor began; 0 for a fresh start.",
    ),
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"exposure {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _named(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


@app.command()
def index(
    files: Annotated[
        list[str], typer.Argument(help="Files or folders, each perhaps as SOURCE=PATH.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder for the index.")],
    tokenizer: Annotated[
        str | None,
        _named("NAME", "For text: a Hugging Face name or folder, a tokenizer.json, or 'bytes'."),
    ] = None,
    eos_id: Annotated[int | None, _named("ID", "The token that ends each document.")] = None,
    bos_id: Annotated[
        int | None, _named("ID", "Divide a file of bare tokens before this one.")
    ] = None,
    dtype: Annotated[str | None, _named("TYPE", "Of bare tokens: uint8, uint16, uint32.")] = None,
    column: Annotated[str | None, _named("NAME", "Holds the tokens or the text.")] = None,
    name_column: Annotated[str | None, _named("NAME", "Names each document. Default: id.")] = None,
    source_column: Annotated[str | None, _named("NAME", "Gives each document's source.")] = None,
    split: Annotated[str, _named("file|line|paragraph", "What a document is, in text.")] = "file",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace another index.")] = False,
    as_json: Json = False,
) -> None:
    """Index a corpus, for Recorder(corpus=...)."""
    from .indexing import run_index

    run_index(
        files,
        output,
        as_json,
        tokenizer=tokenizer,
        eos_id=eos_id,
        bos_id=bos_id,
        dtype=dtype,
        column=column,
        name_column=name_column,
        source_column=source_column,
        split=split,
        overwrite=overwrite,
    )


@app.command()
def audit(
    run: Annotated[str, typer.Argument(help="The folder that was given to Recorder.")],
    until_step: UntilStep = None,
    basis: Basis = "input",
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Effective data under a published R*: muennighoff2023."),
    ] = None,
    r_star: Annotated[
        float | None, typer.Option(metavar="R", help="Effective data under your own R*.")
    ] = None,
    manifest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the manifest: .yaml or .json.")
    ] = None,
    resume_step: ResumeStep = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 on an error finding.")] = False,
    as_json: Json = False,
) -> None:
    """Count total, unique and repeated tokens."""
    from exposure import analysis

    from .summary import print_audit

    result = analysis.audit(
        run,
        until_step=until_step,
        basis=basis,
        preset=preset,
        r_star=r_star,
        resume_step=_resume_steps(resume_step),
    )
    if manifest is not None:
        result.save_manifest(manifest)
    print_audit(result, as_json)
    raise typer.Exit(int(check and result.failed))


@app.command()
def sql(
    runs: Annotated[list[str], typer.Argument(help="One ledger or several.")],
    query: Annotated[str, typer.Argument(help="DuckDB SQL.")],
    until_step: UntilStep = None,
    basis: Basis = "input",
    resume_step: ResumeStep = None,
    as_json: Json = False,
) -> None:
    """Run SQL over the views: steps, spans, coverage, units, evals and more."""
    from exposure import analysis

    from .tables import print_table

    starts = _resume_steps(resume_step)
    print_table(
        analysis.sql(runs, query, until_step=until_step, basis=basis, resume_step=starts), as_json
    )


@app.command()
def demo(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A new folder for the ledger. Default: runs/demo."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a small language model on Python's own library, offline, and audit the run."""
    from .demo import run_demo

    run_demo(output, as_json)


def _resume_steps(given: list[str] | None) -> int | dict[str, int] | None:
    try:
        pairs = {name: int(step) for name, _, step in (g.rpartition("=") for g in given or [])}
        if "" in pairs and len(given or []) > 1:
            raise ValueError
    except ValueError:
        raise ExposureError(
            f"--resume-step is {' '.join(given or [])}. Pass one step, or ATTEMPT=STEP for each."
        ) from None
    return pairs.get("", pairs or None)


def main() -> None:
    from .text import printable

    def show(message: Warning | str, *_: object, **__: object) -> None:
        print(printable(str(message)), file=sys.stderr)

    warnings.showwarning = show
    warnings.simplefilter("always", ExposureWarning)
    try:
        app(prog_name="exposure")
    except ExposureError as error:
        show(f"exposure: {error}")
        sys.exit(2)
