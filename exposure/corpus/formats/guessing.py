"""What a file of bare tokens does not say: how wide they are, and what divides its documents."""

from pathlib import Path

import numpy as np

from ...errors import ExposureError, warn
from ...kernels import Array

_SAMPLES, _SAMPLE_BYTES = 16, 1 << 14
_VOCABULARY = 1 << 20  # no tokenizer has as many
# End-of-text ids, each with the last id of its vocabulary: GPT-2, OLMo, cl100k, Llama 3, Qwen and
# o200k. In any other vocabulary the same number is an ordinary token.
DELIMITERS = {
    50256: 50256,
    50279: 50279,
    100257: 100277,
    128001: 128255,
    151643: 151668,
    199999: 200018,
}


def sample(data: Array) -> Array:
    """Evenly spaced stretches of a file's bytes, each aligned for every width."""
    if len(data) <= _SAMPLES * _SAMPLE_BYTES:
        return np.pad(data, (0, -len(data) % 8))  # not cut, as the last token tells the most
    firsts = np.linspace(0, len(data) - _SAMPLE_BYTES, _SAMPLES).astype(np.int64) // 8 * 8
    return np.concatenate([data[first : first + _SAMPLE_BYTES] for first in firsts])


def token_type(path: Path, data: Array, given: str | None, delimiter: int | None) -> np.dtype:
    evident = _evident_width(sample(data), delimiter)
    if given is None and evident is None:
        raise ExposureError(
            f"{path} does not show how wide its tokens are. Pass --dtype: uint8, uint16 or uint32."
        )
    dtype = np.dtype(given or f"u{evident}")
    if evident is not None and evident != dtype.itemsize:
        raise ExposureError(
            f"--dtype is {given}, but {path} holds tokens of {evident} bytes. "
            "Leave --dtype out, or index this file with its own."
        )
    if len(data) % dtype.itemsize:
        raise ExposureError(
            f"{path} has {len(data):,} bytes, which is no whole number of {dtype} tokens, so it "
            "is cut short or of another width. Copy it again, or check --dtype."
        )
    return dtype


def _evident_width(data: Array, delimiter: int | None) -> int | None:
    """The widest at which the halves of each value differ as low and high bytes do."""
    if len(data) < 16 or not data.any():
        return None
    if data.view(np.uint64).max() < _VOCABULARY:
        return 8
    low, high = (data.view(np.uint16)[half::2].max() for half in (0, 1))
    if high < _VOCABULARY >> 16 and (not high or low > 255):
        return 4
    marks = DELIMITERS if delimiter is None else (delimiter,)
    if data.view(np.uint16).max() in [mark for mark in marks if mark > 255]:
        return 2
    even, odd = (np.bincount(data[lane::2], minlength=256) for lane in (0, 1))
    # Records of one-byte tokens can also differ by lane, but only low bytes take most values.
    if odd[1:].any() and np.count_nonzero(even) < 192:
        return None
    used = (even + odd) > 0
    chi_square, freedom = ((even - odd)[used] ** 2 / (even + odd)[used]).sum(), used.sum()
    beyond_chance = chi_square > freedom + 6 * np.sqrt(2 * freedom)
    return 2 if beyond_chance and np.abs(even - odd).sum() > 0.2 * even.sum() else None


def evident_delimiter(path: Path, tokens: Array, opens: bool = False) -> int | None:
    """A well-known end-of-text id, or a special id that the file ends, or else `opens`, with."""
    if not len(tokens):
        return None
    edge = int(tokens[0 if opens else -1])
    seen = np.append(sample(tokens.view(np.uint8)).view(tokens.dtype), edge)
    largest = int(seen.max())
    for known, last in DELIMITERS.items():
        if known <= largest <= last and (seen == known).any():
            return known
    if edge in DELIMITERS and largest < edge + 300:  # a vocabulary with added tokens
        return edge
    if largest <= 255 or 2 < edge < largest:
        return None
    place, option = ("first", "--bos-id") if opens else ("last", "--eos-id")
    warn(f"Documents are divided at {edge}, the {place} token of {path}. Confirm with {option}.")
    return edge
