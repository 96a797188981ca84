"""Finds the fields that matter in whatever a loader yields. Runs on the training thread."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..errors import ExposureError
from ..ledger.notes import Note
from ..lineage.batch import LABEL_FIELDS, PADDING_MASK, PER_TOKEN_FIELDS, ExampleBatch, Spans
from .layouts import in_usual_layout

TOKEN_FIELDS = frozenset(["input_ids", *LABEL_FIELDS, *PER_TOKEN_FIELDS, PADDING_MASK])
# Beside these, equal text does not make an equal example.
MEDIA_FIELDS = frozenset(["pixel_values", "pixel_values_videos", "input_features", "input_values"])

_TOKEN_TYPES = frozenset(
    [torch.int64, torch.int32, torch.int16, torch.uint8, torch.uint16, torch.uint32, torch.int8]
)
_NO_NOTES: frozenset[Note] = frozenset()


@dataclass(slots=True)
class TokenFields:
    arrays: Any  # tensors by name, until the channel swaps them for a snapshot
    spans: Spans | None = None
    notes: frozenset[Note] = _NO_NOTES
    address: int = 0  # of input_ids; tells apart batches with equal content


@dataclass(slots=True)
class ExampleFields:
    batch: ExampleBatch
    data: torch.Tensor | None  # the largest tensor, by which a forward is matched to its batch
    evident: bool  # False for a mapping, whose keys may hide tokens under another name


Fields = TokenFields | ExampleFields


def find_fields(batch: Any, as_examples: bool, spans: Any = None, ids: Any = None) -> Fields:
    batch = batch if as_examples else in_usual_layout(batch)
    is_mapping = type(batch) is dict or isinstance(batch, Mapping)
    if is_mapping:
        spans = batch.get("spans") if spans is None else spans
        ids = batch.get("example_ids") if ids is None else ids
    if spans is not None:
        spans = _copy_spans(spans)
    if not as_examples:
        tokens = _mapped_tokens(batch) if is_mapping else _positional_tokens(batch)
        if tokens is not None:
            if ids is not None:
                raise ExposureError(
                    "Example ids were given for a batch of tokens, where overlapping windows would "
                    "pass as unique. Give spans instead, or identity='example' to count rows."
                )
            tokens.spans = spans
            return tokens
    return _examples(batch, as_examples, is_mapping, spans, ids)


def holds_tokens(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.dtype in _TOKEN_TYPES and value.ndim in (1, 2) and not value.is_nested
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.ndim in (1, 2)


def as_tensor(name: str, value: Any) -> torch.Tensor:
    try:
        return torch.as_tensor(np.array(value))
    except (TypeError, ValueError, RuntimeError):
        raise ExposureError(
            f"{name} is {describe(value)}, which is not one rectangular array. Pad its rows to one "
            "length, or pass read_batch= to convert it."
        ) from None


def unknown_batch(batch: Any) -> ExposureError:
    return ExposureError(
        f"Cannot read a batch that is {describe(batch)}. A batch is a mapping with input_ids, an "
        "(inputs, targets) pair, or a tensor of token ids. Pass read_batch=, a function that turns "
        "yours into one of these, or identity='example' if it is not tokens."
    )


def describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a mapping with keys {list(value)!r:.200}"
    if isinstance(value, torch.Tensor | np.ndarray):
        return f"a {value.dtype} array of shape {tuple(value.shape)}"
    sized = f" of {len(value)} items" if isinstance(value, list | tuple) else ""
    return f"a {type(value).__name__}{sized}"


def _mapped_tokens(batch: Mapping[str, Any]) -> TokenFields | None:
    if batch.get("input_ids") is None:
        return None
    arrays = {}
    notes = _NO_NOTES
    for name, value in batch.items():
        if value is None or (name == "targets" and not isinstance(value, torch.Tensor)):
            continue  # "targets" is also a common name for raw text
        if name in TOKEN_FIELDS:
            arrays[name] = value if isinstance(value, torch.Tensor) else _listed(name, value)
        elif name in MEDIA_FIELDS:
            notes = frozenset([Note.UNHASHED_INPUTS])
    ids = arrays["input_ids"]
    if ids.dtype not in _TOKEN_TYPES or not ids.ndim or ids.is_nested:
        raise ExposureError(
            f"input_ids has type {ids.dtype} and {ids.ndim} dimensions, but it must be plain rows "
            "of integers. Pass read_batch= to convert it."
        )
    return TokenFields(arrays, None, notes)


def _listed(name: str, value: Any) -> torch.Tensor:
    if isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
        # The default collate function turns lists of ints into one tensor for each column.
        raise ExposureError(
            f"{name} is a list of tensors, which may be rows or columns. Have the dataset return "
            "tensors, or pass read_batch= to stack them into rows."
        )
    return as_tensor(name, value)


def _positional_tokens(batch: Any) -> TokenFields | None:
    items = batch if isinstance(batch, list | tuple) else (batch,)
    if not 1 <= len(items) <= 2 or not holds_tokens(items[0]):
        return None
    return TokenFields(
        {
            name: value if isinstance(value, torch.Tensor) else as_tensor(name, value)
            for name, value in zip(("input_ids", "targets"), items, strict=False)
        }
    )


def _examples(
    batch: Any, as_examples: bool, is_mapping: bool, spans: Spans | None, ids: Any
) -> ExampleFields:
    arrays = _arrays_in(batch)
    data = max(arrays, key=lambda array: np.prod(array.shape), default=None)
    named = ids is not None or spans is not None
    if not as_examples and ids is None:
        maybe_tokens = any(holds_tokens(a) and a.ndim == 2 and a.shape[1] > 1 for a in arrays)
        if data is None or holds_tokens(data) or (maybe_tokens and data.ndim < 3):
            raise unknown_batch(batch)
    if is_mapping and "inputs_embeds" in batch and not as_examples:
        raise unknown_batch(batch)
    found = _named_examples(ids) if ids is not None else ExampleBatch(_size(batch), spans=spans)
    if ids is not None and arrays and found.size != _size(batch):
        raise ExposureError(
            f"The batch has {_size(batch)} examples, but {found.size} ids were given. "
            "Give one id for each example."
        )
    tensor = data if data is None or isinstance(data, torch.Tensor) else as_tensor("data", data)
    return ExampleFields(found, tensor, evident=as_examples or named or not is_mapping)


def _named_examples(ids: Any) -> ExampleBatch:
    # Ids on a device are the one thing read at once: nothing can be counted without them.
    ids = ids.tolist() if hasattr(ids, "tolist") else list(ids)
    if all(type(unit) is int and -(1 << 63) <= unit < 1 << 63 for unit in ids):
        return ExampleBatch(len(ids), units=np.array(ids, np.int64))
    return ExampleBatch(len(ids), spans=[[(unit, 0, 1)] for unit in ids])


def _size(batch: Any) -> int:
    """How many examples a batch holds: the length that its top-level fields agree on."""
    if isinstance(batch, torch.Tensor | np.ndarray) and batch.ndim:
        return len(batch)
    fields = _children(batch)
    sizes = {len(f) for f in fields if isinstance(f, torch.Tensor | np.ndarray) and f.ndim}
    if not sizes:
        # Several views of each example, or detection-style lists with one item for each.
        lists = {len(f) for f in fields if isinstance(f, list | tuple)}
        sizes = lists or {len(array) for array in _arrays_in(batch)}
    if len(sizes) != 1:
        raise ExposureError(
            f"Cannot tell how many examples are in a batch that is {describe(batch)}: its fields "
            f"have lengths {sorted(sizes)}. Pass read_batch= to pick the one with a row for each."
        )
    return sizes.pop()


def _arrays_in(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor | np.ndarray):
        numeric = isinstance(value, torch.Tensor) or value.dtype.kind in "biuf"
        return [value] if value.ndim and numeric else []
    return [array for child in _children(value) for array in _arrays_in(child)]


def _children(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []


def _copy_spans(spans: Any) -> Spans:
    """A packer may reuse its lists."""
    rows = spans.tolist() if hasattr(spans, "tolist") else spans
    try:
        return [list(map(tuple, row)) for row in rows]
    except TypeError:
        raise ExposureError(
            f"spans is {spans!r:.80}. Give one list for each row, holding that row's "
            "(unit, start, stop) ranges: [[(unit, start, stop), ...], ...]."
        ) from None
