"""The micro-batches between two updates, and which of them the update contains."""

from dataclasses import dataclass, field

from ..ledger.notes import Note
from ..lineage.digest import Digest
from .late import Number
from .loader import Pass


@dataclass(eq=False)
class Use:
    """A micro-batch that may be in the coming update."""

    digest: Digest
    loader_pass: Pass | None
    training: bool = True  # the model's mode
    reached: bool = True  # by a backward pass, as far as is known
    holders: frozenset[int] | None = None  # optimizers that still hold its gradients, if known

    @property
    def counts(self) -> bool:
        """Whether it is training, and not an evaluation that happens to have gradients."""
        return self.reached or self.training


@dataclass
class Window:
    """Everything between two updates."""

    uses: list[Use] = field(default_factory=list)
    by_ticket: dict[int, Use] = field(default_factory=dict)
    by_offer: dict[object, list[tuple[range, Use]]] = field(default_factory=dict)
    losses: dict[int, Number] = field(default_factory=dict)
    reached: set[int] = field(default_factory=set)
    losses_add_up: bool = False

    def split(self, skipped: bool) -> tuple[list[Use], list[Use]]:
        """The batches of the update, and those that cost compute but were left out of it."""
        run = [use for use in self.uses if use.counts]
        if skipped:
            return run, []
        kept = [use for use in run if use.reached and use.holders != frozenset()]
        if not any(use.reached for use in run):
            kept = run  # the loss may bypass the model's outputs
            for use in kept:
                use.digest.notes.add(Note.NO_BACKWARD_SEEN)
        counted = set(kept)
        return kept, [use for use in run if use not in counted]

    def loss(self) -> float | None:
        tickets = [ticket for ticket in self.losses if ticket in self.reached] or list(self.losses)
        total = sum(float(self.losses[ticket]) for ticket in tickets)
        return total / (1 if self.losses_add_up else len(tickets)) if tickets else None
