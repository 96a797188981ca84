"""The worker's side of recording: which micro-batches went into which update."""

from collections.abc import Callable

from ..errors import warn
from ..ledger.notes import Note
from ..lineage.batch import ExampleBatch, TokenBatch
from ..lineage.digest import Digest, Digester
from .example_offers import ExampleOffer, Glimpse
from .fields import TokenFields
from .late import Number
from .loader import Pass
from .offers import Offers
from .passes import Passes
from .snapshots import PlainCopy
from .step_log import Outcome, StepLog
from .updates import Update
from .window import Use, Window

MAX_OPEN_BATCHES = 50_000


class Tally:
    def __init__(self, digester: Digester, log: StepLog, offers: Offers, optimizers: int) -> None:
        self._digester, self._log, self.offers = digester, log, offers
        self._optimizers = frozenset(range(max(optimizers, 1)))
        self._window = Window()
        self._closed: list[tuple[Update, Window]] = []
        self.passes = Passes(log)

    def observed(self, given: TokenFields | Glimpse, loader_pass: Pass | None) -> None:
        if loader_pass and loader_pass.fetched is not None and not loader_pass.observed:
            loader_pass = None  # it ran from end to end in between: an evaluation
        self._open(lambda: self.offers.observed(given), loader_pass)

    def observed_plain(self, copy: PlainCopy, loader_pass: Pass | None) -> None:
        self.observed(TokenFields(copy), loader_pass)

    def yielded(self, fields: TokenFields, loader_pass: Pass) -> None:
        use = self._open(lambda: self.offers.observed(fields), loader_pass)
        use.digest.notes.add(Note.YIELDED_MEANS_TRAINED)

    def yielded_examples(self, offer: ExampleOffer) -> None:
        use = self._open(lambda: self.offers.take_examples(offer), offer.loader_pass)
        use.digest.notes.add(Note.YIELDED_MEANS_TRAINED)

    def forwarded(self, inputs: TokenFields | Glimpse, ticket: int, training: bool) -> None:
        try:
            batch, offer, rows = self.offers.forwarded(inputs)
        except Exception as error:
            self.unreadable(error, ticket, training)
            return
        earlier = self._window.by_offer.setdefault(offer, []) if offer else []
        covering = (use for seen, use in earlier if rows.start in seen and rows.stop <= seen.stop)
        use = next(covering, None)
        if use is None:
            use = self._open(lambda: batch, offer.loader_pass if offer else None, offer)
            use.training = use.reached = False
            earlier.append((rows, use))
        use.training |= training
        self._window.by_ticket[ticket] = use

    def unreadable(self, error: Exception, ticket: int | None, training: bool) -> None:
        use = Use(Digest.unread(error), None, training, reached=ticket is None)
        self._window.uses.append(use)
        if ticket is not None:
            self._window.by_ticket[ticket] = use

    def loss_seen(self, ticket: int, loss: Number, is_share: bool) -> None:
        self._window.losses.setdefault(ticket, loss)
        self._window.losses_add_up = is_share

    def backpropagated(self, ticket: int) -> None:
        self._window.reached.add(ticket)
        use = self._window.by_ticket.get(ticket)
        if use is not None:
            use.reached, use.holders = True, self._optimizers

    def gradients_cleared(self, optimizers: frozenset[int]) -> None:
        for ticket, use in self._window.by_ticket.items():
            if use.holders is not None:
                use.holders -= optimizers
                if not use.holders:
                    self._window.losses.pop(ticket, None)

    def forget_automatic(self) -> None:
        for use in self._window.uses:
            if use.loader_pass is not None:
                use.loader_pass.observed = 0
        self._window.uses, self._window.by_ticket = [], {}

    def retract_if_unreadable(self) -> Exception | None:
        uses = self._window.uses
        return uses.pop().digest.error if uses and uses[-1].digest.error else None

    def first_error(self) -> Exception | None:
        uses = (use for use in self._window.uses if use.counts)
        return next((use.digest.error for use in uses if use.digest.error), None)

    def updated(self, update: Update) -> None:
        # Only the latest can still change. Logging the rest lets the sketch lower its rate.
        self._log_updates(len(self._closed))
        self._closed.append((update, self._window))
        self._window = Window()

    def flush(self, unless: Callable[[Update], bool] | None = None, durable: bool = False) -> None:
        held = bool(self._closed and unless and unless(self._closed[-1][0]))
        self._log_updates(len(self._closed) - held)
        if len(self._window.uses) > MAX_OPEN_BATCHES:
            warn(
                f"Over {MAX_OPEN_BATCHES:,} batches have come with no update, and are recorded as "
                "unstepped. Pass optimizer=, or call rec.step() after each update."
            )
            self._drop_window()
        self._settle_passes(is_checkpoint=durable)
        self._log.commit(durable)

    def show_live(self) -> None:
        # The latest update may still change, so it is shown and not yet logged.
        uses = (window.split(False)[0] for update, window in self._closed if not update.skipped)
        self._log.live.refresh([use.digest for kept in uses for use in kept])

    def end_attempt(self) -> None:
        self.flush()
        self._settle_passes(is_checkpoint=True)
        self._drop_window()
        self.show_live()
        self._log.close()

    def _log_updates(self, count: int) -> None:
        ready, self._closed = self._closed[:count], self._closed[count:]
        for update, window in ready:
            skipped = update.skipped
            kept, dropped = window.split(skipped)
            loss = window.loss() if update.loss is None else float(update.loss)
            self._log.add_unstepped(update.step, [use.digest for use in dropped])
            self._log.add_update(update, self._outcome(update.step, kept, skipped, loss))

    def _settle_passes(self, is_checkpoint: bool) -> None:
        windows = [self._window, *(window for _, window in self._closed)]
        unlogged = (use.loader_pass for window in windows for use in window.uses if use.counts)
        self.passes.settle(unlogged, is_checkpoint)

    def _drop_window(self) -> None:
        left, _ = self._window.split(skipped=True)
        self._window = Window()
        self._log.add_unstepped(self._log.step + 1, [use.digest for use in left])

    def _outcome(self, step: int, uses: list[Use], skipped: bool, loss: float | None) -> Outcome:
        passes = [use.loader_pass for use in uses if use.loader_pass is not None]
        self.passes.trained(step, passes)
        digests = [use.digest for use in uses]
        return Outcome(digests, skipped, loss, passes[-1].index if passes else None)

    def _open(
        self,
        read: Callable[[], TokenBatch | ExampleBatch],
        loader_pass: Pass | None,
        offer: object = None,
    ) -> Use:
        if loader_pass is not None:
            loader_pass.use(offer)
        try:
            digest = self._digester.digest(read())
        except Exception as error:
            digest = Digest.unread(error)
        use = Use(digest, loader_pass)
        self._window.uses.append(use)
        return use
