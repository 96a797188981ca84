"""Finds which offered batch of examples a forward was given.

Images are too large to copy, so a few sampled values stand for a batch. They are compared by
correlation, which survives a move to a device, a cast, a flatten and a normalisation.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import takewhile

import numpy as np
import torch

from ..kernels import Array
from ..ledger.notes import Note
from ..lineage.batch import ExampleBatch
from .example_index import Draw
from .guessing import doubt, pick_by_order
from .late import Late
from .loader import Pass

MAX_WAITING = 256
_SAMPLES = 256
_NEAR = 0.1  # in 1 - correlation
_SAME = 1e-9
_CLEAR_LEAD = 4


class Glimpse:
    """A batch of examples, and sampled values of its data."""

    def __init__(self, batch: ExampleBatch, data: torch.Tensor | None) -> None:
        self.batch = batch
        self.values = 0
        self.address = 0
        if data is not None and data.layout == torch.strided and not data.is_nested:
            self.values, self.address = data.numel(), data.data_ptr()
        if data is not None and self.values:
            self._sample = Late(data.detach().take(_places(self.values, data.device)))

    @cached_property
    def direction(self) -> Array:
        sample = np.nan_to_num(self._sample.read().astype(float), posinf=0, neginf=0)
        sample -= sample.mean()
        return np.asarray(sample / (np.linalg.norm(sample) or 1))


@lru_cache(maxsize=64)
def _places(values: int, device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):
        # A large prime, so that the places do not fall on the same pixel of every image.
        return torch.arange(_SAMPLES, device=device) * 2654435761 % values


@dataclass(eq=False)
class ExampleOffer:
    glimpse: Glimpse
    draw: Draw | None
    loader_pass: Pass


@dataclass
class ExampleOffers:
    _waiting: deque[ExampleOffer] = field(default_factory=lambda: deque(maxlen=MAX_WAITING))
    _latest: ExampleOffer | None = None  # taken, but it may be run again
    _datasets: dict[str, object] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self._waiting) or self._latest is not None

    def add(self, offer: ExampleOffer) -> None:
        self._waiting.append(offer)

    def take(self, offer: ExampleOffer) -> None:
        self._latest = offer

    def match(self, forward: Glimpse) -> tuple[ExampleOffer, bool]:
        """The offer, and whether the match is certain."""
        offer, certain = self._by_content(forward), True
        if offer is None and self._waiting:
            offer, certain = pick_by_order(list(self._waiting))
        elif offer is None:
            assert self._latest is not None
            offer, certain = self._latest, False
        if offer is not self._latest:
            # What a loop left behind when it broke off will not be run after a later batch.
            older = list(takewhile(lambda other: other is not offer, self._waiting))
            for gone in [offer, *(other for other in older if other.loader_pass.abandoned)]:
                self._waiting.remove(gone)
            self.take(offer)
        return offer, certain

    def identified(self, offer: ExampleOffer, certain: bool) -> ExampleBatch:
        batch, draw = replace(offer.glimpse.batch), offer.draw
        if not certain:
            doubt(batch)
        if draw is not None:
            draw.identify(batch)
            for source in draw.sources:
                first = self._datasets.setdefault(source.key, source.handle)
                if source.handle is not None and (first != source.handle or draw.maybe_rank_local):
                    doubt(batch, Note.LOOKALIKE_DATASETS)
        return batch

    def _by_content(self, forward: Glimpse) -> ExampleOffer | None:
        offers = [*self._waiting, *filter(None, [self._latest])]
        offers = [offer for offer in offers if offer.glimpse.values == forward.values]
        if not offers or not forward.values:
            return None
        distances = 1 - np.array([offer.glimpse.direction for offer in offers]) @ forward.direction
        best = distances.min()
        close = [offers[i] for i in np.flatnonzero(distances <= _CLEAR_LEAD * max(best, 0) + _SAME)]
        if best > _SAME:
            in_place = [offer for offer in close if offer.glimpse.address == forward.address]
            if len(close) == 1 and best < _NEAR:
                return close[0]
            # Constant data has no direction to compare. An older batch at its address was freed.
            in_place.sort(key=lambda offer: offer is not self._latest)
            return in_place[-1] if in_place and not forward.direction.any() else None
        waiting = [offer for offer in close if offer is not self._latest] or close
        in_place = [offer for offer in waiting if offer.glimpse.address == forward.address]
        return in_place[-1] if in_place else waiting[0]
