"""Hashes a batch's passages, and picks out those under a threshold.

A passage is a window inside a document, and stands for its first token. A document's last window
stands for all its tokens, as does a document shorter than a window. A hash is divided by that
weight, so that a passage is drawn in proportion to it.
"""

from typing import NamedTuple

import numpy as np

from ..corpus.keys import ROLL
from ..corpus.layout import Record
from ..hashing import mix
from ..kernels import Array, inner, kernel
from ..lineage.rows import FED, Rows
from .framing import CUT_EDGES, OWN_EDGES, OWN_END, OWN_IF_ALONE

UNCUT = -1  # the offset of a passage in a row that no edge cuts
_BLOCK = 32
_FOLLOWING = 3  # tokens, which tell one way of going on from another
# The last three are for `JoinWatch` alone: a token, a hash of the next ones or 0, and the offset
# in the segment.
PASSAGE = np.dtype(
    [
        ("hash", "u8"),
        ("row_offset", "i4"),
        ("weight", "i4"),
        ("odds", "f4"),
        ("last", "i4"),
        ("follows", "u4"),
        ("place", "i4"),
    ],
    True,
)
ROW = np.dtype(
    [
        ("hash", "u8"),
        ("row_offset", "i4"),
        ("length", "i4"),
        ("boundaries", "i4"),
        ("lost", "i4"),
        ("expected_lost", "f4"),
    ],
    True,
)


class Settings(NamedTuple):
    window: int
    power: np.uint64  # ROLL ** window
    gram: int
    eos_id: np.int32
    bos_id: np.int32
    guesses: tuple[np.int32, ...]
    last_ids: tuple[np.int32, ...]
    threshold: np.uint64
    edge_threshold: np.uint64


@kernel
def draw(
    rows: Rows, segment_hashes: Array, kinds: Array, settings: Settings
) -> tuple[Array, Array, Array]:
    """The passages and edge grams that are under their thresholds, and a record for each row."""
    tokens, edges, window = rows.tokens, rows.segment_edges, settings.window
    passages = np.empty(len(tokens), PASSAGE)
    grams = np.empty(min(len(tokens), (window + 1) * len(kinds)), PASSAGE)
    records = np.zeros(len(kinds), ROW)
    largest = np.int32(0)
    for i in range(len(tokens)):
        largest = max(largest, tokens[i])
    drawn = gram_count = segment = 0
    for row in range(len(kinds)):
        first, end, record = rows.row_edges[row], rows.row_edges[row + 1], records[row]
        stop = end
        while stop > first and not rows.flags[stop - 1] & FED:
            stop -= 1
        record.length = record.lost = length = stop - first
        opens, closes = kinds[row] == OWN_EDGES, kinds[row] >= OWN_END
        if kinds[row] == OWN_IF_ALONE and edges[segment + (end > first)] >= stop:
            opens = _document_end(tokens, first, stop, settings) == stop
        record.row_offset = UNCUT if opens else 0
        # Collators put delimiters around rows that they cut from the middle of a document.
        if stop > first and not opens:
            first += tokens[first] == settings.bos_id or _ends(tokens[first], settings)
        if stop > first and kinds[row] == CUT_EDGES:
            stop -= _ends(tokens[stop - 1], settings)

        begin, begun = first, opens
        while segment < len(edges) - 1 and edges[segment] < end:
            record.hash = mix(record.hash + np.uint64(segment_hashes[segment]))
            segment += 1
            limit = min(edges[segment], stop)
            while begin < limit:
                finish = _document_end(tokens, begin, limit, settings)
                last = tokens[finish - 1]
                delimited = finish - begin > 1 and _ends(last, settings)
                ended = delimited or finish < stop or closes
                record.boundaries += ended and not _is_foreign(last, largest, settings)
                text = tokens[begin:finish]
                offset = UNCUT if opens else begin - first
                at = offset, begin - edges[segment - 1]
                drawn = _passages(text, at, begun, ended, settings, record, passages, drawn)
                begin, begun = finish, True
        if not opens and length > 2 * window:
            gram_count = _edge_grams(tokens[first:stop], settings, grams, gram_count)
    return passages[:drawn].copy(), grams[:gram_count].copy(), records


@inner
def _ends(token: int, settings: Settings) -> bool:
    known = token == settings.eos_id
    for guess in settings.guesses:
        known |= token == guess
    return bool(known)


