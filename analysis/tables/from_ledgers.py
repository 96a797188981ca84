"""Turns ledgers into a run table."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from exposure.checks import is_url
from exposure.errors import ExposureError, warn
from exposure.ledger.layout import list_parts
from exposure.ledger.reader import find_ledger

from ..audits.database import ResumeSteps, RunPath, Scope
from .files import distinct
from .groups import group_labels
from .one_run import read_run
from .pooling import allowed, pooling_notes
from .stored import SCHEMA, output_path, write_table

_LOSSES = ("final", "best", "train")
_DEEPEST = 4  # folders below one that is given


def runs(
    paths: RunPath | Iterable[RunPath],
    output: RunPath | None = None,
    *,
    loss: str = "final",
    eval: str | None = None,
    allow: str | Sequence[str] | None = None,
    until_step: int | None = None,
    resume_step: ResumeSteps = None,
    overwrite: bool = False,
) -> pa.Table:
    """A row for each ledger in or under `paths`. docs/run-tables.md defines the columns.

    `loss` is `final`, `best` or `train`, and `eval` names the held-out loss. `allow` accepts runs
    that would be refused. The table is also written to `output`, a .csv or .parquet file.
    """
    allowances = allowed(allow)
    target = None if output is None else output_path(output, overwrite)
    table = ledger_table(
        paths, loss=loss, eval=eval, until_step=until_step, resume_step=resume_step
    )
    for note in pooling_notes(table.to_pylist(), allowances):
        warn(note)
    if target is not None:
        write_table(table, target)
    return table


def ledger_table(
    paths: RunPath | Iterable[RunPath],
    *,
    loss: str = "final",
    eval: str | None = None,
    until_step: int | None = None,
    resume_step: ResumeSteps = None,
) -> pa.Table:
    """Before any check that the runs belong together."""
    if loss not in _LOSSES:
        raise ExposureError(f"--loss is {loss!r}. Choose final, best or train.")
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not given:
        raise ExposureError("No ledger is given. Pass the folders that were given to Recorder.")
    ledgers = distinct(ledger for path in given for ledger in _ledgers(path))
    scopes = [Scope(until_step, resume_step=start) for start in _starts(ledgers, resume_step)]
    found = [read_run(path, scope, loss, eval) for path, scope in zip(ledgers, scopes, strict=True)]
    labels = group_labels([kin for _, kin in found])
    rows = [row | {"group": label} for (row, _), label in zip(found, labels, strict=True)]
    return pa.Table.from_pylist(rows, SCHEMA)


def _ledgers(path: RunPath) -> list[RunPath]:
    """A path that holds none is kept, so that opening it says why."""
    if is_url(path):
        return [path]
    try:
        return [*_under(Path(path).expanduser(), _DEEPEST)] or [path]
    except OSError as error:
        raise ExposureError(
            f"Cannot read {error.filename}: {error.strerror}. Name the ledgers one by one."
        ) from None


def _under(folder: Path, depth: int) -> Iterator[Path]:
    if list_parts(folder, "manifest", "steps", "journal"):
        yield folder
    elif depth and folder.is_dir():
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from _under(child, depth - 1)


def _starts(ledgers: Sequence[RunPath], given: ResumeSteps) -> list[ResumeSteps]:
    """Each ledger is told only of its own attempts."""
    if not isinstance(given, Mapping):
        if given and len(ledgers) > 1:
            raise ExposureError(
                f"--resume-step is {given}, but there are several ledgers. Say whose step that is: "
                f"--resume-step ATTEMPT={given}."
            )
        return [given] * len(ledgers)
    attempts = [{writer.attempt for writer in find_ledger(path).writers} for path in ledgers]
    if unknown := sorted(set(given).difference(*attempts)):
        raise ExposureError(f"{unknown[0]!r} is not an attempt of these ledgers. Check its name.")
    return [{name: step for name, step in given.items() if name in own} for own in attempts]
