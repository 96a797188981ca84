"""A run as a sequence of draws: each is one sighting of a piece of data, in training order."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from exposure.kernels import Array, kernel

from .chance import UNLIKELY, binomial_tail


@dataclass(frozen=True)
class Frame:
    """What holds for all of a run's draws."""

    ranks: int
    batch_rows: int  # the most rows in one rank's micro-batch
    knows_copies: bool  # otherwise a repeat may be a duplicate in the data
    total: int  # D_total
    spent: int  # with what is not in the model
    rate: float  # the share of all keys that is followed
    sampled: bool  # tokens were scaled up to the run's
    unread: float  # the share of draws that were trained on and could not be identified
    lost_tokens: int  # drawn for updates that were skipped, or never made


@dataclass(frozen=True)
class Draws:
    key: Array  # numbered from 0
    step: Array
    batch: Array  # the micro-batch, counted over the run
    rank: Array
    row: Array
    tokens: Array
    copies: Array  # how often a healthy pass holds the key
    start: Array  # of the span in its unit
    offset: Array  # of the key in its row
    place: Array  # rises along the corpus, where that has an order
    frame: Frame

    def __len__(self) -> int:
        return len(self.key)

    def only(self, kept: Array | slice) -> "Draws":
        names = (field.name for field in fields(self) if field.name != "frame")
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    @cached_property
    def previous(self) -> Array:
        """The sighting that each draw repeats, or -1. A key's copies are not repeats."""
        return _previous(self.key, self.copies)

    @cached_property
    def repeats(self) -> Array:
        return np.asarray(self.previous >= 0)

    @cached_property
    def firsts(self) -> Array:
        return np.flatnonzero(~self.repeats)

    @cached_property
    def slot(self) -> Array:
        """The row's number in the run, as if every batch were full."""
        frame = self.frame
        return np.asarray((self.batch * frame.ranks + self.rank) * frame.batch_rows + self.row)

    def rows(self, chosen: Array | slice = slice(None)) -> int:
        """Draws of one row stand or fall together, so rows are what counts as evidence."""
        return int(np.count_nonzero(np.diff(self.slot[chosen], prepend=-1)))

    @cached_property
    def per_row(self) -> float:
        return len(self) / self.rows()

    @cached_property
    def per_step(self) -> int:
        return int(np.bincount(self.step - self.step[0]).max())

    @cached_property
    def allowance(self) -> int:
        """How many keys a healthy pass may leave out: `drop_last` takes less than a step's."""
        dropped = self.per_step - 1 if self.per_row == 1 else 1.25 * self.per_step + self.per_row
        lost = self.frame.lost_tokens * len(self) / self.frame.total
        return int(dropped + lost + 2 * self.frame.unread * len(self.firsts))

    @cached_property
    def opening(self) -> int:
        """So many draws came while a healthy first pass would still have had data to give."""
        spare = max(self.allowance, len(self.firsts) // 20)
        return int(self.firsts[max(len(self.firsts) - 1 - spare, 0)]) + 1

    @cached_property
    def pass_starts(self) -> Array:
        """Where most draws begin to repeat those since the last such place."""
        return _pass_starts(self.previous, self.per_row)

    @cached_property
    def first_pass(self) -> int:
        """Its length."""
        return int(np.append(self.pass_starts, len(self))[1])

    @cached_property
    def is_in_corpus_order(self) -> bool:
        behind, in_first_pass = 0, np.arange(len(self)) < self.first_pass
        for mine in self.by_rank(~self.repeats & (self.copies == 1) & in_first_pass):
            places = self.place[mine]
            behind += int(np.count_nonzero(places < np.maximum.accumulate(places)))
        return self.first_pass >= 8 and behind <= 0.01 * self.first_pass

    def holds_repeats_back(self, unseen: float) -> bool:
        """Its first pass has fewer repeats than sampling with replacement could well give."""
        if not self.repeats.any():
            return True
        size, keys = self.first_pass, len(self.firsts) + unseen
        by_chance = -math.expm1(-size / keys) * keys / size  # the share that would be new
        new = size - int(self.repeats[:size].sum())
        return binomial_tail(new / self.per_row, size / self.per_row, by_chance) < 10 * UNLIKELY

    def first_of(self, step: int) -> int:
        """The number of the first draw at `step` or after it."""
        return int(np.searchsorted(self.step, step))

    def by_rank(self, chosen: Array) -> list[Array]:
        found = np.flatnonzero(chosen)
        found = found[np.argsort(self.rank[found], kind="stable")]
        return np.split(found, np.flatnonzero(np.diff(self.rank[found])) + 1) if len(found) else []

    def whereabouts(self, chosen: Array | slice = slice(None)) -> dict[str, Any]:
        first, last = self.step[chosen][[0, -1]].tolist()
        return {
            "first_step": first,
            "last_step": last,
            "ranks": np.unique(self.rank[chosen]).tolist(),
        }

    def evidence(self, chosen: Array | slice, wasted: bool = True) -> dict[str, Any]:
        steps, tokens = self.step[chosen], round(float(self.tokens[chosen].sum()))
        return {
            **self.whereabouts(chosen),
            "steps": int(np.count_nonzero(np.diff(steps))) + 1 if self.frame.rate == 1 else None,
            "tokens": tokens,
            "share": tokens / self.frame.total,
            "wasted_share": tokens / self.frame.spent if wasted else 0.0,
            "sampled": self.frame.sampled,
        }


@kernel
def _previous(keys: Array, copies: Array) -> Array:
    size = keys.max() + 1 if len(keys) else 0
    seen, latest, oldest = np.zeros(size, np.int64), np.full(size, -1), np.full(size, -1)
    following, previous = np.full(len(keys), -1), np.full(len(keys), -1)
    for i, key in enumerate(keys):
        if seen[key]:
            following[latest[key]] = i
        else:
            oldest[key] = i
        if seen[key] >= copies[i]:
            previous[i], oldest[key] = oldest[key], following[oldest[key]]
        seen[key], latest[key] = seen[key] + 1, i
    return previous


@kernel
def _pass_starts(previous: Array, per_row: float) -> Array:
    """A running score, so that duplicates and the rows that a pass dropped do not mislead it."""
    starts = [0]
    i = candidate = score = 0
    while i < len(previous):
        if not score:
            candidate = i
        score = max(score + (1 if previous[i] >= starts[-1] else -1), 0)
        i += 1
        enough = 4 * per_row + (candidate - starts[-1]) * (i < len(previous)) / 5
        if score and score >= min(enough, candidate - starts[-1]):
            starts.append(candidate)
            i, score = candidate, 0
    return np.array(starts)
