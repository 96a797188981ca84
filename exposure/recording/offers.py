"""Joins what a model was run on to what the loader offered, which may know more of it."""

from typing import NamedTuple

from ..errors import ExposureError
from ..lineage.batch import ExampleBatch, Layout, TokenBatch, token_batch
from .example_offers import ExampleOffer, ExampleOffers, Glimpse
from .fields import TokenFields
from .guessing import doubt
from .loader import Pass
from .snapshots import read
from .token_offers import TokenOffer, TokenOffers


class Match(NamedTuple):
    batch: TokenBatch | ExampleBatch
    offer: TokenOffer | ExampleOffer | None = None
    rows: range = range(1)  # of the offer


class Offers:
    def __init__(self, model_shifts_labels: bool, shared: frozenset[str]) -> None:
        self._model_shifts_labels, self._shared = model_shifts_labels, shared
        self._tokens, self._examples = TokenOffers(), ExampleOffers()
        self._unreadable: ExposureError | None = None  # why the latest offer could not be kept

    def add_tokens(self, fields: TokenFields, loader_pass: Pass) -> None:
        try:
            batch = _token_batch(fields)
            loader_pass.waiting = self._tokens.add(batch, fields.address, loader_pass)
            self._unreadable = None
        except ExposureError as error:
            self._unreadable = error

    def add_examples(self, offer: ExampleOffer) -> None:
        self._examples.add(offer)
        offer.loader_pass.waiting = offer

    def take_examples(self, offer: ExampleOffer) -> ExampleBatch:
        self._examples.take(offer)
        return self._examples.identified(offer, certain=True)

    def evaluated(self, inputs: Glimpse) -> None:
        if self._examples:
            self._examples.match(inputs)

    def observed(self, given: TokenFields | Glimpse) -> TokenBatch | ExampleBatch:
        if isinstance(given, TokenFields):
            return self._for_model(given)
        batch = given.batch
        if batch.units is not None or batch.spans is not None or not self._examples:
            return batch
        offer, certain = self._examples.match(given)
        fits = offer.glimpse.batch.size == batch.size
        return self._examples.identified(offer, certain) if fits else batch

    def forwarded(self, inputs: TokenFields | Glimpse) -> Match:
        if isinstance(inputs, TokenFields):
            return self._forwarded_tokens(inputs)
        if self._examples:
            offer, certain = self._examples.match(inputs)
            return Match(self._examples.identified(offer, certain), offer)
        if self._tokens:
            return Match(*self._tokens.match_by_order())
        return Match(inputs.batch)

    def _for_model(self, fields: TokenFields) -> TokenBatch:
        batch = _token_batch(fields)
        if self._model_shifts_labels and batch.layout == Layout.UNSHIFTED:
            batch.layout_known = True
        return batch

    def _forwarded_tokens(self, inputs: TokenFields) -> Match:
        forward = self._for_model(inputs)
        if self._shared & {"sequence", "unknown"}:
            if self._tokens and (match := self._tokens.match_shard(forward.ids)):
                return Match(*match)
            if "sequence" in self._shared:
                if not self._tokens:
                    raise ExposureError(
                        "Under context parallelism the model sees only a part of each row. Wrap "
                        "the loader, or call rec.observe(batch) before the batch is sharded."
                    )
                return Match(*self._tokens.match_by_order())
        if self._tokens and (match := self._tokens.match(forward, inputs.address)):
            return Match(*match)
        if not forward.labelled:
            if self._unreadable is not None:
                raise self._unreadable  # its labels are needed
            if self._tokens:
                doubt(forward)  # masked in the loop, say, with nothing to restore it from
        return Match(forward)


def _token_batch(fields: TokenFields) -> TokenBatch:
    batch = token_batch(read(fields.arrays))
    batch.spans, batch.notes = fields.spans, fields.notes
    return batch
