"""`exposure fit` and `exposure predict`."""

import json
from collections.abc import Callable
from typing import Annotated

import typer

from . import options as o
from . import run_table as t
from .options import named

_LAWS = (
    "chinchilla, muennighoff, saturating, saturating-extended, penalty, crowding, farseer, "
    "routed, m1, m2, m3, m4 or bnsl."
)


def fit(
    sources: t.Sources,
    law: Annotated[str, named("NAME", _LAWS)],
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Save the fit, as JSON.")
    ] = None,
    variant: Annotated[
        list[str] | None, named("KEY=VALUE", "A variant of the law, such as wrapper=exp.")
    ] = None,
    fix: Annotated[list[str] | None, named("NAME=VALUE", "Hold a parameter.")] = None,
    preset: Annotated[
        str | None,
        named(
            "NAME", "Hold published values: besiroglu2024, muennighoff2023, muennighoff2023-base."
        ),
    ] = None,
    vocab_size: Annotated[
        int | None, named("V", "Vocabulary size or classes. ln V is the untrained loss.")
    ] = None,
    objective: Annotated[
        str, named("huber|squares|paper", "On log residuals; on the raw loss; the law's own.")
    ] = "huber",
    huber_delta: Annotated[float, named("DELTA", "Larger log residuals count linearly.")] = 0.05,
    prior: Annotated[bool, typer.Option(help="Keep a saturating law's E from collapsing.")] = True,
    size: Annotated[str | None, named("total|active|geometric", "N, for sparse models.")] = None,
    transform: Annotated[
        str | None,
        named("error|logit|root:K", "Turn an accuracy into a loss before fitting."),
    ] = None,
    crop: Annotated[str | None, named("X|auto|none", "Drop a curve's points below this x.")] = None,
    starts: Annotated[int | None, named("N", "Random starts in each round.")] = None,
    bootstrap: Annotated[int, named("N", "Draws for the intervals; 0 for none.")] = 200,
    seed: Annotated[int, named("N", "Of the starts and the draws.")] = 0,
    plot: Annotated[str | None, named("FILE", "Also draw the fit: .png, .svg or .pdf.")] = None,
    column: t.Columns = None,
    where: t.Where = None,
    loss: t.Loss = None,
    eval: t.Eval = None,
    allow: t.Allow = None,
    until_step: o.UntilStep = None,
    resume_step: o.ResumeStep = None,
    as_json: o.Json = False,
) -> None:
    """Fit one scaling law to a run table or to ledgers."""
    from exposure import analysis
    from exposure.analysis.fitting.stored import writable

    from .fit_summary import summary

    if output is not None:
        writable(output)
    if plot is not None:
        from exposure.analysis.fitting import plots

        plots.plot_path(plot)
    result = analysis.fit(
        sources,
        law,
        variant=t.pairs("--variant", variant),
        fix=t.pairs("--fix", fix),
        preset=preset,
        vocab_size=vocab_size,
        objective=objective,
        huber_delta=huber_delta,
        prior=prior,
        size=size,
        transform=transform,
        crop=crop,
        starts=starts,
        bootstrap=bootstrap,
        seed=seed,
        columns=t.column_names(column),
        where=where,
        **t.ledger_options(loss, eval, allow, until_step, resume_step),
    )
    if output is not None:
        result.save(output)
    if plot is not None:
        plots.plot_fit(result, plot)
    print(result.to_json() if as_json else summary(result))


def predict(
    fit_file: Annotated[
        str, typer.Argument(help="What `exposure fit -o` or `exposure select -o` wrote.")
    ],
    sources: t.Sources,
    mean: Annotated[
        bool, typer.Option("--mean", help="Intervals for the mean law, not for a new run.")
    ] = False,
    column: t.Columns = None,
    where: t.Where = None,
    allow: t.Allow = None,
    until_step: o.UntilStep = None,
    resume_step: o.ResumeStep = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
) -> None:
    """Forecast the loss of each row, with a 90% interval."""
    import pyarrow as pa

    from exposure import analysis

    from .tables import print_table

    rows = analysis.predict(
        fit_file,
        sources,
        mean=mean,
        columns=t.column_names(column),
        where=where,
        **t.ledger_options(allow=allow, until_step=until_step, resume_step=resume_step),
    )
    if as_json:
        print(json.dumps(rows, allow_nan=False))
        return
    listed = [row | {"outside": ", ".join(row["outside"])} for row in rows]
    print_table(pa.Table.from_pylist(listed), as_json, as_csv)
    if not as_csv:
        print(f"\nlow to high is a 90% interval for {'the mean law' if mean else 'a new run'}.")
        if not all(row["supported"] for row in rows):
            print("Outside the supported region, no run has tested the law's form.")


COMMANDS: tuple[Callable[..., None], ...] = (fit, predict)
