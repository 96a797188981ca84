"""Kernels that read a document's tokens where they lie, and compare them with a row's."""

from typing import NamedTuple

from ..kernels import inner
from ..memory import int32_at, int64_at, uint8_at, uint16_at
from .layout import ADDS_EOS, FIRST_DOCUMENT, LANDMARK_BITS, ORIGIN, ROLE_SLOTS, WIDTH, Record


class Text(NamedTuple):
    address: int
    width: int  # bytes a token
    stored: int
    size: int  # one more than `stored` where the file leaves the EOS out
    body: int  # the size without the closer
    eos_id: int


@inner
def stored_token(address: int, width: int, position: int) -> int:
    if width == 2:
        return uint16_at(address, position)
    if width == 4:
        return int32_at(address, position)
    return int64_at(address, position) if width == 8 else uint8_at(address, position)


@inner
def token_of(text: Text, position: int) -> int:
    if position == text.stored:
        return text.eos_id
    return stored_token(text.address, text.width, position)


@inner
def text_of(index: Record, document: int) -> Text:
    low, high = 0, index.extent_count - 1
    while low < high:
        middle = (low + high + 1) >> 1
        if int64_at(index.extents, 4 * middle + FIRST_DOCUMENT) <= document:
            low = middle
        else:
            high = middle - 1
    start, width = int64_at(index.starts, document), int64_at(index.extents, 4 * low + WIDTH)
    address = int64_at(index.extents, 4 * low + ORIGIN) + start * width
    stored = int64_at(index.starts, document + 1) - start
    closed = stored > 0 and stored_token(address, width, stored - 1) == index.closer
    added = not closed and int64_at(index.extents, 4 * low + ADDS_EOS) != 0
    return Text(address, width, stored, stored + added, stored - closed, index.eos_id)


@inner
def document_at(index: Record, position: int) -> int:
    low = int32_at(index.landmarks, position >> LANDMARK_BITS)
    high = int32_at(index.landmarks, (position >> LANDMARK_BITS) + 1)
    while low < high:
        middle = (low + high + 1) >> 1
        if int64_at(index.starts, middle) <= position:
            low = middle
        else:
            high = middle - 1
    return low


@inner
def unit_of(index: Record, document: int) -> int:
    origin = int32_at(index.origins, document)
    return document if origin < 0 else origin


@inner
def role_of(index: Record, token: int) -> int:
    return uint8_at(index.roles, token & (ROLE_SLOTS - 1))


@inner
def agreement(tokens: int, first: int, stop: int, text: Text, start: int) -> int:
    """How many of the int32 `tokens` from `first` on equal the text's from `start` on."""
    most = min(stop - first, text.stored - start)
    agreed = 0
    # Sixteen at a time, with no branch among them, so that the comparison vectorises.
    while agreed + 16 <= most:
        differences = 0
        for i in range(agreed, agreed + 16):
            differences |= int32_at(tokens, first + i) ^ stored_token(
                text.address, text.width, start + i
            )
        if differences:
            break
        agreed += 16
    most = min(stop - first, text.size - start)
    while agreed < most and int32_at(tokens, first + agreed) == token_of(text, start + agreed):
        agreed += 1
    return agreed


@inner
def stands_at(tokens: int, first: int, stop: int, text: Text, start: int) -> bool:
    if start < 0 or start + stop - first > text.size:
        return False
    return agreement(tokens, first, stop, text, start) == stop - first
