"""A writer's manifest file, and the copy that stands in for it when it is lost."""

import io
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ExposureError
from .files import footer_notes, is_intact, parquet_writer
from .schema import MANIFEST, require_readable

_TIMES = ("started", "ended")


class Manifest(NamedTuple):
    row: dict[str, Any]
    parts: int | None  # how many the writer left; None while it may add more
    checked: bool  # its files have checksums, and it keeps a journal until `parts` is known


def utc_now() -> datetime:
    return datetime.now(timezone.utc).replace(tzinfo=None)


def write_manifest(path: Path, row: Mapping[str, Any], parts: int | None) -> None:
    with parquet_writer(path, MANIFEST, {"parts": parts}) as writer:
        writer.write_table(pa.Table.from_pylist([dict(row)], MANIFEST))


def read_manifest(path: Path, ledger: object) -> Manifest | None:
    """None if it is missing or damaged."""
    try:
        return parse_manifest(path.read_bytes(), ledger)
    except OSError:
        return None


def parse_manifest(data: bytes, ledger: object) -> Manifest | None:
    intact = is_intact(io.BytesIO(data))
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        [row] = file.read(use_threads=False).to_pylist()
        version = row["format_version"]
        # A newer format may check itself in another way. Damage would not alter both copies.
        if intact or version == file.metadata.row_group(0).column(0).statistics.max:
            require_readable(version, ledger)
        if intact is False or (intact is None and version != 1):
            return None
        return Manifest(row, footer_notes(file.metadata, "parts").get("parts"), bool(intact))
    except ExposureError:
        raise
    except Exception:  # Damaged bytes can fail in any way.
        return None


def to_copy(row: Mapping[str, Any]) -> dict[str, Any]:
    """For JSON. The user's config may be large or private, and no count depends on it."""
    [plain] = pa.Table.from_pylist([{**row, "config": "{}"}], MANIFEST).to_pylist()
    return dict(plain) | {name: plain[name].isoformat() for name in _TIMES if plain[name]}


def from_copy(copy: Mapping[str, Any]) -> dict[str, Any]:
    return {**copy, **{name: datetime.fromisoformat(copy[name]) for name in _TIMES if copy[name]}}
