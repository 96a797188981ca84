"""Splits what lies between seeded matches: insertions, short documents and common templates."""

import numpy as np

from ..corpus.keys import seed_span
from ..corpus.layout import BEGINS, ENDS, Record
from ..corpus.texts import role_of
from ..hashing import token_term
from ..kernels import Array, inner
from ..memory import int32_at
from .insertions import LONGEST, inserted_at
from .placement import GAP, STRETCH, TRIAL, add_piece, cut_piece
from .search import find_document, match_whole

_LONGEST_UNSEEDED = 1024
_MOST_TRIALS = 16  # of boundaries far into a gap


@inner
def split_gap(
    index: Record, work: Record, pieces: Array, first: int, stop: int, closes: bool
) -> None:
    stretch, gap, trial = pieces[STRETCH], pieces[GAP], pieces[TRIAL]
    cut_piece(gap, stretch, first, stop)
    gap.opens, gap.closes = stretch.opens or first > stretch.first, closes
    cursor, trials, reach = first, _MOST_TRIALS, 2 * seed_span(index)
    while cursor < stop and trials:
        at_start, near = cursor == gap.first, cursor - gap.first < reach
        may_begin = role_of(index, int32_at(work.tokens, cursor)) & BEGINS != 0
        may_follow = at_start or (may_begin and _may_end(index, int32_at(work.tokens, cursor - 1)))
        if may_follow and (cursor, stop) != (stretch.first, stretch.stop):
            trials -= not near
            cut_piece(trial, gap, cursor, stop)
            trial.opens |= not at_start
            if match_whole(index, work, trial):
                _close_before(index, work, pieces, cursor)
                pieces[work.count] = trial
                work.count += 1
                return
        length, at_boundary = 0, at_start and gap.opens != 0
        if may_begin and near:
            limit = min(stop, cursor + (_LONGEST_UNSEEDED if at_boundary else reach))
            length = longest_document(index, work.tokens, cursor, limit)
        # Away from a boundary, a tiny document is more likely a word of another.
        is_document = length > 0 and (at_boundary or 2 * length >= index.gram)
        if not is_document:
            cut_before, cut_after = cursor == stretch.first, stop == stretch.stop
            length = inserted_at(work, cursor, stop, cut_before, cut_after) if near else 0
            ends_head = gap.leads and at_start and int32_at(work.tokens, cursor) == index.closer
            length *= (at_start and not (ends_head and length == 1)) or cursor + length == stop
        if not length:
            cursor += 1
            continue
        _close_before(index, work, pieces, cursor)
        piece = add_piece(work, pieces, gap, cursor, cursor + length)
        piece.opens, piece.closes = piece.opens or not piece.leads, piece.closes or not piece.trails
        if is_document:
            match_whole(index, work, piece)
        cursor += length
        gap.first, gap.opens, gap.leads = cursor, True, False
    if gap.first < stop:
        add_piece(work, pieces, gap, gap.first, stop)


@inner
def _may_end(index: Record, token: int) -> bool:
    return bool(role_of(index, token) & ENDS)


@inner
def _close_before(index: Record, work: Record, pieces: Array, boundary: int) -> None:
    gap = pieces[GAP]
    if boundary == gap.first:
        return
    before = add_piece(work, pieces, gap, gap.first, boundary)
    before.closes = True
    if match_whole(index, work, before):
        return
    for stop in range(max(gap.first + 1, boundary - LONGEST), boundary):
        if stop + inserted_at(work, stop, boundary, False, False) == boundary:
            before.stop = stop
            match_whole(index, work, before)
            add_piece(work, pieces, gap, stop, boundary)
            return


@inner
def longest_document(index: Record, tokens: int, first: int, limit: int) -> int:
    key, longest = np.uint64(0), 0
    for last in range(first, limit):
        key += token_term(int32_at(tokens, last), last - first)
        if _may_end(index, int32_at(tokens, last)):
            stop = last + 1 + (last + 1 < limit and int32_at(tokens, last + 1) == index.closer)
            if find_document(index, tokens, first, stop, last + 1 - first, key) >= 0:
                longest = stop - first
    return longest
