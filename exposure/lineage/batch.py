"""A micro-batch in the one shape that lineage reads, whatever shape it came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from ..errors import ExposureError
from ..kernels import Array
from ..ledger.notes import Note

Spans = Sequence[Sequence[Any]]  # for each row, its (unit, start, stop) ranges

IGNORED = -100  # every negative label is ignored


class Layout(IntEnum):
    """Which token the label in column p stands for."""

    UNSHIFTED = 0  # token p; the loss shifts, so column 0 is never a term
    SHIFTED = 1  # token p + 1
    MASKED = 2  # token p, hidden in the input


# Label fields by precedence, with the layout that each one suggests.
LABEL_FIELDS = {
    "shift_labels": Layout.SHIFTED,
    "labels": Layout.UNSHIFTED,
    "targets": Layout.SHIFTED,
}
PER_TOKEN_FIELDS = ("loss_mask", "attention_mask", "position_ids")
PADDING_MASK = "is_padding"  # the opposite of an attention mask


@dataclass
class TokenBatch:
    """Matrices are int32, contiguous and shaped like `ids`."""

    ids: Array
    fed: int  # how many columns the model was given; later ones can only be targets
    labels: Array | None = None
    layout: Layout = Layout.UNSHIFTED
    layout_known: bool = False
    row_terms: Array | None = None  # loss terms of each row, where labels are not per token
    loss_mask: Array | None = None
    attention_mask: Array | None = None
    position_ids: Array | None = None
    spans: Spans | None = None
    certain: bool = True  # False where the tokens may have been altered on the way to the model
    notes: frozenset[Note] = frozenset()

    @property
    def labelled(self) -> bool:
        return self.labels is not None or self.row_terms is not None


@dataclass
class ExampleBatch:
    """Examples that are not tokens. Each counts as one."""

    size: int
    units: Array | None = None  # int64, one per example
    names: Any = None  # an Arrow array of strings, beside `units`
    spans: Spans | None = None  # any other way of naming them
    certain: bool = True
    notes: frozenset[Note] = frozenset()


def token_batch(arrays: Mapping[str, Array]) -> TokenBatch:
    """Check that the fields fit together, and flatten them to rows."""
    shape = arrays["input_ids"].shape
    ids = _rows(arrays["input_ids"])
    batch = TokenBatch(ids, fed=ids.shape[1])
    field = next((name for name in LABEL_FIELDS if name in arrays), None)
    if field is not None:
        _read_labels(batch, field, arrays[field], shape)
    for name in PER_TOKEN_FIELDS:
        if name in arrays:
            setattr(batch, name, _per_token(name, arrays[name], shape))
    if PADDING_MASK in arrays and batch.attention_mask is None:
        batch.attention_mask = _per_token(PADDING_MASK, arrays[PADDING_MASK] == 0, shape)
    return batch


def _read_labels(batch: TokenBatch, field: str, labels: Array, shape: tuple[int, ...]) -> None:
    rows = len(batch.ids)
    if labels.dtype.kind != "f" and labels.size == batch.ids.size:
        batch.labels = _rows(labels.reshape(shape))
        batch.layout, batch.layout_known = LABEL_FIELDS[field], field == "shift_labels"
    elif labels.dtype.kind == "f" and (labels.size == 1 or len(labels) == rows):
        batch.row_terms = np.ones(rows, np.int64)
    elif labels.size == rows:
        batch.row_terms = (labels.reshape(rows) >= 0).astype(np.int64)
    else:
        raise ExposureError(
            f"input_ids has shape {shape} but {field} has shape {labels.shape}. Labels must be one "
            "per token or one per row. Pass read_batch= to line them up; for an encoder-decoder "
            "model, let it join source and target into one row."
        )


def _per_token(name: str, values: Array, shape: tuple[int, ...]) -> Array:
    if values.dtype.kind == "f":
        if name == "attention_mask" and values.min(initial=0) < 0:
            raise ExposureError(
                "attention_mask is additive (it has negative values), so padding cannot be read "
                "from it. Pass read_batch= to give a mask of 1 for tokens and 0 for padding."
            )
        values = values if name == "position_ids" else values != 0
    if values.shape != shape:
        if values.shape not in ((shape[-1],), (1, shape[-1])):
            raise ExposureError(
                f"input_ids has shape {shape} but {name} has shape {values.shape}. "
                f"Pass read_batch= to give {name} one value per token, or to leave it out."
            )
        values = np.broadcast_to(values, shape).copy()
    return _rows(values)


def _rows(values: Array) -> Array:
    rows = int(np.prod(values.shape[:-1])) if values.ndim != 2 else len(values)
    return np.ascontiguousarray(values, np.int32).reshape(rows, values.shape[-1])
