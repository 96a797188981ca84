"""Options that several commands take."""

from typing import Annotated, Any

import typer

from ..errors import ExposureError


def named(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]

Run = Annotated[str, typer.Argument(help="The folder that was given to Recorder.")]
UntilStep = Annotated[int | None, named("N", "Count only up to this step.")]
Basis = Annotated[str, named("input|loss", "Count input positions, or only loss targets.")]
ResumeStep = Annotated[
    list[str] | None,
    named(
        "[ATTEMPT=]N", "The step from which an attempt with no cursor began; 0 for a fresh start."
    ),
]
Preset = Annotated[
    str | None, named("NAME", "Effective data under a published R*: muennighoff2023.")
]
RStar = Annotated[float | None, named("R", "Effective data under your own R*.")]
Expect = Annotated[
    list[str] | None,
    named(
        "INTENT",
        "What the loader should do: once, epochs=N, replacement, fixed-order, or "
        "mixture=NAME:WEIGHT,NAME:WEIGHT.",
    ),
]

Tokenizer = Annotated[
    str | None,
    named("NAME", "For text: a Hugging Face name or folder, a tokenizer.json, or 'bytes'."),
]
EosId = Annotated[int | None, named("ID", "The token that ends each document.")]
BosId = Annotated[int | None, named("ID", "Divide a file of bare tokens before this one.")]
Dtype = Annotated[str | None, named("TYPE", "Of bare tokens: uint8, uint16, uint32.")]
Column = Annotated[str | None, named("NAME", "Holds the tokens or the text.")]
NameColumn = Annotated[str | None, named("NAME", "Names each document. Default: id.")]
SourceColumn = Annotated[str | None, named("NAME", "Gives each document's source.")]
Split = Annotated[str, named("file|line|paragraph", "What a document is, in text.")]


def resume_steps(given: list[str] | None) -> int | dict[str, int] | None:
    try:
        pairs = {name: int(step) for name, _, step in (g.rpartition("=") for g in given or [])}
        if "" in pairs and len(given or []) > 1:
            raise ValueError
    except ValueError:
        raise ExposureError(
            f"--resume-step is {' '.join(given or [])}. Pass one step, or ATTEMPT=STEP for each."
        ) from None
    return pairs.get("", pairs or None)
