"""Turns placed pieces into the columns of `spans`."""

import numpy as np

from ..corpus.keys import content_key
from ..corpus.layout import Record
from ..corpus.texts import text_of, token_of, unit_of
from ..hashing import mix
from ..kernels import Array, inner, kernel
from ..lineage.rows import FED, PREDICTS_BEYOND, TARGET
from ..memory import int32_at
from .neighbours import follow_neighbours, settles_previous
from .placement import (
    CERTAIN,
    FIRST_PIECE,
    INFERRED,
    INSERTED,
    PARTIAL,
    PREVIOUS,
    UNEXPLAINED,
    end_of,
)

ROW, UNIT, START, KIND, ECHO, PLACES, SETTLES, EDGE = range(8)


@kernel
def conclude(
    indexes: Array,
    works: Array,
    pieces: Array,
    trust: Array,
    met: Array,
    flags: Array,
    segment_edges: Array,
    next_tokens: Array,
) -> tuple[Array, Array]:
    """The columns above, with one entry to spare for the last edge, and the tokens by kind."""
    index, work = indexes[0], works[0]
    head, tail = follow_neighbours(index, work, pieces, trust)
    found = pieces[FIRST_PIECE : work.count]
    columns = np.zeros((EDGE + 1, len(found) + 1), np.int64)
    columns[EDGE, len(found)] = len(flags)
    tokens, segment = np.zeros(CERTAIN + 1, np.int64), 0
    for number, piece in enumerate(found):
        columns[ROW, number], columns[KIND, number] = piece.row, piece.kind
        columns[EDGE, number] = piece.first
        if piece.kind >= PARTIAL:
            columns[UNIT, number], columns[START, number] = (
                unit_of(index, piece.document),
                piece.start,
            )
        if piece.kind == CERTAIN:
            met[columns[UNIT, number]] = 1
        tokens[piece.kind] += piece.stop - piece.first
        while segment_edges[segment + 1] < piece.stop:
            segment += 1
        _check_next_token(index, work.tokens, piece, flags, next_tokens[segment])
    first = 0
    for number, piece in enumerate(found):
        if piece.trails:
            _name_echoes(index, work.tokens, found, first, number + 1, columns)
            first = number + 1
    previous = pieces[PREVIOUS]
    if head != PREVIOUS:
        if settles_previous(index, previous, pieces[head], trust):
            columns[SETTLES, head - FIRST_PIECE] = previous.echo
        pieces[PREVIOUS] = pieces[tail]
        previous.row, previous.echo = -1, columns[ECHO, tail - FIRST_PIECE]
        size = (previous.stop - previous.first) * (previous.echo != 0)
        previous.content = content_key(work.tokens + 4 * previous.first, 4, size)
    return columns, tokens


@inner
def _check_next_token(index: Record, tokens: int, piece: Record, flags: Array, label: int) -> None:
    """A target that lies past the inputs is this document's only if the document goes on so."""
    unfed = piece.stop
    if not flags[unfed - 1] & PREDICTS_BEYOND and (unfed == len(flags) or flags[unfed] & FED):
        return
    following = -1
    if piece.kind >= PARTIAL and end_of(piece) < piece.size:
        following = token_of(text_of(index, piece.document), end_of(piece))
    if label != following or following < 0:
        flags[unfed - 1] &= ~PREDICTS_BEYOND
    while unfed < len(flags) and not flags[unfed] & FED:
        if unfed > piece.stop or int32_at(tokens, unfed) != following:
            flags[unfed] &= ~TARGET
        unfed += 1


@inner
def _name_echoes(
    index: Record, tokens: int, pieces: Array, first: int, stop: int, columns: Array
) -> None:
    """Uncertain pieces with one echo stand at no more than `places` different positions.

    Equal tokens alone do not show that: every document may end in the same three.
    """
    anchored, row_key = False, np.uint64(0)
    for number in range(first, stop):
        anchored |= pieces[number].kind == CERTAIN
    for number in range(first, stop):
        piece, origin = pieces[number], pieces[first].first
        # An EOS after a truncated document may or may not be counted as that document's.
        is_closer = int32_at(tokens, piece.first) == index.closer and not piece.leads
        if piece.kind == INSERTED and is_closer and pieces[number - 1].kind >= PARTIAL:
            before = pieces[number - 1]
            if end_of(before) < before.size:
                echo, places = mix(np.uint64(before.document)), 1
            else:
                continue
        elif piece.kind >= INFERRED or piece.kind == INSERTED:
            continue
        elif anchored and not (piece.kind == UNEXPLAINED and piece.opens and piece.closes):
            # The same row again, with the same certain text in it.
            if not row_key:
                row_key = content_key(tokens + 4 * origin, 4, pieces[stop - 1].stop - origin)
            echo, places = row_key + mix(np.uint64(piece.first - origin)), 1
        else:
            echo = content_key(tokens + 4 * piece.first, 4, piece.stop - piece.first)
            # Whole documents that are equal are one unit, in the corpus or not.
            is_whole = piece.opens and piece.closes and _between_documents(pieces, number)
            places = int(is_whole) if piece.kind == UNEXPLAINED else piece.places
        columns[ECHO, number], columns[PLACES, number] = np.int64(echo), places


@inner
def _between_documents(pieces: Array, number: int) -> bool:
    piece = pieces[number]
    if piece.leads and piece.trails:
        return bool(piece.padded)
    if piece.leads or piece.trails:
        return False
    left, right = pieces[number - 1], pieces[number + 1]
    return bool(
        left.kind == right.kind == CERTAIN and end_of(left) >= left.body and not right.start
    )
