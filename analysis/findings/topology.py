"""The shape of a run's repetition. docs/findings.md has the rules."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..audits.database import RunDatabase
from .draws import Draws
from .histogram import Histogram
from .seen import Seen
from .subsets import Subset, subset_from

FEW_REPEATS = 0.02  # of the tokens

# The step from which new passages come at under half their earlier rate.
_FEWER_NEW_PASSAGES = """
WITH arrivals AS (
    SELECT min(step) AS step, row_number() OVER (ORDER BY min(step)) AS so_far FROM passages
    WHERE sample = 'distinct'
      AND hash <= (SELECT min(threshold) FROM passages WHERE sample = 'distinct')
    GROUP BY hash
)
SELECT arg_max(step, so_far - step * (SELECT count(*) / median(step) / 4 FROM arrivals)) + 1 AS step
FROM arrivals
"""


@dataclass(frozen=True)
class Repeats:
    rounds: Histogram  # with known copies set aside
    draws: Draws  # without what the hot subset and the faults below explain
    seen: Seen | None  # None where only passages are known
    hot: Subset | None
    upweighted: int | None  # a source's number
    came_early: bool
    were_replayed: bool

    @property
    def from_copies(self) -> int:
        """Repeated tokens that are the corpus's own duplicates."""
        if self.seen is None:
            return 0
        return int(self.seen.units("tokens").sum() - self.rounds.tokens.sum())

    def may_be_the_datas(self, shape: str) -> bool:
        is_explained = self.came_early or self.were_replayed
        return shape in ("single_pass", "duplicates") and not is_explained


def topology(repeats: Repeats, row: int) -> str:
    rounds, draws = repeats.rounds, repeats.draws
    total = rounds.tokens.sum() + repeats.from_copies
    padding = min((draws.frame.ranks - 1) * row, 0.2 * total) * (not repeats.came_early)
    if rounds.tokens_beyond(1) <= max(FEW_REPEATS * total, padding):
        return "duplicates" if repeats.from_copies > FEW_REPEATS * total else "single_pass"
    if repeats.hot is not None:
        return "repeated_subset" if repeats.hot.source is None else "upweighted_source"
    if _goes_in_passes(draws) and (repeats.upweighted is None or _neighbours(rounds) >= 0.95):
        return "epochs"
    if repeats.upweighted is not None:
        return "upweighted_source"
    if repeats.came_early:
        return "duplicates"
    if repeats.were_replayed and draws.repeats.mean() < 0.25:
        return "repeated_subset"
    # A row's positions stand or fall together, so there are only about so many counts.
    counts = rounds.positions.sum() / (total / draws.rows() * draws.frame.rate)
    if _looks_sampled(rounds, draws.frame.knows_copies, counts):
        return "with_replacement"
    # Rows that are packed anew never recur, so there the histogram alone shows a second pass.
    twice = rounds.positions[rounds.times == 2].sum() / rounds.positions.sum()
    is_second_pass = repeats.seen is None and _neighbours(rounds) >= 0.97 and twice >= 0.15
    if (rounds.median > 1 and _neighbours(rounds) >= 0.6) or is_second_pass:
        return "epochs"
    return "repeated_subset" if draws.frame.knows_copies else "duplicates"


def repetition(run: RunDatabase, repeats: Repeats, draws: Draws, shape: str) -> dict[str, Any]:
    """`draws` are all of the run's."""
    first = began = int(draws.step[draws.repeats.argmax()]) if draws.repeats.any() else None
    if shape == "single_pass":
        began = None
    elif shape == "epochs" and len(repeats.draws.pass_starts) > 1 and not repeats.came_early:
        began = int(repeats.draws.step[repeats.draws.pass_starts[1]])
    elif shape == "epochs" and repeats.seen is None:
        began = run.row(_FEWER_NEW_PASSAGES)["step"]
    subset = repeats.hot
    if subset is None and shape in ("repeated_subset", "upweighted_source"):
        least = repeats.rounds.median + 1
        subset = subset_from(least, repeats.rounds, repeats.seen)
        subset = subset or subset_from(least - 1, repeats.rounds, repeats.seen)
    return {
        "first_repeat_step": first,
        "began_step": began,
        "sampled": draws.frame.sampled or repeats.seen is None,
        "subset": subset and subset.fields(),
    }


def _goes_in_passes(draws: Draws) -> bool:
    """A stretch of new data, and then nearly only repeats."""
    if len(draws.pass_starts) < 2:
        return False
    second = draws.pass_starts[1]
    early = FEW_REPEATS + draws.frame.ranks / second if draws.frame.knows_copies else 0.25
    just_after = draws.repeats[second : second + max(second // 4, 16)]
    return bool(draws.repeats[:second].mean() <= early and just_after.mean() >= 0.7)


def _neighbours(rounds: Histogram) -> float:
    """The largest share of positions that lies on two neighbouring counts."""
    next_up = np.append(rounds.positions[1:] * (np.diff(rounds.times) == 1), 0)
    return float((rounds.positions + next_up).max() / rounds.positions.sum())


def _looks_sampled(rounds: Histogram, knows_copies: bool, counts: float) -> bool:
    if not knows_copies:  # the far tail is the data's, and a few duplicates are much like this
        near = rounds.times <= 3 * rounds.median + 2
        rounds = Histogram(rounds.times[near], rounds.positions[near])
        if rounds.mean < 1.25:
            return False
    fits = rounds.poisson_distance <= (0.1 if knows_copies else 0.06) + 1.5 / math.sqrt(counts)
    is_even = rounds.median > 1 and rounds.positions.max() > 0.6 * rounds.positions.sum()
    return fits and not is_even
