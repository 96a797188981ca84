"""`exposure leaks`."""

from typing import Annotated

import typer

from . import options as o
from .text import printable

_STEPS_SHOWN = 5


def leaks(
    run: o.Run,
    files: Annotated[
        list[str] | None, typer.Argument(help="The set's files. Default: the registered set.")
    ] = None,
    tokenizer: o.Tokenizer = None,
    eos_id: o.EosId = None,
    bos_id: o.BosId = None,
    dtype: o.Dtype = None,
    column: o.Column = None,
    name_column: o.NameColumn = None,
    source_column: o.SourceColumn = None,
    split: o.Split = "file",
    until_step: o.UntilStep = None,
    basis: o.Basis = "input",
    resume_step: o.ResumeStep = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 on a leak.")] = False,
    as_json: o.Json = False,
) -> None:
    """List the held-out items that a run trained on."""
    from exposure import analysis

    result = analysis.leaks(
        run,
        files or None,
        until_step=until_step,
        basis=basis,
        resume_step=o.resume_steps(resume_step),
        tokenizer=tokenizer,
        eos_id=eos_id,
        bos_id=bos_id,
        dtype=dtype,
        column=column,
        name_column=name_column,
        source_column=source_column,
        split=split,
    )
    lines = [
        f"{name}: of {n['items']:,} items, {n['exact']:,} exact, {n['near']:,} near, "
        f"{n['partial']:,} partial"
        for name, n in result.sets.items()
    ]
    for item in result.leaks + result.overlaps:
        steps = ", ".join(map(str, item["steps"][:_STEPS_SHOWN]))
        lines.append(
            f"  {item['kind']:7} {item['set']} {item['name']}: {item['tokens']:,} of "
            f"{item['length']:,} tokens, {item['times']:,}x, at step {steps}"
            + ", ..."
            * (len(item["steps"]) > _STEPS_SHOWN)
        )
    if result.present:
        lines.append(f"{len(result.present):,} item(s) are in the corpus, but did not leak.")
    lines += [f"{f['severity']}: {f['message']} {f['fix']}" for f in result.findings]
    print(result.to_json() if as_json else "\n".join(map(printable, lines)))
    raise typer.Exit(int(check and result.failed))
