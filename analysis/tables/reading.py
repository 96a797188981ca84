"""Reads a run table from files, ledgers or memory, and checks each row."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from exposure.checks import is_url
from exposure.errors import ExposureError
from exposure.kernels import Array

from .files import from_file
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
    **ledger_options: Any,
) -> RunTable:
    """`need` names the columns that must be valid in every row that `where` keeps.

    `columns` maps standard names to the table's own. `ledger_options` are those of `runs`.
    """
    columns = dict(columns or {})
    sheets = _sheets(source, [*need, *map(str, columns.values())])
    parts = [Rows(Values(sheet, columns, need), where) for sheet in sheets]
    if not any(part.names for part in parts):
        raise ExposureError(f"No row meets the filter {where!r}. Loosen it.")
    notes = [note for part in parts for note in part.values.notes]
    filled = [part for part in parts if part.names]
    shared = [name for name in filled[0].columns if all(name in p.columns for p in filled)]
    joined = {name: np.concatenate([part.columns[name] for part in filled]) for name in shared}
    sizes = {size for part in filled for size in part.vocab_sizes}
    return RunTable(
        joined,
        [name for part in filled for name in part.names],
        _groups([label for part in filled for label in part.texts("group")], joined, need),
        sizes.pop() if len(sizes) == 1 else None,
        list(dict.fromkeys(notes)),
        {"sources": [part.describe() for part in parts], "where": where},
    )


def _sheets(source: Any, wanted: Sequence[str]) -> Iterator[Sheet]:
    is_list = isinstance(source, list | tuple) and not _is_rows(source)
    for item in source if is_list else [source]:
        if not isinstance(item, str | os.PathLike):
            yield from_memory(item)
        elif is_url(item) or os.path.isdir(os.path.expanduser(item)):
            raise ExposureError("Ledgers cannot be read yet.")
        else:
            yield from_file(item, lambda name: recognised(name, wanted))


def _is_rows(items: Sequence[Any]) -> bool:
    return all(isinstance(item, Mapping) for item in items)


def _groups(labels: list[str | None], columns: Mapping[str, Array], need: Sequence[str]) -> Array:
    inputs = {"N", *TOKEN_COLUMNS, *need} - {"loss", "multiplicity"}
    settings = [columns[name].tolist() for name in columns if name in inputs]
    numbers: dict[Any, int] = {}
    keys = (label or tuple(setting) for label, *setting in zip(labels, *settings, strict=True))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)
