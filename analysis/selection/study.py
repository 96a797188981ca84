"""A table, read and divided. The hidden runs are set apart here, before anything is fitted."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from exposure.checks import whole_number
from exposure.errors import ExposureError

from ..fitting.problem import Array
from ..fitting.sample import Sample, read_for, sample_of
from ..fitting.settings import Settings
from ..laws.law import Law
from ..tables.reading import RunTable
from .axes import scale_of
from .candidates import CURVES, JOINT, UNWRAPPED_AVERAGE, parse
from .rule import Rule
from .splits import group_weights, largest

_FEWEST_SELECTION, _FEWEST_FIT = 3, 4


@dataclass(frozen=True)
class Development:
    """All that a choice may see. `late` marks the selection rows, and the rest are fitted."""

    sample: Sample
    late: Array

    @property
    def early(self) -> Sample:
        return self.sample.take(~self.late)


@dataclass(frozen=True)
class Study:
    table: RunTable
    entries: list[tuple[Law, ...]]
    whole: Sample
    hidden: Array
    excluded: Array
    exclusions: list[dict[str, Any]]
    rule: Rule
    vocab_size: int | None

    def part(self, rows: Array) -> Sample:
        sample = self.whole.take(rows)
        return dataclasses.replace(sample, weights=group_weights(sample.groups))

    def development(self, restored: bool = False) -> Development:
        sample = self.part(~self.hidden & (restored | ~self.excluded))
        scale = scale_of(sample.runs, sample.inputs, self.rule.split_by)
        late = largest(scale, sample.groups, self.rule.selection, _FEWEST_SELECTION)
        if (left := len(np.unique(sample.groups[~late]))) < _FEWEST_FIT:
            raise ExposureError(
                f"Of {len(np.unique(self.whole.groups))} independent group(s) of runs, only {left} "
                "are left to fit once the largest, with their ties, are set aside. Add runs at "
                "more scales, lower --hidden or --selection, or use `exposure fit`."
            )
        return Development(sample, late)


def read_study(
    source: Any,
    laws: str | Law | Sequence[str | Law] | None,
    exclude: Mapping[str, str],
    rule: Rule,
    settings: Settings,
    vocab_size: int | None,
    options: dict[str, Any],
) -> Study:
    source = list(source) if isinstance(source, Iterator) else source
    entries, inputs, table = _read(source, laws, settings.size, options)
    vocab_size = table.vocab_size if vocab_size is None else whole_number("vocab_size", vocab_size)
    if not laws and vocab_size is None and "N" in inputs:
        entries += parse(UNWRAPPED_AVERAGE)
    for name in inputs:
        if name != "multiplicity" and table.columns[name].min() <= 0:
            raise ExposureError(f"{name} is not always above 0, so it has no scale. Rescale it.")
    if rule.split_by == "unique" and "D_unique" not in inputs:
        raise ExposureError("These laws do not use D_unique. Leave out --split-by.")
    if settings.size is None and "active_params" in table.columns:
        settings.size = entries[0][0].sparse_size
    whole = sample_of(table, entries[0][0], settings.size, settings.transform, None)
    whole = dataclasses.replace(whole, inputs=inputs)
    # Before any exclusion, whose condition may look at the loss.
    hidden = largest(scale_of(whole.runs, inputs, rule.split_by), whole.groups, rule.hidden)
    excluded, exclusions = np.zeros(len(table), bool), []
    for condition, reason in exclude.items():
        rows = _matching(source, table, condition, reason, [*inputs, "loss"], options)
        excluded |= rows
        exclusions.append({"where": condition, "reason": reason, "runs": list(whole.names[rows])})
    if hidden.any() and excluded[hidden].all():
        raise ExposureError(
            "The exclusions leave no hidden run to test on. Narrow them, or pass --hidden 0."
        )
    return Study(table, entries, whole, hidden, excluded, exclusions, rule, vocab_size)


def _read(
    source: Any, laws: Any, size: str | None, options: dict[str, Any]
) -> tuple[list[tuple[Law, ...]], list[str], RunTable]:
    """Unless laws are named, a table is a curve if it has an x but not the joint columns."""
    if not laws and "x" in (options.get("columns") or {}):
        laws = CURVES
    elif not laws:
        try:
            return _read(source, JOINT, size, options)
        except ExposureError as refusal:
            if _is_in_row(refusal):
                raise
            try:
                return _read(source, CURVES, size, options)
            except ExposureError as other:
                raise (other if _is_in_row(other) else refusal) from None
    entries = [e for law in ([laws] if isinstance(laws, str | Law) else laws) for e in parse(law)]
    every = [law for entry in entries for law in entry]
    if len({law.columns for law in every}) > 1:
        raise ExposureError(
            f"The laws {', '.join(dict.fromkeys(law.name for law in every))} take different "
            "columns, so they cannot compete. Name joint laws only, or curves only."
        )
    inputs = [*dict.fromkeys(name for law in every for name in law.needs())]
    return entries, inputs, read_for([*inputs, "loss"], source, size, **options)


def _is_in_row(refusal: ExposureError) -> bool:
    """If so, the table has the columns that were asked for."""
    return str(refusal).startswith("In ")


def _matching(
    source: Any,
    table: RunTable,
    condition: str,
    reason: str,
    need: Sequence[str],
    options: dict[str, Any],
) -> Array:
    if not all(isinstance(text, str) and text.strip() for text in (condition, reason)):
        raise ExposureError(f"The exclusion {condition!r} needs a condition and a reason, as text.")
    where = " AND ".join(f"({text})" for text in (options.get("where"), condition) if text)
    met = set(_keys(read_for(need, source, None, **(options | {"where": where})), need))
    return np.array([key in met for key in _keys(table, need)])


def _keys(table: RunTable, need: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    return zip(table.names, *(map(str, table.columns[name]) for name in need), strict=True)
