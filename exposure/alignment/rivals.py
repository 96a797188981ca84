"""Where a loader joins documents with nothing between them, a row may be read in several ways."""

from ..corpus.keys import WINDOW, seed_span
from ..corpus.layout import FOLLOWED, PRECEDED, Record
from ..corpus.texts import agreement, role_of, stands_at, text_of
from ..kernels import Array, inner
from ..memory import int32_at
from .gaps import longest_document
from .placement import (
    CERTAIN,
    FIRST_PIECE,
    GUESSED,
    TRIAL,
    UNPLACED,
    cut_piece,
    end_of,
    is_short,
    is_telling,
)
from .search import FEW_VISITS, match_whole, seed_at, seed_place


@inner
def doubt_rival_readings(index: Record, work: Record, pieces: Array) -> None:
    for number in range(FIRST_PIECE + 1, FIRST_PIECE if work.abuts else work.count):
        work.abuts |= _abut(index, work.tokens, pieces[number - 1], pieces[number])
    for number in range(FIRST_PIECE, work.count if work.abuts else FIRST_PIECE):
        piece = pieces[number]
        if piece.kind != CERTAIN or piece.bounded:
            continue
        held = (piece.leads != 0 or is_telling(index, pieces[number - 1])) and (
            piece.trails != 0 or is_telling(index, pieces[number + 1])
        )
        if not (held or is_telling(index, piece)) or _may_be_several(index, work, pieces, piece):
            piece.kind, piece.places = GUESSED, 0


@inner
def _abut(index: Record, tokens: int, left: Record, right: Record) -> bool:
    if right.leads or left.bounded or left.kind < GUESSED or right.kind < GUESSED or right.start:
        return False
    before, after = int32_at(tokens, left.stop - 1), int32_at(tokens, right.first)
    return bool(role_of(index, before) & FOLLOWED and role_of(index, after) & PRECEDED)


@inner
def _may_be_several(index: Record, work: Record, pieces: Array, piece: Record) -> bool:
    """Whether one document's end and another's beginning would give the same tokens."""
    tokens, span = work.tokens, seed_span(index)
    cut = min(piece.stop - 1, piece.first + span) if piece.start == 0 else piece.first
    while cut > piece.first:
        cut = piece.first + longest_document(index, tokens, piece.first, cut)
        if cut > piece.first and _begins(index, work, pieces, piece, cut):
            return True
        cut -= 1
    if is_short(index, piece):
        for cut in range(piece.first + 1, piece.stop if piece.start else piece.first):
            is_document = cut + longest_document(index, tokens, cut, piece.stop) == piece.stop
            if is_document and _ends(index, work, pieces, piece, cut):
                return True
        return False
    # A longer rival holds the piece's first window, or its last.
    for window in (piece.first, piece.stop - 1 - span):
        seed = seed_at(index, tokens, window)
        for entry in range(seed.first, seed.stop if seed.visits <= FEW_VISITS else seed.first):
            document, place = seed_place(index, entry)
            text = text_of(index, document)
            for offset in range(WINDOW):
                if not seed.ties >> offset & 1:
                    continue
                begin = window + offset - place
                end = begin + text.size
                if piece.first < begin <= window:
                    fits = (
                        agreement(tokens, begin, piece.stop, text, 0)
                        == min(end, piece.stop) - begin
                    )
                    if fits and _ends(index, work, pieces, piece, begin):
                        return True
                elif begin <= piece.first < end < piece.stop:
                    fits = stands_at(tokens, piece.first, end, text, piece.first - begin)
                    if fits and _begins(index, work, pieces, piece, end):
                        return True
    return False


@inner
def _begins(index: Record, work: Record, pieces: Array, piece: Record, cut: int) -> bool:
    rest = pieces[TRIAL]
    cut_piece(rest, piece, cut, piece.stop)
    rest.opens = True
    if match_whole(index, work, rest) and (rest.kind == UNPLACED or rest.start == 0):
        return True
    return longest_document(index, work.tokens, cut, piece.stop) > 0


@inner
def _ends(index: Record, work: Record, pieces: Array, piece: Record, cut: int) -> bool:
    rest = pieces[TRIAL]
    cut_piece(rest, piece, piece.first, cut)
    rest.closes = True
    return match_whole(index, work, rest) and (rest.kind == UNPLACED or end_of(rest) >= rest.body)
