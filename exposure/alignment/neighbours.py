"""Breaks ties by what stands next to a piece, as far as the run has shown that to be telling.

This proves nothing, so it never makes a piece certain.
"""

import numpy as np

from ..corpus.keys import content_key
from ..corpus.layout import Record
from ..corpus.texts import stands_at, text_of, unit_of
from ..kernels import Array, inner, kernel
from ..memory import int32_at, int64_at
from .placement import (
    BY_CONTINUATION,
    BY_SUCCESSION,
    CERTAIN,
    FIRST_PIECE,
    INFERRED,
    INSERTED,
    PARTIAL,
    PREVIOUS,
    TRIAL,
    UNEXPLAINED,
    UNPLACED,
    end_of,
    put,
)
from .search import match_document

# Trust is kept for each way of following on, at each kind of junction.
_CONTINUES, _SUCCEEDS = range(2)
_IN_ROW, _BETWEEN_ROWS, _BETWEEN_BATCHES = range(3)
# It gains 1 when two certain pieces follow on, and loses more when they do not. A continuation must
# fit to the token, which is seldom chance; a template fits the beginning of any successor.
_TO_GUESS, _TO_INFER, _MOST = 8, 32, 128
_LOSSES = (4, 64)


def initial_trust() -> Array:
    return np.full((2, 3), _TO_GUESS, np.int64)


def expect_corpus_start(previous: Record) -> None:
    previous["kind"], previous["row"], previous["document"] = BY_SUCCESSION, -1, -1


@kernel
def follow_neighbours(index: Record, work: Record, pieces: Array, trust: Array) -> tuple[int, int]:
    """Returns the numbers of the first and last pieces that are not insertions, or PREVIOUS."""
    order, count = np.empty(work.count, np.int64), 1
    order[0] = PREVIOUS
    for number in range(FIRST_PIECE, work.count):
        piece = pieces[number]
        piece.pinned = piece.kind >= PARTIAL and int32_at(index.origins, piece.document) == -1
        if piece.kind != INSERTED:
            order[count] = number
            count += 1
    for i in range(1, count):
        _weigh(index, pieces[order[i - 1]], pieces[order[i]], trust)
    for i in range(2, count):
        _join(index, work.tokens, pieces[order[i - 1]], pieces[order[i]], pieces[TRIAL], trust)
    for i in range(1, count):
        _from_left(index, work.tokens, pieces[order[i - 1]], pieces[order[i]], trust)
    for i in range(count - 1, 1, -1):
        _from_right(index, work.tokens, pieces[order[i - 1]], pieces[order[i]], trust)
    return order[min(1, count - 1)], order[count - 1]


@inner
def settles_previous(index: Record, previous: Record, piece: Record, trust: Array) -> bool:
    """Whether a batch's first piece shows where the last one of the batch before came from."""
    size = previous.stop - previous.first
    if previous.kind == UNEXPLAINED or previous.kind == PARTIAL or not previous.echo:
        return False
    if (
        piece.start < size
        or _support(piece, trust[_CONTINUES, _BETWEEN_BATCHES], BY_CONTINUATION) < INFERRED
    ):
        return False
    text = text_of(index, piece.document)
    before = text.address + (piece.start - size) * text.width
    return bool(np.int64(content_key(before, text.width, size)) == previous.content)


@inner
def _junction(left: Record, right: Record) -> int:
    if left.row < 0:
        return _BETWEEN_BATCHES
    return _IN_ROW if left.row == right.row else _BETWEEN_ROWS


@inner
def _adjacent(index: Record, document: int, step: int) -> int:
    for _ in range(64):  # past empty documents, which put no token in a row
        document = (document + step) % index.documents
        empty = int64_at(index.starts, document) == int64_at(index.starts, document + 1)
        if not empty or text_of(index, document).size:
            break
    return document


@inner
def _weigh(index: Record, left: Record, right: Record, trust: Array) -> None:
    if left.kind < INFERRED or right.kind < INFERRED:
        return
    junction, unit = _junction(left, right), unit_of(index, right.document)
    if end_of(left) < left.body or right.start > 0:
        holds = unit_of(index, left.document) == unit and end_of(left) == right.start
        _adjust(trust, _CONTINUES, junction, holds)
        if holds:
            right.document, right.pinned = left.document, left.pinned
    if right.start == 0:
        following = _adjacent(index, left.document, 1)
        holds = unit_of(index, following) == unit
        if holds:
            right.document, right.pinned = following, right.pinned | left.pinned
        if holds or left.pinned:
            _adjust(trust, _SUCCEEDS, junction, holds)


@inner
def _adjust(trust: Array, way: int, junction: int, holds: bool) -> None:
    change = 1 if holds else -_LOSSES[way]
    trust[way, junction] = min(max(trust[way, junction] + change, 0), _MOST)


@inner
def _join(
    index: Record, tokens: int, left: Record, right: Record, both: Record, trust: Array
) -> None:
    """Two halves of a document, either of which also fits others."""
    doubtful = UNPLACED <= left.kind < INFERRED and UNPLACED <= right.kind < INFERRED
    cut = left.row != right.row and left.stop == right.first and not left.padded
    if doubtful and cut and left.opens and right.closes:
        both.first, both.stop = left.first, right.stop
        if match_document(index, tokens, both):
            kind = _support(both, trust[_CONTINUES, _BETWEEN_ROWS], BY_CONTINUATION)
            _propose(index, tokens, left, left, both.document, 0, kind)
            _propose(index, tokens, right, right, both.document, left.stop - left.first, kind)


@inner
def _from_left(index: Record, tokens: int, left: Record, piece: Record, trust: Array) -> None:
    if left.kind < BY_SUCCESSION or piece.kind == CERTAIN:
        return
    junction = _junction(left, piece)
    if end_of(left) < left.size:
        kind = _support(left, trust[_CONTINUES, junction], BY_CONTINUATION)
        _propose(index, tokens, piece, left, left.document, end_of(left), kind)
    kind = _support(left, trust[_SUCCEEDS, junction], BY_SUCCESSION)
    following = _adjacent(index, left.document, 1)
    _propose(index, tokens, piece, left, following, 0, kind)


@inner
def _from_right(index: Record, tokens: int, piece: Record, right: Record, trust: Array) -> None:
    if right.kind < BY_SUCCESSION or piece.kind == CERTAIN:
        return
    junction, size = _junction(piece, right), piece.stop - piece.first
    if right.start:
        kind = _support(right, trust[_CONTINUES, junction], BY_CONTINUATION)
        _propose(index, tokens, piece, right, right.document, right.start - size, kind)
        return
    kind = _support(right, trust[_SUCCEEDS, junction], BY_SUCCESSION)
    preceding = _adjacent(index, right.document, -1)
    text = text_of(index, preceding)
    for start in (text.size - size, text.body - size, 0):
        _propose(index, tokens, piece, right, preceding, start, kind)


@inner
def _support(neighbour: Record, trust: int, guess: int) -> int:
    if trust < _TO_GUESS:
        return UNEXPLAINED
    infers = trust >= _TO_INFER and (guess == BY_CONTINUATION or neighbour.pinned != 0)
    return int(min(neighbour.kind, INFERRED if infers else guess))


@inner
def _propose(
    index: Record, tokens: int, piece: Record, beside: Record, document: int, start: int, kind: int
) -> None:
    if kind <= piece.kind:
        return
    text = text_of(index, document)
    if stands_at(tokens, piece.first, piece.stop, text, start):
        put(piece, document, start, text)
        piece.kind, piece.pinned = kind, beside.pinned