@inner
def _is_foreign(token: int, largest: np.int32, settings: Settings) -> bool:
    """In a larger vocabulary, a well-known id is an ordinary token."""
    for i in range(len(settings.guesses)):
        if token == settings.guesses[i]:
            return bool(largest > settings.last_ids[i])
    return False


@inner
def _document_end(tokens: Array, begin: int, limit: int, settings: Settings) -> int:
    first = begin + 1  # an EOS that comes first serves as a BOS
    # A block at a time, with no branch in it, so that the search vectorises.
    while first + _BLOCK <= limit:
        found = 0
        for i in range(_BLOCK):
            token = tokens[np.uint64(first + i)]
            found |= _ends(token, settings) | (token == settings.bos_id)
        if found:
            break
        first += _BLOCK
    for i in range(first, limit):
        if _ends(tokens[i], settings):
            return i + 1
        if tokens[i] == settings.bos_id:
            return i
    return limit


@inner
def _passages(
    text: Array,
    at: tuple[int, int],
    begun: bool,
    ended: bool,
    settings: Settings,
    record: Record,
    out: Array,
    count: int,
) -> int:
    """Adds those of one document, or of the part of it that is in this row.

    `at` is its offset in the row, and in its segment.
    """
    window, size, offset = settings.window, len(text), at[0]
    if size < window and not (begun and ended):
        return count
    rolled = _rolled(text[:window])
    inside = max(size - window + 1 - ended, 0)
    odds = _credit(record, inside, window, window, offset)
    before, moves = count, offset != UNCUT
    # Each is written, and kept only by moving on: a branch here would often be mispredicted.
    for i in range(size - window):
        key, passage = mix(rolled), out[np.uint64(count)]
        passage.hash, passage.place = key, i
        count += int(key <= settings.threshold)
        entering, leaving = _term(text[np.uint64(i + window)]), _term(text[np.uint64(i)])
        rolled = rolled * ROLL + (entering - leaving * settings.power)
    for i in range(before, count):
        passage, start = out[i], out[i].place
        passage.row_offset, passage.place = offset + start * moves, at[1] + start
        passage.weight, passage.odds, passage.follows = 1, odds, 0
        after = start + window
        if after + _FOLLOWING <= size:
            passage.last = text[after - 1]
            passage.follows = mix(_rolled(text[after : after + _FOLLOWING]))
    weight, key = 1, mix(rolled)
    if ended:
        weight = min(size, window)
        # It is seen only with its delimiters, and only where they are not at the row's edge.
        odds = _credit(record, weight, weight + (1 if size >= window else 3), window, offset)
        key = mix(~rolled) // np.uint64(weight)
    if key <= settings.threshold:
        count = _put(out, count, key, offset + max(size - window, 0) * moves, weight, odds)
    return count


@inner
def _credit(record: Record, tokens: int, span: int, window: int, offset: int) -> float:
    """Returns the odds that an edge cuts `span` tokens, were they put anywhere in such rows."""
    is_cut = offset != UNCUT and record.length > window + 2
    odds = (span - 1) / (record.length - span + 1) if is_cut else 0.0
    record.lost -= tokens
    record.expected_lost += tokens * odds
    return odds


@inner
def _edge_grams(text: Array, settings: Settings, out: Array, count: int) -> int:
    """The row's first gram, and each that the next row would begin with if the two overlapped."""
    for overlap in range(settings.gram - 1, settings.window):
        is_head = overlap < settings.gram
        start = 0 if is_head else len(text) - overlap
        key = mix(_rolled(text[start : start + settings.gram]))
        if key <= settings.edge_threshold:
            count = _put(out, count, key, 0 if is_head else overlap, 1, 0.0)
    return count


@inner
def _term(token: int) -> np.uint64:
    return np.uint64(np.uint32(token)) + np.uint64(1)


@inner
def _rolled(text: Array) -> np.uint64:
    rolled = np.uint64(0)
    for i in range(len(text)):
        rolled = rolled * ROLL + _term(text[i])
    return rolled


@inner
def _put(out: Array, count: int, key: np.uint64, offset: int, weight: int, odds: float) -> int:
    passage = out[count]
    passage.hash, passage.row_offset, passage.weight, passage.odds = key, offset, weight, odds
    passage.follows = 0
    return count + 1
