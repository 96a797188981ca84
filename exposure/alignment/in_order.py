"""With no delimiter, the corpus's own order shows boundaries that no match could."""

from ..corpus.layout import Record
from ..corpus.texts import agreement, text_of, unit_of
from ..kernels import Array, inner
from .placement import CERTAIN, GUESSED, SEGMENT, add_piece, end_of, put
from .search import match_whole


@inner
def read_on_from(work: Record, piece: Record) -> None:
    if piece.kind >= GUESSED:
        work.document, work.position = piece.document, end_of(piece)


@inner
def take_in_order(index: Record, work: Record, pieces: Array) -> bool:
    """Takes the segment if all of it is what the corpus holds next."""
    segment, count = pieces[SEGMENT], work.count
    document, position, first = work.document, work.position, segment.first
    while first < segment.stop and document < index.documents:
        text = text_of(index, max(document, 0))
        if document < 0 or position >= text.size:
            document, position = document + 1, 0
            continue
        size = min(segment.stop - first, text.size - position)
        if agreement(work.tokens, first, first + size, text, position) < size:
            break
        put(add_piece(work, pieces, segment, first, first + size), document, position, text)
        first, position = first + size, position + size
    if first < segment.stop:
        work.count = count
        return False
    work.document, work.position = document, position
    for piece in pieces[count : work.count]:
        piece.opens, piece.closes = piece.opens or not piece.leads, piece.closes or not piece.trails
        document, start = piece.document, piece.start
        is_same = match_whole(index, work, piece) and piece.kind == CERTAIN
        is_same = is_same and (piece.document, piece.start) == (unit_of(index, document), start)
        if not is_same:
            piece.kind, piece.places = GUESSED, piece.places * (piece.kind == GUESSED)
        put(piece, document, start, text_of(index, document))
    return True
