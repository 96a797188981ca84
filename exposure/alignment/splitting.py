"""Splits rows into pieces that each come from one document, and looks each piece up."""

from ..corpus.keys import WINDOW, seed_span
from ..corpus.layout import FOLLOWED, PRECEDED, Record
from ..corpus.texts import agreement, role_of, text_of, token_of
from ..kernels import Array, inner, kernel
from ..lineage.rows import FED
from ..memory import int32_at
from .gaps import split_gap
from .in_order import read_on_from, take_in_order
from .placement import (
    CERTAIN,
    FIRST_PIECE,
    FOUND,
    GUESSED,
    PREVIOUS,
    SEGMENT,
    STRETCH,
    UNEXPLAINED,
    UNPLACED,
    add_piece,
    end_of,
    is_short,
    put,
)
from .rivals import doubt_rival_readings
from .search import FEW_VISITS, match_whole, seed_at, seed_place


@kernel
def split_rows(
    indexes: Array,
    works: Array,
    pieces: Array,
    batch: Array,
    inserted: Array,
    flags: Array,
    row_edges: Array,
    segment_edges: Array,
    segment_rows: Array,
    width: int,
) -> None:
    index, work, segment = indexes[0], works[0], pieces[SEGMENT]
    work.tokens, work.inserted = batch.ctypes.data, inserted.ctypes.data
    work.count, tokens, closer = FIRST_PIECE, work.tokens, index.closer
    closer_ends = closer >= 0 and not role_of(index, closer) & FOLLOWED
    read_on_from(work, pieces[PREVIOUS])
    for number, row in enumerate(segment_rows):
        first, stop = segment_edges[number], segment_edges[number + 1]
        fed_stop = row_edges[row + 1]
        while fed_stop > first and not flags[fed_stop - 1] & FED:
            fed_stop -= 1
        segment.padded = padded = row_edges[row + 1] - row_edges[row] < width
        segment.row, segment.first, segment.stop = row, first, min(stop, fed_stop)
        segment.leads, segment.trails = first == row_edges[row], stop >= fed_stop
        segment.opens = padded or not segment.leads
        segment.closes = stop < fed_stop or (padded and stop == fed_stop)
        segment.bounded = segment.opens and segment.closes
        if first >= segment.stop or (
            not closer_ends and not segment.bounded and take_in_order(index, work, pieces)
        ):
            continue
        while first < segment.stop:
            stop = first
            if closer_ends and (first == segment.first or int32_at(tokens, first - 1) == closer):
                stop = _take_up_to_closer(index, work, pieces, first)
            first = stop if stop > first else _split_stretch(index, work, pieces, first)
        read_on_from(work, pieces[work.count - 1])
    doubt_rival_readings(index, work, pieces)


@inner
def _take_up_to_closer(index: Record, work: Record, pieces: Array, first: int) -> int:
    """The short way for the usual stretch. Returns `first` if it does not match as it is."""
    segment, last, tokens = pieces[SEGMENT], pieces[work.count - 1], work.tokens
    if first > segment.first and last.kind >= GUESSED and last.document + 1 < index.documents:
        text = text_of(index, last.document + 1)
        stop = first + text.size
        fits = text.body < text.size and stop <= segment.stop
        if fits and agreement(tokens, first, stop, text, 0) == text.size:
            piece = add_piece(work, pieces, segment, first, stop)
            put(piece, last.document + 1, 0, text)
            piece.kind, piece.places, piece.opens, piece.closes = CERTAIN, 1, True, True
            return int(stop)
    stop, closer = first, index.closer
    while stop + 16 <= segment.stop:
        closers = 0
        for i in range(16):
            closers |= int32_at(tokens, stop + i) == closer
        if closers:
            break
        stop += 16
    closed = False
    while stop < segment.stop and not closed:
        closed, stop = int32_at(tokens, stop) == closer, stop + 1
    piece = add_piece(work, pieces, segment, first, stop)
    piece.opens |= first > segment.first or not role_of(index, int32_at(tokens, first)) & PRECEDED
    piece.closes |= closed
    if match_whole(index, work, piece) and (
        piece.kind != UNPLACED or _is_native(index, tokens, piece)
    ):
        return stop
    work.count -= 1
    return first


