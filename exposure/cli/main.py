"""The commands, and their options."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from .. import __version__
from ..errors import ExposureError, ExposureWarning
from . import fitting, lookups, planning, reporting, run_table, selecting
from .cluster import cluster
from .leaks import leaks
from .options import (
    Basis,
    BosId,
    Column,
    Csv,
    Dtype,
    EosId,
    Expect,
    Json,
    NameColumn,
    Preset,
    ResumeStep,
    RStar,
    Run,
    SourceColumn,
    Split,
    Tokenizer,
    UntilStep,
    resume_steps,
)

app = typer.Typer(
    help="Tells you what your model really trained on.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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


@app.command()
def index(
    files: Annotated[
        list[str], typer.Argument(help="Files or folders, each perhaps as SOURCE=PATH.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder for the index.")],
    tokenizer: Tokenizer = None,
    eos_id: EosId = None,
    bos_id: BosId = None,
    dtype: Dtype = None,
    column: Column = None,
    name_column: NameColumn = None,
    source_column: SourceColumn = None,
    split: Split = "file",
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


app.command()(cluster)


@app.command()
def audit(
    run: Run,
    until_step: UntilStep = None,
    basis: Basis = "input",
    preset: Preset = None,
    r_star: RStar = None,
    manifest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the manifest: .yaml or .json.")
    ] = None,
    resume_step: ResumeStep = None,
    expect: Expect = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 on an error finding.")] = False,
    as_json: Json = False,
) -> None:
    """Count total, unique and repeated tokens, and name the loader's faults."""
    from exposure import analysis

    from .summary import print_audit

    result = analysis.audit(
        run,
        until_step=until_step,
        basis=basis,
        preset=preset,
        r_star=r_star,
        resume_step=resume_steps(resume_step),
        expect=expect,
    )
    if manifest is not None:
        result.save_manifest(manifest)
    print_audit(result, as_json)
    raise typer.Exit(int(check and result.failed))


app.command()(leaks)


@app.command()
def sql(
    runs: Annotated[list[str], typer.Argument(help="One ledger or several.")],
    query: Annotated[str, typer.Argument(help="DuckDB SQL.")],
    until_step: UntilStep = None,
    basis: Basis = "input",
    resume_step: ResumeStep = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Run SQL over the views: steps, spans, coverage, units, evals and more."""
    from exposure import analysis

    from .tables import print_table

    starts = resume_steps(resume_step)
    table = analysis.sql(runs, query, until_step=until_step, basis=basis, resume_step=starts)
    print_table(table, as_json, as_csv)


for module in (lookups, reporting, run_table, fitting, selecting, planning):
    for command in module.COMMANDS:
        app.command()(command)


@app.command()
def demo(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A new folder for the ledger. Default: runs/demo."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Train two small models, one on a faulty loader, offline. Audit and report both."""
    from .demo import run_demo

    run_demo(output, as_json)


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
