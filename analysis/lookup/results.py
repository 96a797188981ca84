"""What the look-ups' results share."""

import json
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa


@dataclass(frozen=True, kw_only=True)
class Result:
    def to_json(self) -> str:
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return json.dumps(plain(public), indent=2)


def plain(value: Any) -> Any:
    """JSON has no decimals, and no NaN, which a loss may well be."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def schema(**types: str | pa.DataType) -> pa.Schema:
    """So that a table has its columns even when it has no rows."""
    return pa.schema(list(types.items()))
