"""Joins the pieces of many micro-batches into one Arrow batch of `spans` or `segments`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..corpus.corpus import Corpus
from ..kernels import Array
from ..ledger.schema import PLACEMENT_CODES, TABLES, Placement
from ..lineage.pieces import Pieces

StepPieces = tuple[int, bool, int, Pieces]  # the step, whether it was applied, and the micro-batch

_ECHO_COLUMNS = ("echo", "places", "settles")
_PLACEMENT_NAMES = pa.array([placement.value for placement in Placement])


def piece_batch(
    table: str, entries: list[StepPieces], who: dict[str, Any], corpus: Corpus | None
) -> pa.RecordBatch:
    schema = TABLES[table]
    steps, applied, micro_batches, pieces = zip(*entries, strict=True)
    sizes = [len(piece.row) for piece in pieces]
    rows, lengths, targets = (_joined(pieces, name) for name in ("row", "length", "targets"))
    offsets = np.concatenate([[0], np.cumsum(_joined(pieces, "target_counts"))]).astype(np.int32)
    columns = {
        **{k: pa.repeat(pa.scalar(v, schema.field(k).type), len(lengths)) for k, v in who.items()},
        "step": np.repeat(steps, sizes),
        "applied": np.repeat(applied, sizes),
        "micro_batch": np.repeat(micro_batches, sizes),
        "row": rows,
        "row_offset": _row_offsets(np.repeat(np.arange(len(sizes)) << 32, sizes) + rows, lengths),
        "certain": _joined(pieces, "certain"),
        "target_starts": pa.ListArray.from_arrays(offsets, targets[:, 0]),
        "target_stops": pa.ListArray.from_arrays(offsets, targets[:, 1]),
    }
    if table == "segments":
        columns |= {"hash": _joined(pieces, "unit"), "length": lengths}
    else:
        columns |= _span_columns(pieces, lengths, corpus)
    return pa.RecordBatch.from_pydict(columns, schema)


def _span_columns(
    pieces: Sequence[Pieces], lengths: Array, corpus: Corpus | None
) -> dict[str, Any]:
    units, starts, placements = (_joined(pieces, n) for n in ("unit", "start", "placements"))
    no_unit = placements >= PLACEMENT_CODES[Placement.INSERTED]
    no_text, no_number = pa.nulls(len(units), pa.string()), pa.nulls(len(units), pa.int64())
    columns = {
        "unit": pa.array(units, mask=no_unit),
        "start": starts,
        "stop": starts + lengths,
        "placement": _PLACEMENT_NAMES.take(placements),
        **{"name": no_text, "source": no_text},
        **dict.fromkeys(_ECHO_COLUMNS, no_number),
    }
    if any(piece.names is not None for piece in pieces):
        names = [no_text[: len(p.row)] if p.names is None else p.names for p in pieces]
        columns["name"] = pa.concat_arrays(names)
    if corpus is not None:
        aligned = ~no_unit & (placements != PLACEMENT_CODES[Placement.DECLARED])
        columns["source"] = pc.if_else(aligned, corpus.sources_of(units * aligned), no_text)
        echoes = [np.zeros((3, len(p.row)), int) if p.echoes is None else p.echoes for p in pieces]
        for name, values in zip(_ECHO_COLUMNS, np.concatenate(echoes, 1), strict=True):
            columns[name] = pa.array(values, mask=values == 0)
    return columns


def _row_offsets(rows: Array, lengths: Array) -> Array:
    before = np.cumsum(lengths) - lengths
    return np.asarray(before - np.maximum.accumulate(before * (np.diff(rows, prepend=-1) != 0)))


def _joined(pieces: Sequence[Pieces], name: str) -> Array:
    return np.concatenate([getattr(piece, name) for piece in pieces])
