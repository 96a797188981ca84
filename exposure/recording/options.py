"""Checks the Recorder's options, and turns them into manifest columns and conventions."""

import argparse
import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from .. import __version__
from ..checks import whole_number
from ..errors import ExposureError
from ..hashing import CANONICALISATION
from ..lineage.batch import Layout
from ..lineage.digest import Conventions

_LAYOUTS = {layout.name.lower(): layout for layout in Layout}
_IDENTITIES = ("document", "passage", "example")


def manifest_columns(
    facts: Mapping[str, Any], counts: Mapping[str, Any], flops_per_token: Any, config: Any
) -> dict[str, Any]:
    """`counts` override what the model says of itself."""
    columns = {**facts, **{k: whole_number(k, v) for k, v in counts.items() if v is not None}}
    if flops_per_token is not None:
        if not isinstance(flops_per_token, Real) or not 0 < float(flops_per_token) < math.inf:
            raise ExposureError(f"flops_per_token is {flops_per_token!r}. Pass a positive number.")
        columns["flops_per_token"] = float(flops_per_token)
    plain = _plain({} if config is None else config)
    if not isinstance(plain, dict):
        raise ExposureError(
            f"config is a {type(config).__name__}. Pass a mapping, a dataclass or a Namespace."
        )
    for name in ("tokenizer", "mixture", "heldout"):
        columns[f"{name}_hash"] = _hash(plain[name]) if name in plain else facts.get(f"{name}_hash")
    return columns | {
        "canonicalisation_hash": _hash(CANONICALISATION),
        "config": json.dumps(plain),
        "exposure_version": __version__,
    }


def conventions(
    manifest: Mapping[str, Any], ignore_index: int, label_layout: str | None, identity: str | None
) -> Conventions:
    for name, value, choices in (
        ("label_layout", label_layout, tuple(_LAYOUTS)),
        ("identity", identity, _IDENTITIES),
    ):
        if value is not None and value not in choices:
            raise ExposureError(f"{name} is {value!r}. Pass one of {choices}, or leave it out.")
    if not isinstance(ignore_index, Integral):
        raise ExposureError(
            f"ignore_index is {ignore_index!r}. Pass the label that the loss skips."
        )
    ids = {k: manifest[k] for k in ("eos_id", "bos_id", "pad_id") if manifest.get(k) is not None}
    layout = None if label_layout is None else _LAYOUTS[label_layout]
    return Conventions(**ids, ignore_index=int(ignore_index), layout=layout, identity=identity)


def passage_window(given: Any) -> int | None:
    if given is not None and not 8 <= whole_number("passage_window", given) <= 1024:
        raise ExposureError(f"passage_window is {given}. Pass 8 to 1,024 tokens, or leave it out.")
    return None if given is None else int(given)


def _plain(value: Any) -> Any:
    """`value` as strict JSON holds it."""
    if isinstance(value, argparse.Namespace):
        value = vars(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=str)
    if value is None or isinstance(value, str | int):
        return value
    return value if isinstance(value, float) and math.isfinite(value) else str(value)


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
