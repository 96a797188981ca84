"""Token files that come with a list of their documents: Megatron's and datatrove's."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import ExposureError
from ...kernels import Array
from ..collector import Documents
from .guessing import token_type
from .in_place import RUN_DOCUMENTS, TokenFile, cut_short, file_bytes
from .options import ReadOptions

_MEGATRON_HEADER = struct.Struct("<9sQBQQ")
_MEGATRON_TYPES = {1: np.uint8, 2: np.int8, 3: np.int16, 4: np.int32, 5: np.int64, 8: np.uint16}


def read_megatron(path: Path, options: ReadOptions) -> Iterator[Documents]:
    listed, tokens = file_bytes(path), _partner(path, path.with_suffix(".bin"))
    header = listed[: _MEGATRON_HEADER.size].tobytes().ljust(_MEGATRON_HEADER.size, b"\0")
    magic, version, code, sequences, edges = _MEGATRON_HEADER.unpack(header)
    if (magic, version) != (b"MMIDIDX\0\0", 1) or code not in _MEGATRON_TYPES:
        raise ExposureError(
            f"{path} is not a Megatron index of version 1 over integers. Copy it again, or move it "
            "away to read the .bin as bare tokens."
        )
    expected = len(header) + 12 * sequences + 8 * edges
    if len(listed) not in (expected, expected + sequences):  # multimodal: a mode for each sequence
        raise cut_short(path, len(listed), expected, "its header")
    lengths = np.frombuffer(listed, np.int32, sequences, len(header))
    offsets = np.frombuffer(listed, np.int64, sequences, len(header) + 4 * sequences)
    firsts = np.frombuffer(listed, np.int64, edges, len(header) + 12 * sequences)
    width = np.dtype(_MEGATRON_TYPES[code]).itemsize
    size = int(offsets[-1]) + int(lengths[-1]) * width if sequences else 0
    if not size and not tokens.stat().st_size:
        return
    if len(data := file_bytes(tokens)) != size:
        raise cut_short(tokens, len(data), size, path)
    if not _lie_end_to_end(offsets, lengths, width):
        raise ExposureError(f"{path} has offsets that do not match its lengths. Copy it again.")
    if not edges or firsts[0] or firsts.min() < 0 or firsts.max() > sequences:
        raise ExposureError(f"{path} lists documents that it has no sequences for. Copy it again.")
    file, start = TokenFile(tokens, data.view(_MEGATRON_TYPES[code])), 0
    for first in range(1, edges, RUN_DOCUMENTS):
        after = firsts[first : first + RUN_DOCUMENTS]
        ends = np.where(after < sequences, offsets[np.minimum(after, sequences - 1)], size) // width
        yield from file.runs(ends, start, listed_by=path)
        start = int(ends[-1])
    file.require_end(start, path)


def _lie_end_to_end(offsets: Array, lengths: Array, width: int) -> bool:
    for first in range(0, len(offsets) - 1, RUN_DOCUMENTS):
        steps = np.diff(offsets[first : first + RUN_DOCUMENTS + 1])
        if (steps != lengths[first : first + len(steps)].astype(np.int64) * width).any():
            return False
    return not offsets[:1].any()


def read_datatrove(path: Path, options: ReadOptions) -> Iterator[Documents]:
    listed = _partner(path, path.with_name(f"{path.name}.index"))
    if not path.stat().st_size and not listed.stat().st_size:
        return iter(())  # a task that was given no documents
    data, listing = file_bytes(path), file_bytes(listed)
    if len(listing) % 8:
        raise cut_short(listed, len(listing), len(listing) // 8 * 8 + 8, "its format")
    ends = listing.view(np.int64)
    count, notes = int(ends[-1]), path.with_name(f"{path.name}.metadata")
    # The first line is the tokenizer, then perhaps "|" and the width.
    first_line = notes.read_text("utf-8", "replace").partition("\n")[0] if notes.exists() else ""
    name, *widths = first_line.split("|")
    stated = "".join(widths[-1:])
    width = np.dtype(options.dtype).itemsize if options.dtype else 2
    if stated.strip() in ("2", "4"):
        width = int(stated)
    elif options.dtype is None:
        width = token_type(path, data, None, options.eos_id).itemsize
    if len(data) != count * width:
        raise cut_short(path, len(data), count * width, listed)
    if name not in ("", "Unknown Tokenizer") and options.tokenizer_record is None:
        options.tokenizer_record = {"name": name, "vocabulary": None, "hash": None}
    return TokenFile(path, data.view(f"u{width}")).runs(ends, listed_by=listed)


def _partner(path: Path, partner: Path) -> Path:
    if not partner.is_file():
        raise ExposureError(
            f"{path} needs {partner.name} beside it, which is missing. Copy it too."
        )
    return partner
