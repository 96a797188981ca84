"""Unique tokens, from the passages that row edges did not cut."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from exposure.ledger.notes import Note
from exposure.sketch.design import MOST_ODDS, Sample, credit

from ..audits.database import RunDatabase
from .doubts import Doubt
from .histogram import multiplicity
from .overlap import rows_overlap
from .samples import Passages, RowTotals, passages, row_totals

_Z = 1.96
_MODEL_ERROR = 0.01  # of the tokens that edges cut in one pass
_WIDEST = 0.03  # a range of causes, as against chance, that still gives an estimate
_CROPPED = 0.1  # of the text, seen at several offsets in rows that lie inside one document
_STRAYS = 0.01


@dataclass
class Range:
    """Where the count would lie without sampling, and the allowance for that."""

    low: float
    high: float
    margin: float
    doubts: list[Doubt] = field(default_factory=list)

    def widen(self, doubt: Doubt, low: float, high: float) -> None:
        if (self.low - low) + (high - self.high) > _WIDEST / 4 * high:
            self.doubts.append(doubt)
        self.low, self.high = low, high


def estimate(run: RunDatabase, counts: Mapping[str, Any], gap_tokens: int) -> dict[str, Any] | None:
    """The audit's `passages`. None for a run that has no tokens, or no sketch."""
    rows = row_totals(run)
    if not rows.windows:
        return None
    total, window = counts["D_total"], rows.windows[0]
    distinct, counted = passages(run, Sample.DISTINCT), passages(run, Sample.COUNTED)
    found = _corrected(run, distinct, rows, window)
    if rows.unseen > rows.tokens / 2:  # such short rows can be equal by chance
        found.high = total
    if len(rows.windows) > 1:
        found.widen(Doubt.MIXED_WINDOWS, found.low / len(rows.windows), found.high)
    suspected = run.row("SELECT mode(suspected_eos_id) AS token FROM manifest")["token"]
    is_even = _evenly_repeated(counted)
    if suspected is not None or not (rows.is_divided or is_even):
        found.widen(Doubt.NO_BOUNDARIES, 0, found.high)
    moved = distinct.tokens[(distinct.offsets > 1) & (distinct.typical_odds > 0)].sum()
    is_moving = not rows.are_full_rows_divided and moved > _CROPPED * distinct.tokens.sum()
    if is_moving and not is_even:
        # Crops stop at a document's end, so its last window is seldom whole, however many come.
        doubt = Doubt.CROPPED_ROWS if found.low else Doubt.NO_BOUNDARIES
        cut = np.dot(distinct.tokens, distinct.typical_odds)
        found.widen(doubt, min(found.low, distinct.tokens.sum()), found.high + cut)
    _allow_for_steps(run, found, counts)

    most = counts["loss_tokens"] if run.scope.basis == "loss" else total
    low, high = min(found.low, most), min(found.high, most)
    is_short = bool(rows.short > rows.tokens / 2)
    unique = None if is_short or high - low > _WIDEST * high else max(round((low + high) / 2), 1)
    doubts = [Doubt.SHORT_ROWS] * is_short + found.doubts
    histogram = {}
    if unique is not None:
        hot = passages(run, Sample.HOT)
        for sample in (counted, hot):
            sample.odds *= rows.calibration
            sample.typical_odds *= rows.calibration
        histogram = multiplicity(counted, hot, unique, total)
    return {
        "unique": unique,
        "low": max(math.floor(low - found.margin), 0),
        "high": min(math.ceil(high + found.margin), most) + gap_tokens,
        "repetition": None if unique is None else most / unique,
        "multiplicity": histogram,
        "window": window,
        "suspected_eos_id": suspected,
        "cropped": bool(is_moving and rows.is_divided),
        "doubts": [] if unique else [doubt.value for doubt in dict.fromkeys(doubts)],
    }


def _corrected(run: RunDatabase, sample: Passages, rows: RowTotals, window: int) -> Range:
    tokens, odds = sample.tokens, sample.odds * rows.calibration
    is_long = sample.odds <= MOST_ODDS
    added = tokens * (credit(odds, sample.offsets) - 1) * is_long
    # Whatever the odds, no more is hidden than this, the first term of the series.
    most_added = tokens * np.maximum(odds, sample.odds * ~is_long) * (sample.offsets == 1)
    seen, hidden, in_short = tokens.sum(), added.sum(), most_added * ~is_long

    sampling = np.dot((tokens + added + in_short) ** 2, 1 - sample.chance)
    # An edge hides a window's worth of passages at once.
    cutting = window * (abs(hidden) + in_short.sum() + np.sum((added + in_short) ** 2 / tokens))
    margin = _Z * math.sqrt(sampling + cutting)
    if (exposed := np.dot(tokens, np.minimum(sample.typical_odds, 1))) > 0:
        # The ends of a stream, and the first row of an epoch, are cut however often they come.
        margin += _MODEL_ERROR * exposed + 2 * window
    found = Range(seen + hidden, seen + hidden, margin)
    found.widen(Doubt.SHORT_ROWS, found.low, found.high + in_short.sum() + rows.unseen)
    if hidden > 0 and rows_overlap(run, window):
        found.widen(Doubt.OVERLAPPING_ROWS, seen, found.high)
    return found


def _evenly_repeated(counted: Passages) -> bool:
    """Joins made by repacking would be rarer than the text that they join."""
    if not len(counted.times):
        return False
    order = np.argsort(counted.times)
    times, tokens = counted.times[order], counted.tokens[order]
    trained = np.cumsum(times * tokens)
    usual = times[np.searchsorted(trained, 0.75 * trained[-1])]
    return bool(tokens[times <= max(usual / 2, 1)].sum() <= _STRAYS * tokens.sum())


def _allow_for_steps(run: RunDatabase, found: Range, counts: Mapping[str, Any]) -> None:
    """Widens the range for tokens that the sketch did not see as the model did."""
    tokens = run.row(
        f"""
        SELECT coalesce(sum(tokens) FILTER (
                   attempt IN (SELECT attempt FROM manifest WHERE format_version < 2)), 0) AS old,
               coalesce(sum(tokens) FILTER (
                   list_contains(notes, '{Note.UNMATCHED_FORWARD.value}')), 0) AS altered,
               count(*) FILTER (list_contains(notes, '{Note.UNHASHED_INPUTS.value}')) AS unhashed,
               sum(tokens - loss_tokens + padding_loss_tokens - sequences) AS masked
        FROM steps
        """
    )
    total = counts["D_total"]
    found.widen(Doubt.NOT_SKETCHED, found.low, found.high + tokens["old"])
    found.widen(Doubt.ALTERED_TOKENS, max(found.low - tokens["altered"], 0), found.high)
    if tokens["unhashed"] and counts["identity"] == "passage":
        found.widen(Doubt.UNHASHED_INPUTS, found.low, max(total, found.high))
    if run.scope.basis == "loss":
        # Each row's first token is no target, whatever the text. Other masked tokens may be unique.
        low = found.low * min(counts["loss_tokens"] / total, 1) - max(tokens["masked"], 0)
        found.widen(Doubt.MASKED_LOSS, max(low, 0), found.high)
