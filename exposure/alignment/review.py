"""Weighs each match against the pieces around it. Foreign text matches here and there by chance."""

import numpy as np

from ..corpus.layout import FOLLOWED, Record
from ..corpus.texts import role_of, stands_at, text_of
from ..kernels import Array, inner, kernel
from ..memory import int32_at
from .insertions import LONGEST, is_inserted
from .placement import (
    CERTAIN,
    FIRST_PIECE,
    GUESSED,
    INSERTED,
    PARTIAL,
    UNEXPLAINED,
    UNPLACED,
    end_of,
    is_short,
    is_telling,
    is_whole_document,
    put,
)

_REACH = 5  # pieces: fill-in-the-middle puts a document's parts, and their marks, this far apart
_MOST_GAPS = 256
_EXPLAINED = 0.9  # the share of a doubtful run that must match for its matches to be kept


@kernel
def review(indexes: Array, works: Array, pieces: Array) -> tuple[Array, int, int]:
    """Returns the gaps that may be insertions, and the pieces and tokens that matched."""
    index, work = indexes[0], works[0]
    for number in range(FIRST_PIECE, work.count):
        _place_in_neighbour(index, work, pieces, number)
    _merge_unexplained(work, pieces)
    gaps, found, matched, tokens = np.empty((_MOST_GAPS, 2), np.int64), 0, 0, 0
    for piece in pieces[FIRST_PIECE : work.count]:
        matched += piece.kind >= UNPLACED
        tokens += (piece.stop - piece.first) * (piece.kind >= PARTIAL)
        if piece.kind == UNEXPLAINED and is_inserted(work, piece):
            piece.kind = INSERTED
        elif piece.kind == UNEXPLAINED and found < _MOST_GAPS and _may_be_added(index, work, piece):
            gaps[found, 0], gaps[found, 1] = piece.first, piece.stop
            found += 1
    # Both ways, because a piece that is dropped leaves its neighbours in doubt.
    for number in range(FIRST_PIECE, work.count):
        _check_sides(index, work, pieces, number)
    for number in range(work.count - 1, FIRST_PIECE - 1, -1):
        _check_sides(index, work, pieces, number)
    _drop_stray_matches(work, pieces)
    for number in range(FIRST_PIECE, work.count):
        piece = pieces[number]
        # The EOS of a foreign document is as foreign as the rest of it.
        if piece.kind == INSERTED and (
            (not piece.leads and pieces[number - 1].kind == UNEXPLAINED)
            or (not piece.trails and pieces[number + 1].kind == UNEXPLAINED)
        ):
            piece.kind = UNEXPLAINED
    _merge_unexplained(work, pieces)
    _doubt_fragments(index, work, pieces)
    return gaps[:found], matched, tokens


@inner
def _may_be_added(index: Record, work: Record, gap: Record) -> bool:
    size = gap.stop - gap.first
    is_document = size > 1 and int32_at(work.tokens, gap.stop - 1) == index.closer
    return bool(size <= LONGEST and not is_document and not (gap.leads and gap.trails))


@inner
def _place_in_neighbour(index: Record, work: Record, pieces: Array, number: int) -> None:
    """A short part of a document that has been rearranged adjoins another part, or an end."""
    piece = pieces[number]
    if piece.kind == CERTAIN or piece.kind == UNPLACED or not is_short(index, piece):
        return
    if is_whole_document(piece) or (piece.kind == UNEXPLAINED and is_inserted(work, piece)):
        return
    size = piece.stop - piece.first
    for other in pieces[max(number - _REACH, FIRST_PIECE) : min(number + _REACH + 1, work.count)]:
        if other.row != piece.row or other.first == piece.first or other.kind < GUESSED:
            continue
        if is_whole_document(other) or (other.kind != CERTAIN and other.places > 1):
            continue
        text = text_of(index, other.document)
        for start in (end_of(other), other.start - size, text.body - size, 0):
            apart = start >= end_of(other) or start + size <= other.start
            if apart and stands_at(work.tokens, piece.first, piece.stop, text, start):
                put(piece, other.document, start, text)
                piece.kind, piece.places = GUESSED, 0
                return


