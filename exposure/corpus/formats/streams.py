"""Files of bare tokens: nanoGPT and llm.c .bin, OLMo and NumPy .npy."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyarrow as pa

from ...errors import ExposureError, warn
from ...kernels import Array
from ..collector import Documents
from .guessing import evident_delimiter, token_type
from .in_place import RUN_DOCUMENTS, TokenFile, cut_short, file_bytes
from .options import ReadOptions

_SCAN_TOKENS = 1 << 22
_LLMC_HEADER = 1024
_LLMC = {20240520: np.uint16, 20240801: np.uint32}
_LLAMA_BOS = 128000
_NUMPY = b"\x93NUMPY"
_OTHER_KINDS = {
    _NUMPY: "a NumPy array (.npy)",
    b"PAR1": "a Parquet file (.parquet)",
    b"ARROW1": "an Arrow file (.arrow)",
    b"\xff\xff\xff\xff": "an Arrow stream (.arrow)",
    b"MMIDIDX": "a Megatron index (.idx)",
    b"\x1f\x8b\x08": "gzip data",
    b"\x28\xb5\x2f\xfd": "zstd data",
    b"PK\x03\x04": "a zip archive, such as a checkpoint",
    **dict.fromkeys((b"\x80\x02\x8a\x0a", b"\x80\x04\x95", b"\x80\x05\x95"), "a pickle"),
    (20240522).to_bytes(4, "little"): "an llm.c evaluation set",
    b"version https://git-lfs": "a Git LFS pointer",
}


def read_bin(path: Path, options: ReadOptions) -> Iterator[Documents]:
    data = file_bytes(path)
    magic = int.from_bytes(data[:4].tobytes(), "little")
    if magic in _LLMC:
        return _read_llmc(path, data, magic, options)
    return _divided(_bare(path, data, options), options)


def read_npy(path: Path, options: ReadOptions) -> Iterator[Documents]:
    data = file_bytes(path)
    is_numpy = data[:6].tobytes() == _NUMPY
    file, shape = _numpy(path, len(data)) if is_numpy else (_bare(path, data, options), ())
    if len(shape) == 2:
        return file.runs(np.arange(1, shape[0] + 1) * shape[1], is_stream=True)
    listed = path.with_suffix(".csv.gz")
    return _listed(file, listed) if listed.exists() else _divided(file, options)


def _bare(path: Path, data: Array, options: ReadOptions) -> TokenFile:
    head = data[:32].tobytes()
    for magic, kind in _OTHER_KINDS.items():
        if head.startswith(magic):
            raise ExposureError(
                f"{path} is named as a file of bare tokens, but it is {kind}. "
                "Give it its right ending, unpack it, or leave it out."
            )
    delimiter = options.eos_id if options.bos_id is None else options.bos_id
    return TokenFile(path, data.view(token_type(path, data, options.dtype, delimiter)))


def _numpy(path: Path, size: int) -> tuple[TokenFile, tuple[int, ...]]:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        raise ExposureError(
            f"{path} is cut short, or is no plain array ({error}). Copy it again, or save it as "
            "an array of integers."
        ) from None
    plain = array.dtype.kind in "iu" and array.dtype.isnative and array.flags.c_contiguous
    if not plain or array.ndim not in (1, 2):
        raise ExposureError(
            f"{path} is a {array.dtype} array of shape {array.shape}. Save the tokens as "
            "little-endian integers in C order, in one dimension or one row for each document."
        )
    if array.offset + array.nbytes != size:
        raise cut_short(path, size, array.offset + array.nbytes, "its header")
    return TokenFile(path, np.asarray(array).reshape(-1), array.offset), array.shape


def _read_llmc(path: Path, data: Array, magic: int, options: ReadOptions) -> Iterator[Documents]:
    dtype = _LLMC[magic]
    count = int.from_bytes(data[8:12].tobytes(), "little")
    expected = _LLMC_HEADER + count * np.dtype(dtype).itemsize
    if len(data) != expected:
        raise cut_short(path, len(data), expected, "its header")
    file = TokenFile(path, data[_LLMC_HEADER:].view(dtype), _LLMC_HEADER)
    # A tokenizer's EOS need not be it: Llama 3's documents are divided by its BOS.
    known = (options.bos_id, options.given_eos_id, options.opener)
    opener = next((token for token in known if token is not None), None)
    if opener is None:
        is_llama = dtype is np.uint32 and _LLAMA_BOS in file.tokens[:_SCAN_TOKENS]
        opener = _LLAMA_BOS if is_llama else evident_delimiter(path, file.tokens, opens=True)
    options.opener = opener
    return _undivided(file, "--bos-id") if opener is None else _split(file, opener, opens=True)


def _divided(file: TokenFile, options: ReadOptions) -> Iterator[Documents]:
    if options.bos_id is not None:
        return _split(file, options.bos_id, opens=True)
    if options.eos_id is None:
        options.eos_id = evident_delimiter(file.path, file.tokens)
    if options.eos_id is not None:
        return _split(file, options.eos_id, opens=False)
    return _undivided(file, "--eos-id")


def _undivided(file: TokenFile, option: str) -> Iterator[Documents]:
    warn(f"{file.path} shows no delimiter, so it is one document. If it has one, pass {option}.")
    return file.runs(np.array([len(file.tokens)]), is_stream=True)


def _split(file: TokenFile, delimiter: int, opens: bool) -> Iterator[Documents]:
    start, size = 0, len(file.tokens)
    for first in range(0, size, _SCAN_TOKENS):
        ends = np.flatnonzero(file.tokens[first : first + _SCAN_TOKENS] == delimiter)
        ends += first + (not opens)
        if len(ends := ends[ends > 0]):
            yield from file.runs(ends, start, is_stream=True)
            start = int(ends[-1])
    if size and not start and (size > _SCAN_TOKENS or file.tokens[0] != delimiter):
        warn(
            f"The delimiter {delimiter} divides {file.path} nowhere, so it is one document. If "
            f"another does, pass {'--bos-id' if opens else '--eos-id'}."
        )
    if start < size:
        yield from file.runs(np.array([size]), start, is_stream=True)


def _listed(file: TokenFile, listed: Path) -> Iterator[Documents]:
    """Dolma's rows are: start, end, id, source file, line."""
    start = 0
    try:
        with gzip.open(listed, "rt", encoding="utf-8", newline="") as text:
            lines = csv.reader(text)
            while rows := list(islice(lines, RUN_DOCUMENTS)):
                starts, ends = np.array([row[:2] for row in rows], np.int64).T
                if (starts != np.append(start, ends[:-1])).any():
                    raise ValueError("its ranges do not follow one another")
                names = pa.array([row[2] if len(row) > 2 else None for row in rows], pa.string())
                yield from file.runs(ends, start, names=names, listed_by=listed)
                start = int(ends[-1])
    except ExposureError:
        raise
    except (ValueError, OverflowError, EOFError, csv.Error, zlib.error, gzip.BadGzipFile) as error:
        raise ExposureError(
            f"{listed} does not list the documents of {file.path.name}: {error}. Copy it again, "
            "or remove it to divide them at EOS."
        ) from None
    file.require_end(start, listed)
