"""Spans and example ids that the user declares."""

import hashlib
from operator import index
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import ExposureError
from ..kernels import Array
from ..ledger.schema import PLACEMENT_CODES, Placement
from .batch import ExampleBatch, Spans
from .pieces import Pieces, measure

MAX_POSITION = 1 << 48
_DECLARED, _INSERTED = (
    np.int8(PLACEMENT_CODES[p]) for p in (Placement.DECLARED, Placement.INSERTED)
)


def unit_number(name: str) -> int:
    digest = hashlib.blake2b(name.encode(errors="backslashreplace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def declared_pieces(spans: Spans, flags: Array, row_edges: Array, certain: bool) -> Pieces:
    sizes = np.diff(row_edges).tolist()
    if len(spans) != len(sizes):
        raise ExposureError(
            f"The batch has {len(sizes)} rows, but spans or ids were given for {len(spans)}. "
            "Give one list of (unit, start, stop) for each row, or one id for each example."
        )
    parsed = []
    for row, (row_spans, size) in enumerate(zip(spans, sizes, strict=True)):
        filled = 0
        for span in row_spans:
            unit, name, start, stop = _parse(span, row)
            filled += stop - start
            if stop > start:
                parsed.append((row, unit or 0, start, stop - start, unit is None, name))
        if filled != size:
            raise ExposureError(
                f"The spans of row {row} cover {filled} tokens, but the row has {size} non-padding "
                "tokens. Spans must fill it exactly: shorten a truncated document's span, declare "
                "added tokens such as BOS or EOS as (None, 0, n), and mark padding with "
                "attention_mask or pad_id."
            )
    rows, units, starts, widths, inserted, names = zip(*parsed, strict=True) if parsed else [()] * 6
    lengths, counts, targets = measure(flags, np.cumsum([0, *widths], dtype=np.int64))
    return Pieces(
        np.array(rows, np.int32),
        np.array(units, np.int64),
        np.array(starts, np.int64),
        lengths,
        np.full(len(rows), certain),
        counts,
        targets,
        np.where(inserted, _INSERTED, _DECLARED),
        pa.array(names, pa.string()) if names.count(None) < len(names) else None,
    )


def example_pieces(batch: ExampleBatch, units: Array) -> Pieces:
    size = batch.size
    return Pieces(
        np.arange(size, dtype=np.int32),
        units,
        np.zeros(size, np.int64),
        np.ones(size, np.int64),
        np.full(size, batch.certain),
        np.ones(size, np.int32),
        np.tile(np.array([0, 1], np.int32), (size, 1)),
        np.full(size, _DECLARED),
        batch.names,
    )


def _parse(span: Any, row: int) -> tuple[int | None, str | None, int, int]:
    try:
        unit, start, stop = span
        start, stop = index(start), index(stop)
        if unit is not None and not isinstance(unit, str):
            unit = index(unit)
    except (TypeError, ValueError):
        raise ExposureError(
            f"Row {row} has the span {span!r:.80}. A span is (unit, start, stop): the unit is an "
            "int, a string or None, and start and stop are ints."
        ) from None
    if not 0 <= start <= stop <= MAX_POSITION:
        raise ExposureError(
            f"Row {row} has the span {span!r:.80}. Give a half-open range of token positions, "
            "with 0 <= start <= stop <= 2**48."
        )
    if isinstance(unit, str):
        return unit_number(unit), unit.encode(errors="backslashreplace").decode(), start, stop
    if unit is not None and not -(1 << 63) <= unit < 1 << 63:
        # The prefix keeps a huge id apart from the string with the same digits.
        return unit_number(f"\0{unit}"), str(unit), start, stop
    return unit, None, start, stop