@inner
def _merge_unexplained(work: Record, pieces: Array) -> None:
    kept = FIRST_PIECE
    for number in range(FIRST_PIECE, work.count):
        piece, last = pieces[number], pieces[kept - 1]
        if not piece.leads and piece.kind == last.kind == UNEXPLAINED:
            last.stop, last.closes, last.trails = piece.stop, piece.closes, piece.trails
        else:
            pieces[kept] = piece
            kept += 1
    work.count = kept


@inner
def _check_sides(index: Record, work: Record, pieces: Array, number: int) -> None:
    """A match must reach, on each side, a document's boundary or something that accounts for it."""
    piece = pieces[number]
    if piece.kind < UNPLACED:
        return
    placed, sound, beside_foreign = piece.kind != UNPLACED, True, False
    if not piece.leads:
        left, before = pieces[number - 1], int32_at(work.tokens, piece.first - 1)
        if left.kind == UNEXPLAINED:
            delimited = before == index.closer or not role_of(index, before) & FOLLOWED
            sound, beside_foreign = (
                placed and piece.start == 0 and (delimited or index.closer < 0),
                True,
            )
        elif placed and left.kind >= PARTIAL:
            sound = piece.start == 0 or piece.opens != 0 or end_of(left) >= left.body
    if not piece.trails:
        right = pieces[number + 1]
        if right.kind == UNEXPLAINED:
            sound, beside_foreign = sound and placed and end_of(piece) == piece.size, True
        elif placed and right.kind >= PARTIAL:
            sound &= end_of(piece) >= piece.body or piece.closes != 0 or right.start == 0
    stands_alone = is_whole_document(piece) and is_telling(index, piece)
    if beside_foreign and (not placed or (is_short(index, piece) and not stands_alone)):
        piece.kind = UNEXPLAINED
    elif not sound:
        piece.kind = PARTIAL
    elif beside_foreign and not is_whole_document(piece):
        piece.kind, piece.places = GUESSED, 0


@inner
def _drop_stray_matches(work: Record, pieces: Array) -> None:
    first = FIRST_PIECE
    while first < work.count:
        stop, matched, telling, foreign = first, 0, 0, 0
        while stop < work.count and pieces[stop].row == pieces[first].row:
            piece = pieces[stop]
            if piece.kind == PARTIAL:
                matched += piece.stop - piece.first
                # Boilerplate is what a foreign document is likeliest to share with the corpus.
                telling += (piece.stop - piece.first) * (piece.places == 1)
                piece.places = 0
            elif piece.kind == UNEXPLAINED:
                foreign += piece.stop - piece.first
            elif piece.kind != INSERTED:
                break
            stop += 1
        if matched and telling < _EXPLAINED * (telling + foreign):
            for piece in pieces[first:stop]:
                piece.kind = UNEXPLAINED
        first = max(stop, first + 1)


@inner
def _doubt_fragments(index: Record, work: Record, pieces: Array) -> None:
    """A fragment is certain only if it is from the corpus, and was cut by its row alone."""
    tokens = foreign = rearranged = 0
    for piece in pieces[FIRST_PIECE : work.count]:
        tokens += piece.stop - piece.first
        foreign += (piece.stop - piece.first) * (piece.kind == UNEXPLAINED or piece.kind == PARTIAL)
        rearranged += piece.kind >= PARTIAL and piece.start > 0 and not piece.leads
    for piece in pieces[FIRST_PIECE : work.count if foreign or rearranged else FIRST_PIECE]:
        doubtful = is_short(index, piece) or 2 * foreign > tokens
        if doubtful and piece.kind >= UNPLACED and not is_whole_document(piece):
            piece.kind, piece.places = min(piece.kind, GUESSED), 0
