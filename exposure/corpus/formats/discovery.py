"""Turns the paths that a user gives into inputs, each with its reader and its source."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...errors import ExposureError, warn
from ..build import Input
from ..collector import Documents
from ..files import require_utf8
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
_COMPANIONS = (".ds.index", ".ds.metadata", ".ds.loss")  # a shell's * brings these too
_SHARD_NUMBER = re.compile(r"([-_.](of|\d+|unshuffled|(doc_|chunk_)?shuffled))+$")
_NOTES = re.compile(r"(readme|licen[cs]e)(\.\w+)?|dataset_(dict|infos?)\.json", re.IGNORECASE)
_MAP_CACHE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")  # `datasets` leaves one for each map()


def file_inputs(arguments: Sequence[str], options: ReadOptions) -> list[Input]:
    """An argument is a file or a folder, perhaps after `SOURCE=`."""
    given = [_parse(argument) for argument in arguments]
    found = {file: (source, path) for source, path in given for file in _files(path)}
    if not found:
        raise ExposureError("No file to index is given. Name the token files themselves.")
    for file, (source, _) in found.items():
        require_utf8(f"{source}={file}" if source else file)
    root = _root([path for _, path in given])
    source_root = _root([path for source, path in given if not source] or [root])
    return [
        Input(
            file.relative_to(root).as_posix(),
            source or _source(path, source_root),
            _checked_runs(file, options),
        )
        for file, (source, path) in found.items()
    ]


def _root(paths: list[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in paths]))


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
        files = _in_folder(path)
    elif _is_companion(path):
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


def _in_folder(folder: Path) -> list[Path]:
    try:
        files = list(_walk(folder, set()))
    except OSError as error:
        raise ExposureError(f"Cannot list {folder}: {error}. Check that it is readable.") from None
    # A .json file is far more often settings than JSON Lines.
    data = [
        file
        for file in files
        if _reader(file) and file.suffix != ".json" and not _MAP_CACHE.fullmatch(file.name)
    ]
    # Text beside records is a note on them, or what they were made from.
    if with_records := {file.parent for file in data if _reader(file) is not read_text}:
        data = [
            file
            for file in data
            if _reader(file) is not read_text
            or not (file.parent in with_records or _NOTES.fullmatch(file.name))
        ]
    if not data:
        raise ExposureError(f"{folder} holds no file that can be indexed. {_endings()}")
    taken = set(data)
    if left := [
        str(file.relative_to(folder))
        for file in files
        if not (file in taken or _NOTES.fullmatch(file.name) or _is_companion(file))
    ]:
        more = f" and {len(left) - 3:,} more" if len(left) > 3 else ""
        warn(f"Left out of {folder}: {', '.join(left[:3])}{more}. Name any that hold documents.")
    return data


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    is_index = (folder / DESCRIPTION).exists() and (folder / "by_seed.entries").exists()
    if is_index or folder.resolve() in seen:  # a link may lead back
        return
    seen.add(folder.resolve())
    if (saved := _saved_dataset(folder)) is not None:
        yield from saved
        return
    for child in sorted(child for child in folder.iterdir() if not child.name.startswith(".")):
        yield from _walk(child, seen) if child.is_dir() else [child]


def _is_companion(path: Path) -> bool:
    """Refuses one whose tokens are missing, as after a copy that stopped early."""
    name = path.name.lower()
    if name.endswith(".ds.index") and not path.with_suffix("").exists():
        raise ExposureError(f"{path} needs {path.stem} beside it, which is missing. Copy it too.")
    if name.endswith(".csv.gz"):
        return path.with_suffix("").with_suffix(".npy").exists()
    return name.endswith(_COMPANIONS)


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
