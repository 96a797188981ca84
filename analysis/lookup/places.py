"""Where what is sought stands in a corpus, whole or in part."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np

from exposure.corpus.corpus import Corpus
from exposure.corpus.keys import WINDOW
from exposure.corpus.parallel import CORES, in_order
from exposure.corpus.tables import document_ranges
from exposure.kernels import Array

from .search import scanned, seeded
from .sightings import Place
from .sought import Form, Sought

MOST_PLACES, SCAN_LIMIT = 20_000, 1 << 32
_DISTINCTIVE = 4  # tokens
_TOKENS_A_TASK, _QUICKLY_READ = 1 << 24, 1 << 30
_CONTEXT = 16  # tokens on either side of a match, in which the rest of the text may lie


class Search(NamedTuple):
    places: list[Place]
    shortest: int  # no match of this many tokens was missed, unless there are doubts
    doubts: list[str]


def search(corpus: Corpus, sought: Sought, shortest: int | None, scan_limit: int) -> Search:
    main, size, span = sought.forms[0], len(sought.ids), corpus.shortest_piece - 1
    is_scanned = main.stop - main.first < span
    if is_scanned:
        least = size
        found = [(form, *_scan(corpus, form, part, scan_limit)) for form, part in _needles(sought)]
    else:
        least, tokens = span, np.array(main.ids, np.int32)
        matches = seeded(corpus.mapped().record, tokens, main.first, main.stop, 2 * MOST_PLACES)
        found = [(main, *matches)]
    # One edit can leave a text of a few seeds with none, so a small corpus is read for its parts.
    is_small = corpus.tokens <= min(scan_limit, _QUICKLY_READ)
    wanted = shortest or (max(corpus.shortest_piece - WINDOW, size // 3) if is_small else least)
    if wanted < least:
        parts, is_all = _scan(corpus, main, (0, size, wanted), scan_limit)
        if is_all or shortest:
            found, least, is_scanned = [*found, (main, parts, is_all)], wanted, True
    places = [place for form, rows, _ in found for place in _placed(corpus, sought, form, rows)]
    doubts = []
    if is_scanned and corpus.tokens > scan_limit:
        doubts.append(
            "So short a match has no seed in the index, and only the corpus's first "
            f"{scan_limit:,} tokens were read. Give more text, or raise --scan-limit."
        )
    if not all(is_all for *_, is_all in found):
        doubts.append("It, or a part of it, stands in too many places to list them all.")
    long_enough = [place for place in places if place.text_stop - place.text_start >= least]
    return Search(_distinct(long_enough), least, doubts)


def _needles(sought: Sought) -> list[tuple[Form, tuple[int, int, int]]]:
    """What to scan for. A middle that is short is common, so it takes one edge with it."""
    main = sought.forms[0]
    if main.stop - main.first >= _DISTINCTIVE or main.stop - main.first == len(main.ids):
        parts = [(main, main.first, main.stop)]
    elif main.stop > main.first:
        parts = [(main, main.first, len(main.ids)), *((f, 0, f.stop) for f in sought.forms)]
    else:
        parts = [(form, 0, len(form.ids)) for form in sought.forms]
    return [(form, (first, stop, stop - first)) for form, first, stop in parts]


def _scan(corpus: Corpus, form: Form, part: tuple[int, int, int], limit: int) -> tuple[Array, bool]:
    index, tokens = corpus.mapped(), np.array(form.ids, np.int32)
    starts = index.array("starts")
    starts = starts[: np.searchsorted(starts, limit) + 1]

    def scan(documents: slice) -> tuple[Array, bool]:
        return scanned(index.record, (documents.start, documents.stop), tokens, part, MOST_PLACES)

    found, tasks = np.empty((0, 4), np.int64), document_ranges(starts, _TOKENS_A_TASK, len(starts))
    with ThreadPoolExecutor(CORES) as pool:
        for matches, is_all in in_order(pool, scan, tasks):
            found = np.concatenate([found, matches])
            if not is_all or len(found) > MOST_PLACES:
                return found[:MOST_PLACES], False
    return found, True


def _placed(corpus: Corpus, sought: Sought, form: Form, matches: Array) -> list[Place]:
    """A match that lacks only edge tokens is whole if the text around it completes it."""
    size, places = len(sought.ids), []
    longer = len(form.ids) - size  # forms differ only in how they begin
    decode = sought.tokenizer and cache(sought.tokenizer.decode)
    for unit, start, first, end in matches.tolist():
        stop, offset = start + end - first, start - first + longer
        before = after = 0 if (first, end) == (0, len(form.ids)) else None
        if before is None and decode and first <= form.first and end >= form.stop:
            # Both sides of each comparison take in one token that matched, to line them up.
            left = corpus.read(unit, start - _CONTEXT, start + 1).tolist()
            right = corpus.read(unit, stop - 1, stop + _CONTEXT).tolist()
            head, tail = decode(tuple(form.ids[: first + 1])), decode(tuple(form.ids[end - 1 :]))
            lefts = (decode(tuple(left[-1 - more :])) for more in range(len(left)))
            rights = (decode(tuple(right[: 1 + more])) for more in range(len(right)))
            before = _first(text.endswith(head.lstrip()) for text in lefts)
            after = _first(text.startswith(tail) for text in rights)
        if before is not None and after is not None:
            places.append(Place(unit, start - before, stop + after, 0, size, offset))
        else:
            places.append(Place(unit, start, stop, max(first - longer, 0), end - longer, offset))
    return places


def _first(flags: Iterable[bool]) -> int | None:
    return next((number for number, flag in enumerate(flags) if flag), None)


def _distinct(places: list[Place]) -> list[Place]:
    """Without those inside a longer one, which come of a phrase that the text itself repeats."""
    kept: dict[tuple[int, int, int, int, int], Place] = {}
    outer = None
    for place in sorted(
        places, key=lambda p: (p.unit, p.start, -p.stop, p.text_start - p.text_stop)
    ):
        if outer is None or outer.unit != place.unit or place.stop > outer.stop:
            outer = place
        is_inside = place.text_stop - place.text_start < outer.text_stop - outer.text_start
        if not is_inside:
            kept.setdefault(place[:5], place)
    return sorted(kept.values(), key=lambda p: (p.text_start - p.text_stop, p.unit, p.start))
