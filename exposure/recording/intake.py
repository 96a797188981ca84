"""The training thread's side of recording: snapshot what happens, and send it to the worker."""

from collections.abc import Callable
from typing import Any

from ..errors import ExposureError
from .channel import Channel
from .example_offers import ExampleOffer, Glimpse
from .fields import Fields, TokenFields, find_fields, unknown_batch
from .late import Number
from .loader import Pass, WrappedIterator
from .tally import Tally
from .updates import Update, Updates

# `observe` raises for a mistake in this many batches. Later, one costs a gap and not the job.
SET_UP_BATCHES = 32
# These updates wait for the worker, so that a wrong corpus is called out before the run gets going.
WATCHED_UPDATES = 3


class Intake:
    def __init__(
        self,
        tally: Tally,
        *,
        has_model: bool,
        has_corpus: bool,
        optimizers: int,
        world_size: int,
        read_batch: Callable[[Any], Any] | None,
        as_examples: bool,
    ) -> None:
        self.world_size = world_size
        self.manual = False  # the user calls `observe`
        self.wraps = False
        self.offers_examples = False
        self.closed = False
        self.events = 0  # offers and updates so far
        self.updates = Updates(optimizers, self._updated)
        self.channel = Channel(lambda: tally.flush(unless=self.updates.may_change))
        self._tally, self._offers, self._has_model = tally, tally.offers, has_model
        self._read_batch, self._as_examples = read_batch, as_examples
        self._observed = 0
        # A dict with just these keys holds token fields and nothing else, so it needs no search.
        self._plain_keys: tuple[str, ...] | None = None
        self._observed_plain = tally.observed_plain
        self._stepped = False
        self._watched_updates = WATCHED_UPDATES if has_corpus else 0
        self._pass: Pass | None = None

    @property
    def adapts_forwards(self) -> bool:
        return self._read_batch is not None and not self.wraps

    def adapted(self, batch: Any) -> Any:
        return batch if self._read_batch is None else self._read_batch(batch)

    def observed(self, batch: Any, spans: Any, ids: Any) -> None:
        if (
            type(batch) is dict
            and spans is ids is None
            and tuple(batch) == self._plain_keys
            and self.channel.send_plain(self._observed_plain, batch, self._pass)
        ):
            self.updates.batch_seen = True
        else:
            self._observed_any(batch, spans, ids)

    def _observed_any(self, batch: Any, spans: Any, ids: Any) -> None:
        if not self.manual:
            self.manual = True
            self.channel.send(self._tally.forget_automatic)
        setting_up = self._observed < SET_UP_BATCHES
        try:
            fields = find_fields(self.adapted(batch), self._as_examples, spans, ids)
            if isinstance(fields, TokenFields):
                if not setting_up and self._read_batch is None:
                    self._plain_keys = tuple(fields.arrays)
                self.channel.send_tokens(self._tally.observed, fields, self._pass)
            elif fields.evident or self.offers_examples:
                glimpse = Glimpse(fields.batch, fields.data if self.offers_examples else None)
                self.channel.send(self._tally.observed, glimpse, self._pass)
            else:
                raise unknown_batch(batch)
        except Exception as error:
            if setting_up:
                raise
            self.channel.send(self._tally.unreadable, error, None, True)
        else:
            if setting_up and _may_be_wrong(fields):
                self._raise_from(self._tally.retract_if_unreadable)
        self._observed += 1
        self.updates.batch_seen = True

    def offered(self, batch: Any, source: WrappedIterator) -> None:
        if self.closed:
            return
        self.events += 1
        self.wraps, self._pass = True, source.loader_pass
        trained = not (self._has_model or self.manual)
        self.updates.batch_seen |= trained
        try:
            self._offer(self.adapted(batch), source, trained)
        except Exception as error:
            # Otherwise the model's inputs, or `observe`, will say what the batch was.
            if trained:
                self.channel.send(self._tally.unreadable, error, None, True)

    def abandoned(self, loader_pass: Pass) -> None:
        if not self.closed:
            self.channel.send_nowait(setattr, loader_pass, "abandoned", True)

    def exhausted(self, loader_pass: Pass, fetched: int = 0) -> None:
        """Leave `fetched` out where every batch is known to have had its turn."""
        if not self.closed:
            self.channel.send(self._tally.passes.exhausted, loader_pass, fetched)

    def begin_pass(self, loader_pass: Pass) -> None:
        """The batches observed from now on are of this pass, which offers none."""
        self._pass = loader_pass

    def forwarded(self, ticket: int, inputs: Callable[[], Any], training: bool) -> None:
        self.updates.batch_seen = True
        try:
            batch = inputs()
            fields = find_fields(batch, self._as_examples)
            if isinstance(fields, TokenFields):
                self.channel.send_tokens(self._tally.forwarded, fields, ticket, training)
            elif fields.evident or self.offers_examples:
                glimpse = Glimpse(fields.batch, fields.data if self.wraps else None)
                self.channel.send(self._tally.forwarded, glimpse, ticket, training)
            else:
                raise unknown_batch(batch)
        except Exception as error:
            self.channel.send(self._tally.unreadable, error, ticket, training)

    def evaluated(self, inputs: Callable[[], Any]) -> None:
        try:
            fields = find_fields(inputs(), as_examples=True)
        except Exception:  # An evaluation counts for nothing, so nothing is lost.
            return
        if not isinstance(fields, TokenFields):
            self.channel.send(self._offers.evaluated, Glimpse(fields.batch, fields.data))

    def loss_seen(self, ticket: int, loss: Number, is_share: bool) -> None:
        self.channel.send(self._tally.loss_seen, ticket, loss, is_share)

    def backpropagated(self, ticket: int) -> None:
        if not self.closed:
            self.channel.send(self._tally.backpropagated, ticket)

    def gradients_cleared(self, optimizers: frozenset[int]) -> None:
        self.channel.send(self._tally.gradients_cleared, optimizers)

    def check_set_up(self) -> None:
        """Raise what went wrong in automatic observation. Until now `observe` could replace it."""
        if not self._stepped and not self.manual:
            self._stepped = True
            self._raise_from(self._tally.first_error)

    def _offer(self, batch: Any, source: WrappedIterator, trained: bool) -> None:
        fields = find_fields(batch, self._as_examples)
        if isinstance(fields, TokenFields):
            if not self.manual:
                receive = self._tally.yielded if trained else self._offers.add_tokens
                self.channel.send_tokens(receive, fields, source.loader_pass)
            return
        draw = None if _declares(fields) else source.locate(fields.batch.size)
        if draw is None and not fields.evident:
            raise unknown_batch(batch)
        self.offers_examples = True
        offer = ExampleOffer(Glimpse(fields.batch, fields.data), draw, source.loader_pass)
        self.channel.send(
            self._tally.yielded_examples if trained else self._offers.add_examples, offer
        )

    def _updated(self, update: Update) -> None:
        self.events += 1
        update.waited = self.channel.waited
        try:
            if not self._stepped:
                self.check_set_up()
                self._stepped = True
        finally:
            self.channel.send(self._tally.updated, update)
        if self._watched_updates and not self.channel.saw_device:
            self._watched_updates -= 1
            self.channel.call(int)

    def _raise_from(self, check: Callable[[], Exception | None]) -> None:
        if self.channel.saw_device:
            return  # Waiting for the worker would mean waiting for the device.
        error = self.channel.call(check)
        if isinstance(error, ExposureError):
            raise error
        if error is not None:
            raise ExposureError(f"Cannot read the batch: {error!r}. Check read_batch=.") from error


def _may_be_wrong(fields: Fields) -> bool:
    """Integer fields of one shape, with nothing declared, can always be read."""
    if _declares(fields) or not isinstance(fields, TokenFields):
        return True
    if not isinstance(fields.arrays, dict):
        return False
    return len({getattr(array, "shape", None) for array in fields.arrays.values()}) > 1


def _declares(fields: Fields) -> bool:
    if isinstance(fields, TokenFields):
        return fields.spans is not None
    return fields.batch.spans is not None or fields.batch.units is not None
