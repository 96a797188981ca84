"""Reads documents back out of an index."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..kernels import Array, kernel
from .layout import Record
from .texts import text_of, token_of


def stored_names(labels: pa.Buffer, documents: Array) -> pa.ChunkedArray:
    """Null for a document that was given none. Only the row groups that hold them are read."""
    file = pq.ParquetFile(pa.BufferReader(labels))
    sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    ends = np.cumsum(sizes, dtype=np.int64)
    groups = np.searchsorted(ends, documents, "right")
    wanted = np.bincount(groups, minlength=len(sizes) + 1)[:-1] > 0
    names = file.read_row_groups(np.flatnonzero(wanted).tolist())["name"]
    left_out = np.append(0, np.cumsum(np.array(sizes, np.int64) * ~wanted))
    return names.take(pa.array(documents - left_out[groups], mask=groups == len(sizes)))


def documents_named(labels: pa.Buffer, name: str) -> list[int]:
    found, first = [], 0
    for batch in pq.ParquetFile(pa.BufferReader(labels)).iter_batches():
        found += [first + at for at in pc.indices_nonzero(pc.equal(batch["name"], name)).tolist()]
        first += len(batch)
    return found


@kernel
def document_tokens(index: Record, document: int, start: int, stop: int) -> Array:
    text = text_of(index, document)
    tokens = np.empty(max(min(stop, text.size) - start, 0), np.int32)
    for i in range(len(tokens)):
        tokens[i] = token_of(text, start + i)
    return tokens


@kernel
def document_lengths(index: Record, documents: Array) -> Array:
    lengths = np.empty(len(documents), np.int64)
    for i, document in enumerate(documents):
        lengths[i] = text_of(index, document).size
    return lengths
