"""What `plan` returns. docs/planning.md defines each field."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    law: str
    question: Row

    N: float = 0.0
    D_total: float = 0.0
    D_unique: float = 0.0
    epochs: float = 0.0
    C: float = 0.0
    cost: float = 0.0
    unspent: float = 0.0
    model: str | None = None
    steps: float | None = None
    loss: float
    low: float | None = None
    high: float | None = None
    intervals: dict[str, list[float | None]] = field(default_factory=dict)

    cheaper: Row | None = None
    ideal: Row | None = None
    models: list[Row] = field(default_factory=list)
    more_epochs: Row | None = None
    fresh_data: Row | None = None
    next_run: Row | None = None
    frontier: list[Row] = field(default_factory=list)

    supported: bool = True
    distances: dict[str, Row] = field(default_factory=dict)
    scenarios: list[Row] = field(default_factory=list)
    failed: bool = False
    cautions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2, allow_nan=False)

    def __str__(self) -> str:
        from .wording import summary

        return summary(self)

    def __repr__(self) -> str:
        from .wording import headline

        return f"<Plan: {headline(self)}>"


def plain(value: Any) -> Any:
    """Python's own types throughout, with None for what is not a finite number."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