@inner
def _is_native(index: Record, tokens: int, piece: Record) -> bool:
    """An unplaced piece has been compared with nothing, so it may hold an insertion."""
    native = True
    for i in range(piece.first, piece.stop):
        native &= role_of(index, int32_at(tokens, i)) != 0
    return native


@inner
def _split_stretch(index: Record, work: Record, pieces: Array, first: int) -> int:
    """Takes the tokens up to the next two that stand side by side nowhere in the corpus."""
    segment, tokens = pieces[SEGMENT], work.tokens
    opening = role = role_of(index, int32_at(tokens, first))
    stop, last = first + 1, segment.stop
    while stop < last and role & FOLLOWED:
        following = role_of(index, int32_at(tokens, stop))
        if not following & PRECEDED:
            break
        stop, role = stop + 1, following
    piece = add_piece(work, pieces, segment, first, stop)
    piece.opens |= first > segment.first or not opening & PRECEDED
    piece.closes |= stop < last or not role & FOLLOWED
    if not opening:
        return stop
    # A search that runs out of work has not shown that the stretch is from one document.
    matched = match_whole(index, work, piece)
    if not matched or (piece.document < 0 and not is_short(index, piece)):
        number = work.count = work.count - 1
        pieces[STRETCH] = piece
        _split_by_seeds(index, work, pieces)
        for part in range(number, work.count if matched else number):
            if pieces[part].kind == UNEXPLAINED:
                pieces[number], work.count = pieces[STRETCH], number + 1
                break
    return stop


@inner
def _split_by_seeds(index: Record, work: Record, pieces: Array) -> None:
    """Where no delimiter shows the boundaries, the matches do."""
    stretch, found = pieces[STRETCH], pieces[FOUND]
    cursor = window = stretch.first
    last_window = stretch.stop - seed_span(index)
    while window <= last_window:
        if not _longest_match(index, work.tokens, stretch, cursor, window, found):
            window = min(window + WINDOW // 2, max(last_window, window + 1))
            continue
        split_gap(index, work, pieces, cursor, found.first, found.start == 0)
        piece = add_piece(work, pieces, stretch, found.first, found.stop)
        piece.opens |= found.start == 0 and not piece.leads
        piece.closes |= end_of(found) >= found.body and not piece.trails
        if not match_whole(index, work, piece) or piece.kind == UNPLACED:
            put(piece, found.document, found.start, text_of(index, found.document))
            piece.kind, piece.places = GUESSED, 0
        cursor = window = found.stop
    split_gap(index, work, pieces, cursor, stretch.stop, stretch.closes != 0)


@inner
def _longest_match(
    index: Record, tokens: int, stretch: Record, cursor: int, window: int, found: Record
) -> bool:
    seed = seed_at(index, tokens, window)
    best = (-1, 0)
    for entry in range(seed.first, seed.stop if seed.visits <= FEW_VISITS else seed.first):
        document, place = seed_place(index, entry)
        text = text_of(index, document)
        for offset in range(WINDOW):
            first, start = window, place - offset
            if not seed.ties >> offset & 1 or start < 0:
                continue
            stop = first + agreement(tokens, first, stretch.stop, text, start)
            if stop - first < seed_span(index):
                continue
            closed = stop == stretch.stop or start + stop - first >= text.body
            while (
                first > cursor
                and start
                and int32_at(tokens, first - 1) == token_of(text, start - 1)
            ):
                first, start = first - 1, start - 1
            # A whole document beats a longer one that the next document's opening happens to fit.
            score = ((start == 0 or first == stretch.first) + closed, stop - first)
            if score > best:
                best, found.first, found.stop = score, first, stop
                put(found, document, start, text)
    return best[0] >= 0
