"""Tables with a document in each row, as tokens or as text: Arrow and Parquet."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import ExposureError
from ...memory import map_file
from ..collector import Documents
from .in_place import file_bytes
from .options import ReadOptions

_CONTENT_NAMES = ("input_ids", "tokens", "token_ids", "text", "content")
MASK = "attention_mask"
_TEXTS_A_RUN = 1024
_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class Columns(NamedTuple):
    content: str
    name: str | None
    source: str | None
    mask: str | None

    def wanted(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self)))


def choose_columns(where: object, names: Sequence[str], options: ReadOptions) -> Columns:
    content = options.column or next((name for name in _CONTENT_NAMES if name in names), None)
    for option, wanted in (
        ("--column", content or " or ".join(_CONTENT_NAMES)),
        ("--name-column", options.name_column),
        ("--source-column", options.source_column),
    ):
        if wanted is not None and wanted not in names:
            raise ExposureError(
                f"{where} has no column {wanted}. It has {list(names)!r:.200}: name one with "
                f"{option}."
            )
    name = options.name_column or ("id" if "id" in names else None)
    mask = MASK if content == "input_ids" and MASK in names else None
    return Columns(str(content), name, options.source_column, mask)


def read_arrow(path: Path, options: ReadOptions) -> Iterator[Documents]:
    data, mapping = file_bytes(path), map_file(path)
    with _named(path, "Arrow"):
        if data[:6].tobytes() == b"ARROW1":
            reader = pa.ipc.open_file(mapping)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(mapping)
            # Arrow itself takes a stream that is cut between two batches for whole.
            if data[-8:].tobytes() != _END_OF_STREAM:
                raise pa.ArrowInvalid("it lacks the marker that ends a stream")
        columns = choose_columns(path, reader.schema.names, options)
        for run in table_runs(path, batches, columns, options):
            offset = run.tokens.ctypes.data - mapping.address
            if 0 <= offset < mapping.size:
                run.file, run.offset = path, offset
            yield run


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Documents]:
    with (
        _named(path, "Parquet"),
        pq.ParquetFile(path, buffer_size=1 << 20, page_checksum_verification=True) as file,
    ):
        columns = choose_columns(path, file.schema_arrow.names, options)
        batches = file.iter_batches(4096, columns=columns.wanted())
        yield from table_runs(path, batches, columns, options)


def table_runs(
    where: object, batches: Iterable[pa.RecordBatch], columns: Columns, options: ReadOptions
) -> Iterator[Documents]:
    for batch in batches:
        for name in columns.wanted():
            batch[name].validate(full=True)  # or damaged offsets would be followed
        content = batch[columns.content]
        if pa.types.is_dictionary(content.type):
            content = content.dictionary_decode()
        is_text = content.type in (pa.string(), pa.large_string(), pa.string_view())
        step = _TEXTS_A_RUN if is_text else max(len(batch), 1)
        for first in range(0, len(batch), step):
            part = content.slice(first, step)
            if part.null_count:
                raise ExposureError(
                    f"{where} has a row with no {columns.content}. Remove such rows."
                )
            run = text_run(where, part.to_pylist(), options) if is_text else list_run(where, part)
            if columns.mask and not is_text:
                run = _unpadded(where, run, batch[columns.mask])
            run.names, run.sources = (
                None if name is None else _labels(batch[name].slice(first, step))
                for name in (columns.name, columns.source)
            )
            yield run


def text_run(where: object, texts: list[str], options: ReadOptions) -> Documents:
    if options.encoder is None:
        raise ExposureError(
            f"{where} holds text. Pass --tokenizer, with the one that the run uses."
        )
    try:
        encoded = options.encoder.encode(texts)
    except Exception as error:  # the only type that `tokenizers` raises
        raise ExposureError(
            f"The tokenizer fails on {where} ({error}). Pass the one that the run uses."
        ) from None
    return list_run(where, encoded)


def list_run(where: object, lists: pa.Array) -> Documents:
    is_list = isinstance(lists, _LISTS)
    values = lists.flatten() if is_list else None
    if values is not None and not len(values):
        values = pa.array([], pa.uint8())
    if values is None or not pa.types.is_integer(values.type) or values.null_count:
        raise ExposureError(
            f"{where} has documents of type {lists.type}. Each must be a flat list of token ids "
            "with no nulls, or text. If another column holds them, pass --column."
        )
    ends = lists.value_lengths().to_numpy().cumsum(dtype="int64")
    return Documents(values.to_numpy(), ends)


def mask_misfit(where: object) -> ExposureError:
    return ExposureError(
        f"{where} has an {MASK} that is not one flag for each token, so padding cannot be told "
        "from text. Correct it, or leave it out."
    )


def _unpadded(where: object, run: Documents, masks: pa.Array) -> Documents:
    if not isinstance(masks, _LISTS) or masks.null_count or masks.flatten().null_count:
        raise mask_misfit(where)
    flags = masks.flatten().to_numpy(zero_copy_only=False)
    ends = masks.value_lengths().to_numpy().cumsum(dtype="int64")
    if flags.dtype.kind not in "biuf" or not np.array_equal(ends, run.ends):
        raise mask_misfit(where)
    if flags.all():
        return run
    kept = np.flatnonzero(flags)
    return Documents(run.tokens[kept], np.searchsorted(kept, ends))


def _labels(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        return pa.array([None if value is None else str(value) for value in values.to_pylist()])


@contextmanager
def _named(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ExposureError(
            f"{path} is cut short, or is not {kind} ({cause}). Copy it again, or give it its "
            "right ending."
        ) from None
