"""Documents that Python holds: sequences of ids, mappings, and datasets of either."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import ExposureError
from ..build import Input
from ..collector import Documents
from .columns import MASK, choose_columns, list_run, mask_misfit, table_runs
from .options import ReadOptions

_RUN_LENGTH, _RUN_ROWS = 1 << 20, 1 << 14


class Row(NamedTuple):
    content: Any  # text or token ids
    name: Any = None
    source: Any = None


def listed_inputs(documents: Any, must_last: bool = False) -> list[Input]:
    named = documents if isinstance(documents, Mapping) else {"corpus": documents}
    for given in () if "input_ids" in named else named.values():
        if isinstance(given, str | bytes) or hasattr(given, "__fspath__"):
            raise ExposureError(
                f"{given!r:.80} is a path or text, not tokenized documents. Use Corpus.from_files."
            )
    if must_last and any(isinstance(given, Iterator) for given in named.values()):
        raise ExposureError(
            "corpus is an iterator, which indexing would use up before training. Pass a list or a "
            "dataset, or index it first with Corpus.build."
        )
    if "input_ids" in named:  # columns, such as a tokenizer's output
        named = {"corpus": named}
    labelled = ((_label(name).decode(), given) for name, given in named.items())
    return [Input(name, name, _runs(given, name)) for name, given in labelled]


def unpadded(where: object, content: Any, mask: Any) -> Any:
    if mask is None or content is None:
        return content
    try:
        flags = np.asarray(mask)
        if flags.shape != (len(content),) or flags.dtype.kind not in "biuf":
            raise ValueError
        return content if flags.all() else np.asarray(content)[flags != 0]
    except (TypeError, ValueError):
        raise mask_misfit(where) from None


def in_groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    group: list[Row] = []
    length = 0
    for row in rows:
        group.append(row)
        length += len(row.content)
        if length >= _RUN_LENGTH or len(group) >= _RUN_ROWS:
            yield group
            group, length = [], 0
    if group:
        yield group


def row_run(where: object, rows: list[Row], tokenized: Documents | None = None) -> Documents:
    contents, names, sources = zip(*rows, strict=True)
    run = tokenized or _joined(where, contents)
    run.names, run.sources = (
        None
        if labels.count(None) == len(labels)
        else pa.array([None if label is None else _label(label) for label in labels], pa.string())
        for labels in (names, sources)
    )
    return run


def _label(value: Any) -> bytes:
    plain = value.tolist() if hasattr(value, "tolist") else value
    return str(plain).encode(errors="backslashreplace")


def _joined(where: object, contents: tuple[Any, ...]) -> Documents:
    try:
        if all(type(content) is list for content in contents):
            with suppress(pa.ArrowInvalid):  # NumPy knows more kinds of integer
                return list_run(where, pa.array(contents))
        arrays = [np.asarray(content) for content in contents if len(content)]
        tokens = np.concatenate(arrays or [np.empty(0, np.int64)], dtype=np.int64)
        if tokens.ndim != 1:
            raise ValueError("a document has more than one dimension")
    except ExposureError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise ExposureError(
            f"{where} has a document that is not a flat sequence of token ids ({error}). "
            "Tokenize each document into one list of integers."
        ) from None
    return Documents(tokens, np.cumsum([len(content) for content in contents]))


def _runs(documents: Any, where: str) -> Iterator[Documents]:
    if isinstance(documents, pa.Table) or _is_stored_as_arrow(documents):
        return _column_runs(documents, where)
    if isinstance(documents, Mapping) and "input_ids" in documents:
        documents = _by_row(documents, where)
    if hasattr(documents, "__len__") and not hasattr(documents, "__iter__"):
        # A map-style dataset need not raise IndexError at its end.
        documents = map(documents.__getitem__, range(len(documents)))
    if not isinstance(documents, Iterable):
        raise ExposureError(
            f"{where} is {documents!r:.60}. Pass an iterable of documents, each a list of ids."
        )
    return (row_run(where, group) for group in in_groups(_row(where, d) for d in documents))


def _column_runs(table: Any, where: str) -> Iterator[Documents]:
    names = table.column_names
    if "input_ids" not in names:
        raise ExposureError(f"{where} has no input_ids, only {names!r:.200}. Tokenize it first.")
    options = ReadOptions(source_column="source" if "source" in names else None)
    columns = choose_columns(where, names, options)
    if isinstance(table, pa.Table):
        return table_runs(where, table.to_batches(4096), columns, options)
    parts = table.select_columns(columns.wanted()).with_format("arrow").iter(4096)
    batches = (batch for part in parts for batch in part.combine_chunks().to_batches())
    return table_runs(where, batches, columns, options)


def _by_row(columns: Mapping[str, Any], where: str) -> Iterator[dict[str, Any]]:
    given = {key: columns[key] for key in ("input_ids", MASK, "id", "source") if key in columns}
    sizes = {
        len(column) if isinstance(column, Sized) and not isinstance(column, str) else None
        for column in given.values()
    }
    if len(sizes) > 1 or None in sizes:
        raise ExposureError(
            f"{where} is a mapping whose {', '.join(given)} are not lists of one length. Give each "
            "an entry for every document, or put a lone document in a list."
        )
    return (dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True))


def _is_stored_as_arrow(documents: Any) -> bool:
    """A Hugging Face dataset, whose rows are far faster to read by column."""
    kind = getattr(documents, "format", None)
    return isinstance(kind, dict) and kind.get("type") != "custom" and hasattr(documents, "iter")


def _row(where: str, document: Any) -> Row:
    row = Row(document)
    if isinstance(document, Mapping):
        content = unpadded(where, document.get("input_ids"), document.get(MASK))
        row = Row(content, document.get("id"), document.get("source"))
    if isinstance(row.content, bytes | bytearray):
        return row._replace(content=np.frombuffer(bytes(row.content), np.uint8))
    is_scalar = getattr(row.content, "ndim", 1) == 0 or not hasattr(row.content, "__len__")
    if is_scalar or isinstance(row.content, str):
        raise ExposureError(
            f"{where} has the document {document!r:.60}. Each must be a sequence of token ids, or "
            "a mapping with input_ids: tokenize text first, and put a lone document in a list."
        )
    # Rows wait to be grouped, and a generator may meanwhile refill the buffer that it yielded.
    content = row.content
    return row._replace(content=content.clone() if hasattr(content, "clone") else copy(content))
