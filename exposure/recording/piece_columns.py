"""Joins the pieces of many micro-batches into one Arrow batch for each table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..corpus.corpus import Corpus
from ..kernels import Array
from ..ledger.schema import PLACEMENT_CODES, TABLES, Placement
from ..lineage.digest import Columns
from ..lineage.pieces import Pieces

StepPieces = tuple[int, bool, int, Pieces]  # the step, whether it was applied, and the micro-batch
StepMatches = tuple[int, bool, int, Columns]

_ECHO_COLUMNS = ("echo", "places", "settles")
_PLACEMENT_NAMES = pa.array([placement.value for placement in Placement])


def piece_batch(
    table: str, entries: list[StepPieces], who: dict[str, Any], corpus: Corpus | None
) -> pa.RecordBatch:
    *_, pieces = zip(*entries, strict=True)
    sizes = [len(piece.row) for piece in pieces]
    rows, lengths, targets = (_joined(pieces, name) for name in ("row", "length", "targets"))
    offsets = np.concatenate([[0], np.cumsum(_joined(pieces, "target_counts"))]).astype(np.int32)
    columns = {
        **_micro_batch_columns(entries, sizes),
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
    return writer_batch(table, columns, who)


def match_batch(entries: list[StepMatches], who: dict[str, Any]) -> pa.RecordBatch:
    *_, matches = zip(*entries, strict=True)
    columns = {name: np.concatenate([found[name] for found in matches]) for name in matches[0]}
    columns |= _micro_batch_columns(entries, [len(found["row"]) for found in matches])
    return writer_batch("heldout_matches", columns, who)


def writer_batch(table: str, columns: dict[str, Any], who: dict[str, Any]) -> pa.RecordBatch:
    schema, size = TABLES[table], len(next(iter(columns.values())))
    same = {name: pa.repeat(pa.scalar(who[name], schema.field(name).type), size) for name in who}
    return pa.RecordBatch.from_pydict(columns | same, schema)


def _micro_batch_columns(entries: Sequence[tuple[Any, ...]], sizes: list[int]) -> dict[str, Any]:
    named = zip(("step", "applied", "micro_batch"), zip(*entries, strict=True), strict=False)
    return {name: np.repeat(values, sizes) for name, values in named}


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
