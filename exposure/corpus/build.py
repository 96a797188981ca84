"""Builds an index beside its final place, and moves it there only when it is whole."""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .. import __version__
from ..errors import ExposureError
from .collector import Collector, Documents
from .files import describe, glance, require_utf8, stamp
from .formats.options import ReadOptions
from .parallel import CORES
from .publishing import draft_beside, publish, require_room
from .stored import DESCRIPTION, FORMAT_VERSION, OWN_TOKENS, Description, MappedIndex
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
    if os.path.islink(folder):
        folder = Path(os.path.realpath(folder))  # a rename would replace the link itself
    require_utf8(folder)
    if not named_by_hash:
        require_room(folder, [given.name for given in inputs], overwrite)
    with draft_beside(folder) as draft:
        description = _fill(draft, inputs, options, progress or (lambda *_: None))
        description["tokenizer"] = options.tokenizer_record
        description["own_files"] = {path.name: glance(path) for path in sorted(draft.iterdir())}
        text = json.dumps(description, sort_keys=True)
        (draft / DESCRIPTION).write_text(text, encoding="utf-8")
        if named_by_hash:
            folder = folder.with_name(f"{description['hash']}-{zlib.crc32(text.encode()):08x}")
        publish(draft, folder, description, overwrite or named_by_hash)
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
    pool = ThreadPoolExecutor(CORES)
    try:
        files = [pool.submit(describe, path, draft) for path in found.files]
        TableMaker(draft, description, index, pool, progress).make()
        description["files"] = [file.result() for file in files]
    finally:
        pool.shutdown(cancel_futures=True)  # or an interrupt would wait for every checksum
    for path, first_seen in found.stamps.items():
        if stamp(path) != first_seen:
            raise ExposureError(
                f"{path} changed while it was indexed. Index it when its writer has finished."
            )
    return description
