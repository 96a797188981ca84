"""What to do when content cannot say which offered batch a forward was given."""

from typing import Protocol, TypeVar

from ..ledger.notes import Note
from ..lineage.batch import ExampleBatch, TokenBatch
from .loader import Pass


class _Offer(Protocol):
    loader_pass: Pass


Offer = TypeVar("Offer", bound=_Offer)


def pick_by_order(waiting: list[Offer]) -> tuple[Offer, bool]:
    """The offer most likely to be next, and whether there was no other."""
    current = [offer for offer in waiting if not offer.loader_pass.abandoned] or waiting[-1:]
    # Two waiting is a loop that fetches one ahead; more is one that skipped some.
    return current[0 if len(current) <= 2 else -1], len(current) == 1


def doubt(batch: TokenBatch | ExampleBatch, why: Note = Note.UNMATCHED_FORWARD) -> None:
    """The batch still counts, but only towards the upper bound for certain."""
    batch.certain = False
    batch.notes |= {why}
