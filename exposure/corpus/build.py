"""Builds an index beside its final place, and moves it there only when it is whole."""

import filecmp
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .. import __version__
from ..errors import ExposureError
from .collector import Collector, Documents
from .files import describe, glance, locate
from .formats.options import ReadOptions
from .parallel import CORES
from .stored import (
    DESCRIPTION,
    FORMAT_VERSION,
    LABELS,
    OWN_TOKENS,
    Description,
    MappedIndex,
    read_description,
    require_whole,
)
from .tables import Progress, TableMaker, gram_size

_CLOSED_SHARE = 0.9  # of documents that must end in one token for it to be their closer


@dataclass
class Input:
    name: str
    source: str
    runs: Iterator[Documents]


def build_index(
    inputs: Sequence[Input],
    folder: Path,
    options: ReadOptions,
    *,
    overwrite: bool = False,
    named_by_hash: bool = False,
    progress: Progress | None = None,
) -> Path:
    """Returns the index's folder: `folder`, or with `named_by_hash` a sibling of it."""
    if not named_by_hash:
        _require_replaceable(folder, inputs, overwrite)
    with _draft(folder) as draft:
        description = _fill(draft, inputs, options, progress or (lambda *_: None))
        description["tokenizer"] = options.tokenizer_record
        description["own_files"] = {path.name: glance(path) for path in sorted(draft.iterdir())}
        text = json.dumps(description, sort_keys=True)
        (draft / DESCRIPTION).write_text(text, encoding="utf-8")
        if named_by_hash:
            folder = folder.with_name(f"{description['hash']}-{zlib.crc32(text.encode()):08x}")
        _publish(draft, folder, description, overwrite or named_by_hash)
    return folder


def _fill(
    draft: Path, inputs: Sequence[Input], options: ReadOptions, progress: Progress
) -> Description:
    with ExitStack() as closing:
        found = Collector(draft, closing)
        for given in inputs:
            for _ in found.read(given.runs, given.name, given.source):
                progress("Reading", found.positions, None)
    if not found.positions:
        names = ", ".join(given.name for given in inputs[:3])
        raise ExposureError(f"There are no tokens in {names}. Pass documents that hold some.")
    eos_id = options.eos_id  # which a reader may have found out
    [(closer, closed)] = found.last_tokens.most_common(1)
    if closed < max(_CLOSED_SHARE * found.last_tokens.total(), 2):
        closer = -1
    description: Description = {
        "exposure_corpus_format": FORMAT_VERSION,
        "exposure_version": __version__,
        "documents": found.documents,
        "positions": found.positions,
        "largest_id": found.largest_id,
        "eos_id": -1 if eos_id is None else eos_id,
        "closer": closer if eos_id is None else eos_id,
        "gram": gram_size(found.sample, found.positions),
        "sources": [{"name": name} for name in found.sources],
        "inputs": found.inputs,
        "extents": [[*rest, listed * (eos_id is not None)] for *rest, listed in found.extents],
    }
    index = MappedIndex(draft, description, [draft / OWN_TOKENS, *found.files])
    with ThreadPoolExecutor(CORES) as pool:
        files = [pool.submit(describe, path, draft) for path in found.files]
        TableMaker(draft, description, index, pool, progress).make()
        description["files"] = [file.result() for file in files]
    return description


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    draft = folder.with_name(f".{folder.name}.partial-{secrets.token_hex(4)}")
    try:
        draft.mkdir(parents=True)
        yield draft
    except OSError as error:
        raise ExposureError(
            f"Cannot build {folder}: {error}. Check the path, and the room on its disk."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _require_replaceable(folder: Path, inputs: Sequence[Input], overwrite: bool) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    try:
        old = read_description(folder)
    except ExposureError:
        old = {}
    own = {DESCRIPTION, *old.get("own_files", ())}
    if not old or any(name not in own and name[0] != "." for name in os.listdir(folder)):
        raise ExposureError(f"{folder} holds something other than an index. Choose a new folder.")
    if not overwrite and [was["name"] for was in old["inputs"]] != [new.name for new in inputs]:
        raise _in_use(folder)


def _in_use(folder: Path) -> ExposureError:
    return ExposureError(
        f"{folder} already holds an index of other documents, which ledgers may refer to. "
        "Choose a new folder, or pass --overwrite (overwrite=True in Python)."
    )


def _publish(draft: Path, folder: Path, description: Description, overwrite: bool) -> None:
    try:
        draft.rename(folder)
        return
    except OSError:
        if not folder.exists():
            raise
    old = read_description(folder)
    # Another rank, or an earlier launch, may have built the same index and be reading it.
    if _is_same(folder, old, draft, description):
        return
    if not overwrite and old["hash"] != description["hash"]:
        raise _in_use(folder)
    replaced = folder.rename(draft.with_name(f"{draft.name}-replaced"))
    draft.rename(folder)
    shutil.rmtree(replaced)


def _is_same(folder: Path, old: Description, draft: Path, new: Description) -> bool:
    try:
        require_whole(folder, old)
        for known in old["files"]:
            locate(known, folder)
    except ExposureError:
        return False
    return old == new and filecmp.cmp(folder / LABELS, draft / LABELS, shallow=False)
