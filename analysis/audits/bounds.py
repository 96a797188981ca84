"""How much of a run has no certain source, and how many new positions that could hide."""

from collections import Counter
from dataclasses import dataclass

from exposure.ledger.schema import Placement

from .database import RunDatabase

# The recorder infers only while under 1 junction in 25 fails. This allows for 1 error in 16.
_DOUBT = 16


@dataclass
class Uncertainty:
    """Tokens, on the audit's basis."""

    total: int
    certain: int
    inserted: int
    ambiguous: int
    unplaced: int  # of the ambiguous, those with no unit
    inferred: int  # of the ambiguous, those that the upper bound takes at their word
    loose: int  # all that is neither certain nor certainly inserted
    slack: int  # positions that may be new beside the certain and inferred ones
    beyond_corpus: int  # the part of that which the corpus's size does not limit

    def fields(self) -> dict[str, int]:
        return {
            "certain_tokens": self.certain,
            "ambiguous_tokens": self.ambiguous,
            "unplaced_tokens": self.unplaced,
            "inserted_tokens": self.inserted,
            "unexplained_tokens": self.total - self.certain - self.ambiguous - self.inserted,
        }

    def high(self, low: int, with_inferred: int, most: int | None) -> int:
        return min(
            with_inferred + self.slack, low + self.loose, low + self.loose if most is None else most
        )


def uncertainty(run: RunDatabase, attributed: int) -> Uncertainty:
    on_loss = run.scope.basis == "loss"
    # A target past an inserted token is some source's token, so it is not itself inserted.
    stops = "CASE WHEN unit IS NULL THEN [least(x, stop - start) FOR x IN target_stops] "
    stops += "ELSE target_stops END"
    size = (
        f"coalesce(list_sum({stops}) - list_sum(target_starts), 0)" if on_loss else "stop - start"
    )
    groups = run.rows(
        f"""
        WITH echoes AS (
            SELECT placement, certain, echo, sum({size}) AS tokens,
                   CASE WHEN count(places) = count(*)
                        THEN max(places * (stop - start + {int(on_loss)})) END AS room
            FROM pieces WHERE unit IS NULL OR NOT certain GROUP BY placement, certain, echo
        )
        SELECT placement, certain, sum(tokens) AS tokens,
               coalesce(sum(tokens - least(tokens, room)), 0) AS repeats
        FROM echoes GROUP BY ALL
        """
    )
    counted = "loss_tokens - padding_loss_tokens" if on_loss else "tokens"
    total = run.row(f"SELECT coalesce(sum({counted}), 0) AS total FROM steps")["total"]
    tokens, repeats = Counter[str](), Counter[str]()
    for group in groups:
        tokens[group["placement"]] += group["tokens"]
        repeats[group["placement"]] += group["repeats"]

    def unique(*placements: Placement) -> int:
        return sum(tokens[p.value] - repeats[p.value] for p in placements)

    inserted, unplaced = tokens[Placement.INSERTED.value], tokens[Placement.UNPLACED.value]
    inferred, recorded = tokens[Placement.INFERRED.value], tokens.total()
    ambiguous = recorded - inserted - tokens[Placement.UNEXPLAINED.value]
    certain = attributed - (ambiguous - unplaced)
    loose = total - certain - sum(group["tokens"] for group in groups if group["certain"])
    discount = inferred + repeats.total()
    # Foreign text counts twice: where there is some, more of it passes for the corpus's.
    foreign = unique(Placement.UNEXPLAINED, Placement.PARTIAL)
    slack = loose - discount + -(-discount // _DOUBT) + foreign
    beyond_corpus = slack if foreign else total - certain - recorded
    return Uncertainty(
        total, certain, inserted, ambiguous, unplaced, inferred, loose, slack, beyond_corpus
    )
