"""`exposure plan`."""

from collections.abc import Callable
from typing import Annotated

import typer

from .options import Json, named
from .text import printable

DataCap = Annotated[str | None, named("TOKENS|INDEX|RUN", "The unique data there is, such as 20B.")]
FlopsPerParameter = Annotated[str | None, named("K", "In C = K*N*D_total. It is 6 for tokens.")]


def plan(
    fit_file: Annotated[
        str, typer.Argument(help="What `exposure select -o` or `exposure fit -o` wrote.")
    ],
    compute: Annotated[
        str | None, named("FLOPS", "The lowest loss for this, such as 1e21.")
    ] = None,
    budget: Annotated[str | None, named("MONEY", "The lowest loss for this sum.")] = None,
    target_loss: Annotated[str | None, named("LOSS", "The lowest cost for this loss.")] = None,
    data_cap: DataCap = None,
    data_price: Annotated[str | None, named("MONEY", "Of one unique token. Default: 0.")] = None,
    compute_price: Annotated[str | None, named("MONEY", "Of one FLOP, such as 2e-18.")] = None,
    models: Annotated[
        str | None,
        named(
            "TABLE",
            "Choose among these: N, and perhaps name, active_params, flops_per_token and "
            "batch_tokens.",
        ),
    ] = None,
    frontier: Annotated[
        bool, typer.Option("--frontier", help="Also plan for smaller and larger budgets.")
    ] = False,
    scenario: Annotated[
        list[str] | None,
        named("AXIS=VALUE:RATE", "Test the plan against a break: N=7B:0.5 halves gains past 7B."),
    ] = None,
    extrapolate: Annotated[
        bool, typer.Option("--extrapolate", help="Exit 0 on an unsupported or reversed plan.")
    ] = False,
    flops_per_parameter: FlopsPerParameter = None,
    examples: Annotated[
        bool, typer.Option("--examples", help="The runs count examples, so K must be given.")
    ] = False,
    pilot_budget: Annotated[
        str | None, named("COST", "For the suggested next run. Default: a tenth of the plan's.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Choose the model size, tokens and epochs for a budget or a target loss."""
    from exposure import analysis
    from exposure.analysis.planning.wording import summary

    made = analysis.plan(
        fit_file,
        compute=compute,
        budget=budget,
        target_loss=target_loss,
        data_cap=data_cap,
        data_price=data_price,
        compute_price=compute_price,
        models=models,
        frontier=frontier,
        scenario=scenario,
        extrapolate=extrapolate,
        flops_per_parameter=flops_per_parameter,
        examples=examples,
        pilot_budget=pilot_budget,
    )
    print(made.to_json() if as_json else summary(made, printable))
    raise typer.Exit(int(made.failed))


COMMANDS: tuple[Callable[..., None], ...] = (plan,)
