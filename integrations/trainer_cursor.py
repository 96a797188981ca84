"""Where a Trainer's weights stand in a ledger: in its checkpoints, and between calls of `train`."""

import json
import os
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

Cursor = dict[str, Any]

# In `stateful_callbacks`, the one part of trainer_state.json where an untracked Trainer accepts
# a name that it does not know.
_KEY = "exposure"


@dataclass
class Position:
    cursor: Cursor | None = None  # where training stopped; None for weights not trained here
    best: Cursor | None = None  # the earlier step that the weights were then put back to
    early_losses: list[tuple[str, float]] = field(default_factory=list)  # before any training


_positions: weakref.WeakKeyDictionary[torch.nn.Module, dict[str, Position]]
_positions = weakref.WeakKeyDictionary()


def position_of(model: torch.nn.Module, path: str | os.PathLike[str]) -> Position:
    """It follows the weights: a second Trainer on them continues, and a new model starts anew."""
    ledger = os.fspath(path) if "://" in os.fspath(path) else os.path.realpath(path)
    # DDP, FSDP, torch.compile and PEFT wrap or replace the root, but keep the layers.
    known = (_positions.get(layer, {}).get(ledger) for layer in model.modules())
    position = next(filter(None, known), Position())
    for layer in model.modules():
        # A frozen base does not learn, so a new adapter on it is a new run.
        if any(parameter.requires_grad for parameter in layer.parameters(recurse=False)):
            _positions.setdefault(layer, {})[ledger] = position
    return position


def keep_cursor(state: Any, cursor: Cursor) -> None:
    state.stateful_callbacks[_KEY] = {"cursor": cursor, "global_step": state.global_step}


def restored_cursor(state: Any) -> Cursor | None:
    """The cursor of the checkpoint that a TrainerState was loaded from, if it has one."""
    return _cursor(vars(state))


def saved_cursor(checkpoint: str) -> Cursor | None:
    try:
        return _cursor(json.loads(Path(checkpoint, "trainer_state.json").read_bytes()))
    except OSError:  # then the trainer has not loaded it either
        return None


def _cursor(state: Mapping[str, Any]) -> Cursor | None:
    kept = (state.get("stateful_callbacks") or {}).get(_KEY)
    if kept is None:
        return None
    # An untracked launch copies the entry into its own checkpoints. Its steps become a gap.
    unrecorded = state["global_step"] - kept["global_step"]
    return {**kept["cursor"], "step": kept["cursor"]["step"] + unrecorded}
