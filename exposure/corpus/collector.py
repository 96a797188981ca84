"""Takes documents from the readers, and notes where their tokens lie and what they are called."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import ExposureError
from ..kernels import Array
from .files import stamp
from .stored import LABELS, OWN_TOKENS

MAX_TOKEN_ID = (1 << 24) - 1  # far above any vocabulary, and far below what a wrong width gives
MAX_DOCUMENTS, MAX_POSITIONS = (1 << 31) - 2, 1 << 37
_SAMPLE = 1 << 12  # tokens of each run, for the corpus's entropy

_LABELS = pa.schema([("name", pa.string())])


@dataclass
class Documents:
    """A run of documents that lie end to end."""

    tokens: Array
    ends: Array  # offsets into `tokens`; the last is its length
    file: Path | None = None  # where `tokens` can stay, at the byte `offset`
    offset: int = 0
    is_stream: bool = False  # delimiters are as stored: the last document may just be cut short
    names: pa.Array | None = None
    sources: pa.Array | None = None  # by document


class Collector:
    def __init__(self, folder: Path, closing: ExitStack) -> None:
        self._tokens = closing.enter_context(open(folder / OWN_TOKENS, "wb"))  # noqa: SIM115
        self._starts = closing.enter_context(open(folder / "starts", "wb"))  # noqa: SIM115
        self._source_runs = closing.enter_context(open(folder / "sources", "wb"))  # noqa: SIM115
        writer = pq.ParquetWriter(
            folder / LABELS, _LABELS, compression="zstd", use_dictionary=False
        )
        self._labels = closing.enter_context(writer)
        self._starts.write(bytes(8))
        self.documents = self.positions = self.largest_id = 0
        self.files: dict[Path, int] = {}  # numbered from 1; 0 is the index's own
        self.stamps: dict[Path, tuple[int, int]] = {}  # as each file was when first read
        self.extents: list[list[int]] = []  # first document, file, byte offset, width, is listed
        self.inputs: list[dict[str, Any]] = []
        self.sources: dict[str, int] = {}
        self.last_tokens: Counter[int] = Counter()
        self.sample = np.zeros(1 << 16, np.int64)
        self._extent_stop = self._named = 0

    def read(self, runs: Iterator[Documents], name: str, source: str) -> Iterator[int]:
        """Yields the tokens of each run as it is taken."""
        self.inputs.append({"name": name, "first_document": self.documents})
        for run in runs:
            if len(run.ends):
                self._add(run, name, source)
                yield len(run.tokens)

    def _add(self, run: Documents, name: str, source: str) -> None:
        largest = checked_largest_id(run.tokens, name)
        self.largest_id = max(self.largest_id, largest)
        if self.documents + len(run.ends) > MAX_DOCUMENTS or (
            self.positions + len(run.tokens) > MAX_POSITIONS
        ):
            raise ExposureError(
                f"With {name} the corpus passes {MAX_DOCUMENTS:,} documents or {MAX_POSITIONS:,} "
                "tokens, the most that one index holds. Index only what the run draws on."
            )
        self._place(run, largest)
        ends = run.ends.astype(np.int64)
        self._starts.write((ends + self.positions).data)
        if run.names is not None:
            self._name(run.names)
        self._note_sources(run.sources, source)
        self._take_samples(run.tokens, ends)
        self.documents += len(ends)
        self.positions += len(run.tokens)

    def _place(self, run: Documents, largest: int) -> None:
        tokens, file, offset = run.tokens, 0, self._tokens.tell()
        if run.file is None:
            tokens = np.ascontiguousarray(tokens, np.min_scalar_type(largest))
            self._tokens.write(tokens.data)
        else:
            file, offset = self.files.setdefault(run.file, len(self.files) + 1), run.offset
            if run.file not in self.stamps:
                self.stamps[run.file] = stamp(run.file)
        extent = [self.documents, file, offset, tokens.itemsize, int(not run.is_stream)]
        latest = self.extents[-1] if self.extents else None
        if not latest or [latest[1], self._extent_stop, *latest[3:]] != extent[1:]:
            self.extents.append(extent)
        self._extent_stop = offset + tokens.nbytes

    def _name(self, names: pa.Array) -> None:
        unnamed = self.documents - self._named
        self._labels.write_table(pa.table([pa.nulls(unnamed, pa.string())], schema=_LABELS))
        self._labels.write_table(pa.table([names.cast(pa.string())], schema=_LABELS))
        self._named = self.documents + len(names)

    def _note_sources(self, given: pa.Array | None, default: str) -> None:
        """As pairs: the first document of a run that shares a source, and the source's number."""
        names = pa.array([default]) if given is None else given.cast(pa.string()).fill_null(default)
        encoded = pc.dictionary_encode(names)
        known = [self.sources.setdefault(n, len(self.sources)) for n in encoded.dictionary.tolist()]
        numbers = np.array(known)[encoded.indices.to_numpy()]
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
        pairs = np.column_stack([firsts + self.documents, numbers[firsts]])
        self._source_runs.write(pairs.astype(np.int32).data)

    def _take_samples(self, tokens: Array, ends: Array) -> None:
        np.add.at(self.sample, tokens[:: len(tokens) // _SAMPLE + 1].astype(np.uint16), 1)
        if self.last_tokens.total() < _SAMPLE:
            filled = ends[np.diff(ends, prepend=0) > 0][:_SAMPLE]
            self.last_tokens.update(tokens[filled - 1].tolist())


def checked_largest_id(tokens: Array, name: str) -> int:
    largest = int(tokens.max(initial=0))
    least = int(tokens.min(initial=0)) if tokens.dtype.kind == "i" else 0
    if least < 0 or largest > MAX_TOKEN_ID:
        raise ExposureError(
            f"{name} holds the value {least if least < 0 else largest:,}, but token ids run from 0 "
            f"to {MAX_TOKEN_ID:,}. Check --dtype, or that these are input ids and not labels."
        )
    return largest
