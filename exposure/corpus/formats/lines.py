"""JSON Lines and text files, plain or compressed."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...errors import ExposureError
from ..collector import Documents
from .columns import MASK, Columns, choose_columns, text_run
from .in_memory import Row, in_groups, row_run, unpadded
from .options import ReadOptions

CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd"}


def read_json_lines(path: Path, options: ReadOptions) -> Iterator[Documents]:
    return _runs(path, _json_rows(path, options), options)


def read_text(path: Path, options: ReadOptions) -> Iterator[Documents]:
    """A line or paragraph leaves out the line break that ends it. Blank lines are no documents."""
    lines = _lines(path)
    if options.split == "file":
        texts: Iterable[str] = ["".join(lines)]
    elif options.split == "line":
        texts = (line.removesuffix("\n") for line in lines if line.strip())
    else:
        groups = groupby(lines, lambda line: bool(line.strip()))
        texts = ("".join(group).removesuffix("\n") for filled, group in groups if filled)
    return _runs(path, (Row(text) for text in texts), options)


def _runs(path: Path, rows: Iterable[Row], options: ReadOptions) -> Iterator[Documents]:
    for group in in_groups(rows):
        is_text = isinstance(group[0].content, str)
        texts = [row.content for row in group]
        yield row_run(path, group, text_run(path, texts, options) if is_text else None)


def _json_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    columns: Columns | None = None
    kind: type | None = None
    for number, line in enumerate(_lines(path), 1):
        if line.isspace():
            continue
        record = _record(path, number, line)
        columns = columns or choose_columns(path, list(record), options)
        content = record.get(columns.content)
        kind = kind or type(content)
        if type(content) is not kind or kind not in (str, list):
            raise ExposureError(
                f"Line {number:,} of {path} has {json.dumps(content):.60} as its "
                f"{columns.content}. Every line needs text there, or every line a list of ids. "
                "If another field holds them, pass --column."
            )
        if isinstance(content, str) and not content.isascii():
            _require_unicode(path, number, content)
        if kind is list and columns.content == "input_ids":
            content = unpadded(f"Line {number:,} of {path}", content, record.get(MASK))
        yield Row(content, record.get(columns.name or "id"), record.get(columns.source))


def _record(path: Path, number: int, line: str) -> dict[Any, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = f"is cut short, or is not JSON ({getattr(error, 'msg', error)})"
    else:
        if isinstance(record, dict) or _are_ids(record):
            return record if isinstance(record, dict) else {"input_ids": record}
        cause = "is not a JSON object"
    raise ExposureError(f"Line {number:,} of {path} {cause}. Put one whole object on each line.")


def _are_ids(values: Any) -> bool:
    return isinstance(values, list) and all(type(value) is int for value in values)


def _require_unicode(path: Path, number: int, text: str) -> None:
    try:
        text.encode()
    except UnicodeError:
        raise ExposureError(
            f"Line {number:,} of {path} has half of a surrogate pair, which no tokenizer takes. "
            "Clean it as the run's own pipeline does."
        ) from None


def _lines(path: Path) -> Iterator[str]:
    codec = CODECS.get(path.suffix.lower())
    if not path.stat().st_size and codec:  # even no text takes some bytes to compress
        raise ExposureError(f"{path} is empty. Copy it again, or leave it out.")
    try:
        stream = pa.input_stream(str(path), codec, 1 << 20)
        with io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
            for line in text:
                if "\0" in line:
                    raise ExposureError(
                        f"{path} holds a NUL byte, so it is binary or not UTF-8. Save it as UTF-8 "
                        "text, or give it its right ending."
                    )
                yield line
    except UnicodeError:
        raise ExposureError(
            f"{path} is not UTF-8 text. Save it as UTF-8, or give it its right ending."
        ) from None
    except (OSError, pa.ArrowException) as error:
        raise ExposureError(
            f"{path} is cut short, or is not what its ending says ({error}). Copy it again, or "
            "rename it."
        ) from None
