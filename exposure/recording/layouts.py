"""Batches of Megatron and torchtitan, under the names that the recorder reads."""

from collections.abc import Mapping
from typing import Any

import torch

from ..lineage.batch import PADDING_MASK

# Both shift their labels. As `targets` they are expected to, and their values still decide.
_RENAMED = {
    "tokens": "input_ids",
    "input": "input_ids",
    "labels": "targets",
    "positions": "position_ids",
    "padding_mask": PADDING_MASK,
}


def in_usual_layout(batch: Any) -> Any:
    """`batch` itself unless it is one of theirs. No tensor is touched."""
    named = batch
    if hasattr(type(batch), "as_input_dict"):
        named = batch.as_input_dict()
    elif isinstance(batch, list | tuple) and len(batch) == 2 and isinstance(batch[0], Mapping):
        named = {**batch[0], "labels": batch[1]}
    if not isinstance(named, Mapping) or "input_ids" in named:
        return batch
    ids, labels = named.get("tokens", named.get("input")), named.get("labels")
    if not isinstance(ids, torch.Tensor) or ids.is_floating_point() or ids.ndim > 2:
        return batch
    if getattr(labels, "shape", None) != ids.shape:
        return batch
    # Megatron's attention mask is the causal one, and says nothing of padding.
    return {
        _RENAMED.get(name, name): value
        for name, value in named.items()
        if name != "attention_mask" or getattr(value, "shape", None) == ids.shape
    }
