"""What a file of bare tokens does not say: how wide they are, and what divides its documents."""

from pathlib import Path

import numpy as np

from ...errors import ExposureError
from ...kernels import Array

_SAMPLES, _SAMPLE_BYTES = 16, 1 << 14
_VOCABULARY = 1 << 20  # no tokenizer has as many
# End-of-text ids: GPT-2, OLMo, cl100k, Llama 3, Qwen and o200k.
_DELIMITERS = (50256, 50279, 100257, 128001, 151643, 199999)


def sample(data: Array) -> Array:
    """Evenly spaced stretches of a file's bytes, each aligned for every width."""
    if len(data) <= _SAMPLES * _SAMPLE_BYTES:
        return data[: len(data) // 8 * 8]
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
    marks = _DELIMITERS if delimiter is None else (delimiter,)
    if data.view(np.uint16).max() in [mark for mark in marks if mark > 255]:
        return 2
    even, odd = (np.bincount(data[lane::2], minlength=256) for lane in (0, 1))
    used = (even + odd) > 0
    chi_square, freedom = ((even - odd)[used] ** 2 / (even + odd)[used]).sum(), used.sum()
    beyond_chance = chi_square > freedom + 6 * np.sqrt(2 * freedom)
    return 2 if beyond_chance and np.abs(even - odd).sum() > 0.2 * even.sum() else None


def closing_delimiter(tokens: Array) -> int | None:
    """A well-known end-of-text id, or a special id that the file ends with."""
    seen = np.append(sample(tokens.view(np.uint8)).view(tokens.dtype), tokens[-1:])
    largest = int(seen.max(initial=0))
    for known in _DELIMITERS:
        # Special ids come last in these vocabularies, with at most a few hundred after them.
        if known <= largest < known + 300 and (seen == known).any():
            return known
    last = int(seen[-1]) if len(seen) else 0
    return last if largest > 255 and (last == largest or last <= 2) else None
