"""An index folder: what index.json says, and its files mapped for the kernels."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import ExposureError
from ..kernels import Array
from ..memory import expect_random_access, map_file
from .files import glance, locate
from .layout import ARRAYS, INDEX, SETTINGS, TABLE_SIZES, TABLES, Record

FORMAT_VERSION = 1
DESCRIPTION, OWN_TOKENS, LABELS = "index.json", "tokens.bin", "documents.parquet"
CLUSTERS = "clusters.parquet"  # added later, if at all, so index.json does not list it
_KEYS = {*SETTINGS, "extents", "files", "hash", "inputs", "largest_id", "own_files", "sources"}
_KEYS |= {"tables", "tokenizer"}

Description = dict[str, Any]


def read_description(folder: Path) -> Description:
    try:
        description: Description = json.loads((folder / DESCRIPTION).read_text(encoding="utf-8"))
        version = description["exposure_corpus_format"]
        if version <= FORMAT_VERSION and not description.keys() >= _KEYS:
            raise KeyError
    except (OSError, ValueError, KeyError, TypeError):
        cause = "it does not exist" if not folder.exists() else f"it has no readable {DESCRIPTION}"
        raise ExposureError(
            f"{folder} is not a corpus index: {cause}. Build one with "
            "`exposure index FILES -o FOLDER`, or with Corpus.build."
        ) from None
    if version > FORMAT_VERSION:
        raise ExposureError(
            f"{folder} has index format {version}, but this version of exposure knows only "
            f"formats up to {FORMAT_VERSION}. Upgrade exposure-ledger."
        )
    return description


def require_whole(folder: Path, description: Description) -> None:
    for name, known in description["own_files"].items():
        if not (folder / name).is_file() or glance(folder / name) != known:
            raise ExposureError(
                f"{folder / name} is missing or damaged. Copy the index again, or rebuild it."
            )


class MappedIndex:
    """Keeps alive the memory that `record` points into. Processes share it through the kernel."""

    def __init__(self, folder: Path, description: Description, token_files: Sequence[Path]) -> None:
        self._folder = folder
        self.records = np.zeros(1, INDEX)
        self.record: Record = self.records[0]
        self._tokens = [map_file(path) for path in token_files]
        self._own: dict[str, pa.Buffer] = {}
        self.attach("starts")
        first, file, offset, width, adds_eos = np.array(description["extents"], np.int64).T
        addresses = np.array([tokens.address for tokens in self._tokens], np.int64)[file] + offset
        origins = addresses - self.array("starts")[first] * width
        self._extents = np.column_stack([first, origins, width, adds_eos])
        self.record["extents"], self.record["extent_count"] = self._extents.ctypes.data, len(first)
        for name in SETTINGS:
            self.record[name] = description[name]

    @classmethod
    def open(cls, folder: Path, description: Description, in_order: bool = False) -> "MappedIndex":
        """`in_order` leaves read-ahead on, for a pass over all the tokens."""
        files = [locate(known, folder) for known in description["files"]]
        index = cls(folder, description, [folder / OWN_TOKENS, *files])
        for name in ARRAYS.keys() - {"starts"}:
            index.attach(name)
        for name in TABLES:
            table = index.record[name]
            for part in ("buckets", "entries"):
                table[part] = index._map(f"{name}.{part}").address
            for size in TABLE_SIZES:
                table[size] = description["tables"][name][size]
        for mapping in () if in_order else (*index._tokens, *index._own.values()):
            expect_random_access(mapping)
        return index

    def attach(self, name: str) -> None:
        self.record[name] = self._map(name).address

    def array(self, name: str) -> Array:
        return np.frombuffer(self._own[name], ARRAYS[name])

    def _map(self, name: str) -> pa.Buffer:
        self._own[name] = map_file(self._folder / name)
        return self._own[name]
