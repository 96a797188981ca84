"""Finds which offered batch of tokens a forward was given.

By content, because the loop may have moved, copied or sliced the batch, fetched others ahead of
it, or skipped some.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..hashing import content_hash
from ..kernels import Array
from ..ledger.notes import Note
from ..lineage.batch import IGNORED, PER_TOKEN_FIELDS, TokenBatch
from .guessing import doubt, pick_by_order
from .loader import Pass

MAX_OFFERS = 4096
MAX_TOKENS = 1 << 22
_SEARCHED = 64  # the latest offers, in which a slice is looked for
_MATRICES = ("ids", "labels", "row_terms", *PER_TOKEN_FIELDS)


@dataclass(eq=False)
class TokenOffer:
    batch: TokenBatch
    address: int
    loader_pass: Pass
    key: tuple[int, int]
    taken: Array  # by row


class TokenMatch(NamedTuple):
    batch: TokenBatch  # the offer as the model saw it
    offer: TokenOffer
    rows: range


class TokenOffers:
    def __init__(self) -> None:
        self._offers: deque[TokenOffer] = deque()
        self._by_content: defaultdict[tuple[int, int], list[TokenOffer]] = defaultdict(list)
        self._tokens = 0

    def __bool__(self) -> bool:
        return bool(self._offers)

    def add(self, batch: TokenBatch, address: int, loader_pass: Pass) -> TokenOffer:
        copies = {n: m.copy() for n in _MATRICES if (m := getattr(batch, n)) is not None}
        taken = np.zeros(len(batch.ids), bool)
        offer = TokenOffer(replace(batch, **copies), address, loader_pass, _key(batch.ids), taken)
        self._offers.append(offer)
        self._by_content[offer.key].append(offer)
        self._tokens += batch.ids.size
        while len(self._offers) > MAX_OFFERS or (
            self._tokens > MAX_TOKENS and len(self._offers) > _SEARCHED
        ):
            oldest = self._offers.popleft()
            self._tokens -= oldest.batch.ids.size
            self._by_content[oldest.key].remove(oldest)
            if not self._by_content[oldest.key]:
                del self._by_content[oldest.key]
        return offer

    def match(self, forward: TokenBatch, address: int) -> TokenMatch | None:
        offer = self._equal(forward.ids, address)
        if offer is None:
            found = self._holding(forward.ids)
            if found is not None:
                return _take(*found, forward)
            offer = self._equal(np.ascontiguousarray(forward.ids.T), address)  # sequence first
        if offer is None:
            return None
        reshaped = not np.array_equal(offer.batch.ids, forward.ids)
        return _take(offer, range(len(offer.taken)), None if reshaped else forward)

    def match_shard(self, shard: Array) -> TokenMatch | None:
        """The whole batch, for a forward over this process's part of each sequence."""
        latest = list(islice(reversed(self._offers), _SEARCHED))
        waiting = [offer for offer in latest[::-1] if not offer.taken.any()]
        # Load balancers deal the tokens out in any order.
        tokens, counts = np.unique(shard, return_counts=True)
        for offer in waiting + [offer for offer in latest if offer not in waiting]:
            if offer.batch.ids.shape[1] >= 2 * shard.shape[1]:
                held = np.sort(offer.batch.ids, None)
                if (held.searchsorted(tokens, "right") - held.searchsorted(tokens) >= counts).all():
                    return _take(offer, range(len(offer.taken)), None)
        return None

    def match_by_order(self) -> TokenMatch:
        """For a forward that shows no ids, such as one over embeddings."""
        waiting = [offer for offer in self._offers if not offer.taken.any()]
        offer, certain = pick_by_order(waiting) if waiting else (self._offers[-1], True)
        match = _take(offer, range(len(offer.taken)), None)
        if not certain:
            doubt(match.batch)
        return match

    def _equal(self, ids: Array, address: int) -> TokenOffer | None:
        offers = self._by_content.get(_key(ids), [])
        waiting = [offer for offer in offers if not offer.taken.all()]
        at_address = [offer for offer in reversed(waiting) if offer.address == address]
        current = [offer for offer in waiting if not offer.loader_pass.abandoned]
        for offer in at_address + current + waiting + offers[::-1]:
            if np.array_equal(offer.batch.ids.ravel(), ids.ravel()):
                return offer
        return None

    def _holding(self, ids: Array) -> tuple[TokenOffer, range] | None:
        """The offer of which `ids` are some consecutive rows, or the leading columns."""
        rows, width = ids.shape
        used = None
        latest = list(islice(reversed(self._offers), _SEARCHED if ids.size else 0))
        waiting = [offer for offer in latest if not offer.taken.all()]
        # The oldest waiting offer is next in line, unless it was skipped or was for evaluation.
        for offer in waiting[::-1] + [offer for offer in latest if offer not in waiting]:
            whole = offer.batch.ids
            if whole.shape[1] < width:
                continue
            for first in np.flatnonzero(whole[:, width // 2] == ids[0, width // 2]).tolist():
                if np.array_equal(whole[first : first + rows, :width], ids):
                    found = offer, range(first, first + rows)
                    if not offer.taken[first : first + rows].any():
                        return found
                    used = used or found
        return used


def _key(ids: Array) -> tuple[int, int]:
    return ids.size, int(content_hash(ids.ravel()))


def _take(offer: TokenOffer, rows: range, forward: TokenBatch | None) -> TokenMatch:
    part = slice(rows.start, rows.stop)
    offer.taken[part] = True
    whole = offer.batch
    batch = replace(
        whole, **{n: m[part] for n in _MATRICES if (m := getattr(whole, n)) is not None}
    )
    if whole.spans is not None and len(rows) < len(offer.taken):
        batch.spans = whole.spans[part]
    return TokenMatch(batch if forward is None else _overlay(batch, forward), offer, rows)


def _overlay(batch: TokenBatch, forward: TokenBatch) -> TokenBatch:
    """What the forward was given overrides what the loader yielded."""
    batch.fed = fed = forward.fed
    batch.notes |= forward.notes
    added = [n for n in PER_TOKEN_FIELDS if getattr(forward, n) is not None]
    width = batch.ids.shape[1]
    # One column less is a shift. More is a truncation, which a loop does to its labels too.
    is_truncated = fed < width - 1 and batch.labels is not None and not forward.labelled
    if is_truncated:
        batch.notes |= {Note.LABELS_TRUNCATED}
    # Where only the forward knows the padding, nothing can be said of the columns it lacks.
    if is_truncated or (fed < width and any(getattr(batch, name) is None for name in added)):
        for name in ("ids", "labels", *PER_TOKEN_FIELDS):
            if (matrix := getattr(batch, name)) is not None:
                setattr(batch, name, np.ascontiguousarray(matrix[:, :fed]))
    narrower = fed < batch.ids.shape[1]
    for name in [] if narrower else added:
        setattr(batch, name, getattr(forward, name))
    # A loss mask is lined up with the loader's labels, not with labels sliced from them.
    if forward.labelled and not (narrower and batch.loss_mask is not None):
        batch.labels, batch.row_terms = forward.labels, forward.row_terms
        batch.layout, batch.layout_known = forward.layout, forward.layout_known
        if narrower and forward.labels is not None:
            batch.labels = np.full(batch.ids.shape, IGNORED, np.int32)
            batch.labels[:, :fed] = forward.labels
    return batch
