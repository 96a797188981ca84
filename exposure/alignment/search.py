"""Finds the places at which a whole piece stands in the corpus."""

from typing import NamedTuple

import numpy as np

from ..corpus.keys import (
    ROLL,
    WINDOW,
    content_key,
    edge_keys,
    gram_order,
    roll_power,
    seed_key,
    seed_span,
)
from ..corpus.layout import Record
from ..corpus.table import find, sorted_bits, stored_bits, value_at
from ..corpus.texts import agreement, document_at, stands_at, text_of
from ..hashing import mix
from ..kernels import inner
from ..memory import int32_at, int64_at, uint8_at
from .placement import CERTAIN, GUESSED, UNPLACED, is_short, put

FEW_VISITS = 24  # places that are examined without a second thought
# The work for a piece is capped, in tokens compared. Visiting a place costs about this many:
_VISIT = 200
_WORK_A_TOKEN = 200


class Seed(NamedTuple):
    first: int  # and `stop`: its entries
    stop: int
    window: int
    ties: int  # a bit for each offset in the window whose gram has the least hash
    visits: int


@inner
def match_whole(index: Record, work: Record, piece: Record) -> bool:
    tokens, short = work.tokens, is_short(index, piece)
    if piece.opens and piece.closes:
        if match_document(index, tokens, piece):
            return True
    elif short and piece.leads and piece.trails and match_document(index, tokens, piece):
        # A document that fills its row may also be another one, truncated.
        document = piece.document  # counting moves the piece
        heads = _count_edges(index, tokens, piece, False)
        tails = _count_edges(index, tokens, piece, True)
        put(piece, document, 0, text_of(index, document))
        is_closed = int32_at(tokens, piece.stop - 1) == index.closer
        if heads != 1 or (tails != 1 and not is_closed):
            piece.kind, piece.places = GUESSED, 0
        return True
    return _match_edge(index, tokens, piece) if short else _match_seeded(index, work, piece)


@inner
def match_document(index: Record, tokens: int, piece: Record) -> bool:
    body = piece.stop - piece.first - (int32_at(tokens, piece.stop - 1) == index.closer)
    key = content_key(tokens + 4 * piece.first, 4, body)
    document = find_document(index, tokens, piece.first, piece.stop, body, key)
    if document >= 0:
        put(piece, document, 0, text_of(index, document))
        piece.kind, piece.places = CERTAIN, 1
    return document >= 0


@inner
def find_document(
    index: Record, tokens: int, first: int, stop: int, body: int, key: np.uint64
) -> int:
    found = -1
    low, high = find(index.by_content, key, key)
    for entry in range(low, high):
        document = value_at(index.by_content, entry)
        text = text_of(index, document)
        if text.body == body and stands_at(tokens, first, stop, text, 0):
            if text.size == stop - first:
                return document
            found = document
    return found


@inner
def seed_at(index: Record, tokens: int, window: int) -> Seed:
    power, rolled = roll_power(index.gram), np.uint64(0)
    for i in range(window, window + index.gram - 1):
        rolled = rolled * ROLL + np.uint64(int32_at(tokens, i))
    least, leaving, ties, tied = ~np.uint64(0), np.uint64(0), 0, 0
    for offset in range(WINDOW):
        entering = np.uint64(int32_at(tokens, window + offset + index.gram - 1))
        rolled = rolled * ROLL + (entering - leaving * power)
        leaving, order = np.uint64(int32_at(tokens, window + offset)), gram_order(rolled)
        ties, tied = (0, 0) if order < least else (ties, tied)
        least = min(least, order)
        ties, tied = ties | (order == least) << offset, tied + (order == least)
    first, stop = find(index.by_seed, seed_key(least), seed_key(least))
    return Seed(first, stop, window, ties, (stop - first) * tied)


@inner
def seed_place(index: Record, entry: int) -> tuple[int, int]:
    """The document that holds a seed, and where in it."""
    position = value_at(index.by_seed, entry)
    document = document_at(index, position)
    return document, position - int64_at(index.starts, document)


