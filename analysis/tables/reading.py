"""Reads a run table from files, ledgers or memory, and checks each row."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

import numpy as np

from exposure.checks import is_url, shown
from exposure.errors import ExposureError
from exposure.kernels import Array

from . import pooling
from .files import distinct, from_file
from .groups import components
from .names import recognised
from .rows import Rows
from .sheet import Sheet, from_memory
from .values import TOKEN_COLUMNS, Values


@dataclass
class RunTable:
    columns: dict[str, Array]
    names: list[str]
    groups: Array  # numbered from 0, in order of first appearance
    vocab_size: int | None = None
    notes: list[str] = field(default_factory=list)
    provenance: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)

    def describe(self) -> dict[str, Any]:
        """Where the rows came from and how they were read, as JSON can hold it."""
        counts = {"rows": len(self), "groups": len(set(self.groups.tolist()))}
        return {**self.provenance, **counts, "vocab_size": self.vocab_size, "notes": self.notes}


def read_table(
    source: Any,
    *,
    need: Sequence[str],
    columns: Mapping[str, str] | None = None,
    where: str | None = None,
    allow: str | Sequence[str] | None = None,
    **ledger_options: Any,
) -> RunTable:
    """`need` names the columns that must be valid in every row that `where` keeps.

    `columns` maps standard names to the table's own. The other options are those of `runs`.
    """
    columns, allowances = dict(columns or {}), pooling.allowed(allow)
    options = {name: value for name, value in ledger_options.items() if value is not None}
    if options and (unknown := set(options) - set(signature(_ledger_table()).parameters)):
        raise ExposureError(f"There is no option {min(unknown)}. Check its spelling.")
    sheets = list(_sheets(source, [*need, *map(str, columns.values())], options))
    parts = [Rows(Values(sheet, columns, need), where) for sheet in sheets]
    filled = [part for part in parts if part.names]
    if not filled:
        raise ExposureError(f"No row meets the filter {where!r}. Loosen it.")
    if not any("ledgers" in sheet.origin for sheet in sheets):
        allowances |= set(pooling.ESTIMATES)
    recorded = [row for part in filled for row in part.records(pooling.COLUMNS)]
    doubts = pooling.pooling_notes(recorded, allowances, for_loss="loss" in need)
    checked = [part.checked_columns() for part in filled]
    shared = [name for name in checked[0] if all(name in own for own in checked)]
    joined = {name: np.concatenate([own[name] for own in checked]) for name in shared}
    notes = [*(note for part in parts for note in part.values.notes), *doubts]
    sizes = sorted({size for part in filled for size in part.vocab_sizes()})
    if len(sizes) > 1:
        notes.append(f"The vocabularies differ in size, from {sizes[0]:,} to {sizes[-1]:,}.")
    return RunTable(
        joined,
        [name for part in filled for name in part.names],
        _groups(filled, joined, need),
        sizes[0] if len(sizes) == 1 else None,
        list(dict.fromkeys(notes)),
        {"sources": [part.describe() for part in parts], "where": where},
    )


def _ledger_table() -> Callable[..., Any]:
    from .from_ledgers import ledger_table  # it loads the audit, which a table file does not need

    return ledger_table


def _sheets(source: Any, wanted: Sequence[str], options: dict[str, Any]) -> Iterator[Sheet]:
    is_list = isinstance(source, list | tuple | Iterator | Set)
    items = list(source) if is_list else [source]
    if is_list and all(isinstance(item, Mapping) for item in items):
        items = [items]  # the rows of one table
    paths = distinct(item for item in items if isinstance(item, str | os.PathLike))
    ledgers = [p for p in paths if is_url(p) or os.path.isdir(os.path.expanduser(p))]
    tables = [
        from_file(p, lambda name: recognised(name, wanted)) for p in paths if p not in ledgers
    ]
    tables += [from_memory(item) for item in items if not isinstance(item, str | os.PathLike)]
    for sheet in tables:
        if not ledgers:
            _require_no_ledger_options(sheet, options)
        yield sheet
    if ledgers:
        sheet = from_memory(_ledger_table()(ledgers, **options), "the ledgers")
        sheet.places = [""] * len(sheet.places)
        sheet.origin = {"ledgers": [shown(path) for path in ledgers], **options}
        yield sheet


def _require_no_ledger_options(sheet: Sheet, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if set(sheet.column({"loss": "loss_kind"}.get(name, name))) - {None} == {value}:
            continue  # the table was written with it
        option = f"--{name.replace('_', '-')}"
        fix = "Leave it out" + ", or choose a column with --column loss=NAME" * (name == "loss")
        if sheet.is_from_ledgers:
            fix = f"Pass the ledgers, or write the table again with `exposure runs {option}`"
        raise ExposureError(f"{option} is for ledgers, but {sheet.name} is a table. {fix}.")


def _groups(parts: Sequence[Rows], columns: Mapping[str, Array], need: Sequence[str]) -> Array:
    inputs = {"N", *TOKEN_COLUMNS, *need} - {"loss", "multiplicity"}
    settings = [columns[name].tolist() for name in columns if name in inputs]
    labels = [label for part in parts for label in part.texts("group")]
    # Tables that were written apart may hold checkpoints or forks of one run.
    lineages = [lineage for part in parts for lineage in part.recorded("lineage")]
    keys = [
        [label or tuple(setting), *([lineage] if lineage else [])]
        for label, lineage, *setting in zip(labels, lineages, *settings, strict=True)
    ]
    return np.array(components(keys), dtype=np.int64)
