"""Turns the paths that a user gives into inputs, each with its reader and its source."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...errors import ExposureError
from ..build import Input
from ..collector import Documents
from ..stored import DESCRIPTION
from .columns import read_arrow, read_parquet
from .lines import CODECS, read_json_lines, read_text
from .options import ReadOptions
from .paired import read_datatrove, read_megatron
from .streams import read_bin, read_npy

Reader = Callable[[Path, ReadOptions], Iterator[Documents]]

_BINARY: dict[str, Reader] = {
    ".bin": read_bin,
    ".npy": read_npy,
    ".idx": read_megatron,
    ".ds": read_datatrove,
    ".arrow": read_arrow,
    ".parquet": read_parquet,
}
_LINES: dict[str, Reader] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
    **dict.fromkeys((".txt", ".text", ".md"), read_text),
}
_COMPANIONS = (".ds.index", ".ds.metadata", ".ds.loss", ".csv.gz")  # a shell's * brings these too
_SHARD_NUMBER = re.compile(r"([-_.](of|\d+))+$")


def file_inputs(arguments: Sequence[str], options: ReadOptions) -> list[Input]:
    """An argument is a file or a folder, perhaps after `SOURCE=`."""
    given = [_parse(argument) for argument in arguments]
    found = {file: (source, path) for source, path in given for file in _files(path)}
    if not found:
        raise ExposureError("No file to index is given. Name the token files themselves.")
    root = Path(os.path.commonpath([path.parent for _, path in given]))
    return [
        Input(
            file.relative_to(root).as_posix(),
            source or _source(path, root),
            _checked_runs(file, options),
        )
        for file, (source, path) in found.items()
    ]


def _parse(argument: str) -> tuple[str | None, Path]:
    source, _, rest = argument.partition("=")
    named = bool(rest) and not os.path.exists(argument) and os.sep not in source
    path = Path(os.path.abspath(os.path.expanduser(rest if named else argument)))
    if not path.exists() and path.with_name(f"{path.name}.idx").exists():
        path = path.with_name(f"{path.name}.idx")  # Megatron names a pair by its prefix
    if not path.exists():
        raise ExposureError(f"{rest if named else argument} does not exist. Check the path.")
    return source if named else None, path


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        files = list(_in_folder(path))
        if not files:
            raise ExposureError(f"{path} holds no file that can be indexed. {_endings()}")
    elif path.name.lower().endswith(_COMPANIONS):
        files = []
    elif _reader(path) is None:
        raise ExposureError(f"The ending of {path} names no format. {_endings()}")
    else:
        files = [path]
    listed = (file.with_suffix(".idx") for file in files)
    return [
        index if file.suffix == ".bin" and index.exists() else file
        for file, index in zip(files, listed, strict=True)
    ]


def _in_folder(folder: Path) -> Iterator[Path]:
    if (folder / DESCRIPTION).exists() and (folder / "by_seed.entries").exists():
        return
    if (saved := _saved_dataset(folder)) is not None:
        yield from saved
        return
    children = sorted(child for child in folder.iterdir() if not child.name.startswith("."))
    readable = [child for child in children if child.is_file() and _reader(child)]
    # Beside data, a README is not a document; nor is a .json file ever more than a setting.
    data = [child for child in readable if child.suffix != ".json"]
    has_records = any(_reader(child) is not read_text for child in data)
    for child in children:
        if child.is_dir():
            yield from _in_folder(child)
        elif child in data and not (has_records and _reader(child) is read_text):
            yield child


def _saved_dataset(folder: Path) -> list[Path] | None:
    """The shards that `datasets` saved, without the caches that it leaves beside them."""
    try:
        state = json.loads((folder / "state.json").read_bytes())
        return [folder / file["filename"] for file in state["_data_files"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _reader(path: Path) -> Reader | None:
    ending = path.suffix.lower()
    if ending in CODECS:
        return _LINES.get(Path(path.stem).suffix.lower())
    return (_BINARY | _LINES).get(ending)


def _endings() -> str:
    return (
        f"Those that do are {', '.join(_BINARY)}, and {', '.join(_LINES)} with or without .gz or "
        ".zst."
    )


def _source(path: Path, root: Path) -> str:
    name = path.name
    if not path.is_dir():
        name = Path(path.stem).stem if path.suffix.lower() in CODECS else path.stem
        name = _SHARD_NUMBER.sub("", name)
        name = name if not name.isdigit() else "" if path.parent != root else root.name
    return (path.parent.relative_to(root) / name).as_posix()


def _checked_runs(path: Path, options: ReadOptions) -> Iterator[Documents]:
    read = _reader(path) or read_arrow
    size = options.encoder.record["vocabulary"] if options.encoder else None
    try:
        for run in read(path, options):
            if (
                size
                and (wrong := run.tokens[run.tokens >= size]).size
                and (wrong := wrong[(wrong != options.eos_id) & (wrong != options.bos_id)]).size
            ):
                raise ExposureError(
                    f"{path} holds the token {wrong[0]:,}, but the tokenizer has only {size:,}. "
                    "Check --tokenizer and --dtype."
                )
            yield run
    except OSError as error:
        raise ExposureError(f"Cannot read {path}: {error}. Check that it is readable.") from None