@inner
def _match_seeded(index: Record, work: Record, piece: Record) -> bool:
    tokens = work.tokens
    # From the end, because templates stand at the beginning.
    seed = rarest = seed_at(index, tokens, piece.stop - 1 - seed_span(index))
    tried = 1
    while rarest.visits > tried and seed.window > piece.first:
        seed = seed_at(index, tokens, max(seed.window - WINDOW, piece.first))
        rarest, tried = seed if seed.visits < rarest.visits else rarest, tried + 1
    size = piece.stop - piece.first
    budget, places, best, equals = _WORK_A_TOKEN * size, 0, -1, 0
    for entry in range(rarest.first, rarest.stop):
        if budget < 0:
            piece.kind = GUESSED if places and not _is_cut_fragment(piece) else UNPLACED
            piece.places = 0
            return True
        document, place = seed_place(index, entry)
        text = text_of(index, document)
        origin = place - (rarest.window - piece.first)
        budget -= _VISIT
        for offset in range(WINDOW):
            start = origin - offset
            if not rarest.ties >> offset & 1 or start < 0 or start + size > text.size:
                continue
            agreed = agreement(tokens, piece.first, piece.stop, text, start)
            budget -= agreed + 16
            if agreed < size or (places and (document, start) == (piece.document, piece.start)):
                continue
            places += 1
            met = uint8_at(work.met, document)
            score = 2 * ((start == 0) + (start + size >= text.body)) + met
            equals = 1 if score > best else equals + (score == best)
            # Guesses are spread over the documents in use: always the first would pass for repeats.
            if score > best or (score == best and met and _draw(work, equals) == 0):
                best = score
                put(piece, document, start, text)
    if places:
        piece.kind, piece.places = CERTAIN if places == 1 else GUESSED, places
    return places > 0


@inner
def _draw(work: Record, choices: int) -> int:
    work.draws += 1
    return int(np.int64(mix(np.uint64(work.draws)) >> np.uint64(32)) * choices >> 32)


@inner
def _is_cut_fragment(piece: Record) -> bool:
    """The beginning or the end of a document, cut off by an edge of the row."""
    if piece.opens:
        return bool(piece.trails and not piece.closes and not piece.leads)
    return bool(piece.leads and piece.closes and not piece.trails)


@inner
def _match_edge(index: Record, tokens: int, piece: Record) -> bool:
    if _is_cut_fragment(piece):
        places = _count_edges(index, tokens, piece, not piece.opens)
        if places:
            piece.kind, piece.places = CERTAIN if places == 1 else UNPLACED, max(places, 0)
        return places != 0
    # Anything else may also be from the middle of a document, where nothing so short is indexed.
    for side in range(2):
        places = _count_edges(index, tokens, piece, side == 1)
        alone = piece.leads and piece.trails
        if places == 1 or (places and alone):
            piece.kind, piece.places = GUESSED if places > 0 else UNPLACED, 0
            return True
    return False


@inner
def _count_edges(index: Record, tokens: int, piece: Record, from_tail: bool) -> int:
    """How many documents begin, or end, with the piece. -1 is too many to examine."""
    table = index.by_tail if from_tail else index.by_head
    size = piece.stop - piece.first
    body = size - (int32_at(tokens, piece.stop - 1) == index.closer)
    least, most = edge_keys(tokens + 4 * piece.first, 4, body, from_tail)
    first, stop = find(table, least, most)
    says_more = most - least < ~np.uint64(0) >> np.uint64(stored_bits(table))
    if stop - first > FEW_VISITS and says_more:
        first = _bisect(index, table, first, stop, least, 0, from_tail)
        stop = _bisect(index, table, first, stop, most, 1, from_tail)
    if stop - first > FEW_VISITS:
        return -1
    places = 0
    for entry in range(first, stop):
        document = value_at(table, entry)
        text = text_of(index, document)
        start = text.body - body if from_tail else 0
        if stands_at(tokens, piece.first, piece.stop, text, start):
            if not places:
                put(piece, document, start, text)
            places += 1
    return places


@inner
def _bisect(
    index: Record, table: Record, low: int, high: int, key: np.uint64, past: int, from_tail: bool
) -> int:
    """Entries are sorted by more of their keys than they store, and the text gives the rest."""
    dropped = np.uint64(64 - sorted_bits(table))
    while low < high:
        middle = (low + high) >> 1
        text = text_of(index, value_at(table, middle))
        found = edge_keys(text.address, text.width, text.body, from_tail)[0] >> dropped
        if found < key >> dropped or (past and found == key >> dropped):
            low = middle + 1
        else:
            high = middle
    return low
