"""How much of a run has no certain source, and how many new positions that could hide."""

from collections import Counter
from dataclasses import dataclass

from exposure.ledger.schema import Placement

from .database import RunDatabase

# One inference in this many is allowed to be wrong. The recorder stops inferring well before that.
_DOUBT = 32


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
    foreign: int  # counted once more: where there is foreign text, more passes for the corpus's
    beyond_corpus: int  # the part of those two which the corpus's size does not limit

    def fields(self) -> dict[str, int]:
        return {
            "certain_tokens": self.certain,
            "ambiguous_tokens": self.ambiguous,
            "unplaced_tokens": self.unplaced,
            "inserted_tokens": self.inserted,
            "unexplained_tokens": self.total - self.certain - self.ambiguous - self.inserted,
        }

    def high(self, low: int, with_inferred: int, most: int | None) -> int:
        high = min(with_inferred + self.slack, low + self.loose) + self.foreign
        return min(high, self.certain + self.loose, high if most is None else most)


def add_echoes(run: RunDatabase) -> None:
    """Define the tables `echoes`, of all pieces with no certain unit, and `settled`."""
    on_loss = run.scope.basis == "loss"
    # A target past an inserted token is some source's token, so it is not itself inserted.
    stops = "CASE WHEN unit IS NULL THEN [least(x, stop - start) FOR x IN target_stops] "
    stops += "ELSE target_stops END"
    size = (
        f"coalesce(list_sum({stops}) - list_sum(target_starts), 0)" if on_loss else "stop - start"
    )
    run.db.execute(
        f"""
        CREATE TABLE echoes AS
        SELECT placement, certain, echo, sum({size}) AS tokens, max(stop - start) AS length,
               CASE WHEN count(places) = count(*) THEN max(places) END AS places
        FROM pieces WHERE unit IS NULL OR NOT certain GROUP BY placement, certain, echo;

        -- Where a batch's last piece came from, as the next batch showed after it was written.
        CREATE TABLE settled AS
        SELECT unit, start - length AS start, start AS stop, source, echoes.echo, echoes.placement
        FROM pieces JOIN (
            SELECT DISTINCT ON (echo) * FROM echoes ORDER BY echo, tokens DESC, placement
        ) AS echoes ON settles = echoes.echo
        WHERE NOT {on_loss}
        """
    )


def uncertainty(run: RunDatabase, attributed: int) -> Uncertainty:
    on_loss = run.scope.basis == "loss"
    groups = run.rows(
        f"""
        WITH left_over AS (
            SELECT echoes.*, least(tokens, coalesce(late, 0)) AS settled, tokens - settled AS rest
            FROM echoes
            LEFT JOIN (SELECT echo, placement, sum(stop - start) AS late FROM settled GROUP BY ALL)
                USING (echo, placement)
        )
        SELECT placement, certain, sum(tokens) AS tokens, sum(settled) AS settled,
               sum(rest - least(rest, places * (length + {int(on_loss)}))) AS repeats
        FROM left_over GROUP BY ALL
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
    inferred = tokens[Placement.INFERRED.value] + sum(group["settled"] for group in groups)
    recorded = tokens.total()
    ambiguous = recorded - inserted - tokens[Placement.UNEXPLAINED.value]
    certain = attributed - (ambiguous - unplaced)
    loose = total - certain - sum(group["tokens"] for group in groups if group["certain"])
    discount = inferred + repeats.total()
    foreign = unique(Placement.UNEXPLAINED, Placement.PARTIAL)
    slack = loose - discount + -(-discount // _DOUBT)
    beyond_corpus = slack + foreign if foreign else total - certain - recorded
    return Uncertainty(
        total,
        certain,
        inserted,
        ambiguous,
        unplaced,
        inferred,
        loose,
        slack,
        foreign,
        beyond_corpus,
    )
