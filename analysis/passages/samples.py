"""Merges the samples of every rank and attempt on the live path."""

from dataclasses import dataclass

import numpy as np

from exposure.kernels import Array
from exposure.sketch.design import EVERY_HASH, OFFSETS, SAMPLED_ROWS, SIZES, Sample, is_short

from ..audits.database import RunDatabase

_LONGEST_DOCUMENTS = 1 << 15  # on average; rarer delimiters are not what divides the data


@dataclass
class Passages:
    """One entry for each sampled passage."""

    rate: float  # at which a passage of weight 1 was drawn
    hashes: Array
    weights: Array
    offsets: Array  # how many it was seen at
    odds: Array  # that an edge cuts it; 0 once it is sure to have been seen
    typical_odds: Array  # the same, for one more sighting like those it has had
    times: Array

    @property
    def chance(self) -> Array:
        return np.minimum(self.weights * self.rate, 1)

    @property
    def tokens(self) -> Array:
        """How many distinct tokens each stands for, among the passages that were seen whole."""
        return np.asarray(self.weights / self.chance)


@dataclass
class RowTotals:
    """Tokens in distinct rows, so that a row that is much repeated weighs no more than another."""

    windows: list[int]
    tokens: float
    are_full_rows_divided: bool
    is_divided: bool
    short: float  # in cut rows that are too short for an estimate
    unseen: float  # in cut rows that are too short for any passage to be expected
    calibration: float  # the tokens that edges took from passages, over those expected


def passages(run: RunDatabase, sample: Sample) -> Passages:
    columns = f"""
        max(weight), least(count(DISTINCT row_offset), {OFFSETS}),
        count(row_offset) < count(*), max(odds)::DOUBLE, coalesce(sum(times), 0)::BIGINT
    """
    rate, (hashes, weights, offsets, uncut, odds, times) = _merge(
        run, f"(FROM passages WHERE sample = '{sample.value}')", columns, SIZES[sample]
    )
    odds = odds * ~uncut
    return Passages(rate, hashes, weights, offsets, odds * (offsets < OFFSETS), odds, times)


def row_totals(run: RunDatabase) -> RowTotals:
    columns = "max(length), max(window_size), bool_and(cut), max(boundaries), min(lost), "
    rate, (_, length, window, cut, boundaries, lost, expected) = _merge(
        run, "sampled_rows", columns + "max(expected_lost)::DOUBLE", SAMPLED_ROWS
    )
    unseen = cut & (length <= window + 2)
    full = cut & (length == length.max(initial=0))
    expected_lost = expected.sum()
    windows = run.db.execute("SELECT DISTINCT window_size FROM sampled_rows ORDER BY 1").fetchall()
    return RowTotals(
        [size for (size,) in windows],
        length.sum() / rate,
        bool(boundaries[full].sum() * _LONGEST_DOCUMENTS >= length[full].sum()),
        bool(boundaries.sum() * _LONGEST_DOCUMENTS >= length.sum()),
        length[is_short(cut, length, window)].sum() / rate,
        (lost[unseen].sum() if expected_lost else lost.sum()) / rate,
        lost[~unseen].sum() / expected_lost if expected_lost else 1.0,
    )


def threshold(run: RunDatabase, source: str) -> int:
    """Under this, no writer has left a hash out."""
    least = run.row(f"SELECT min(threshold) AS least FROM {source}")["least"]
    return EVERY_HASH if least is None else int(least)


def _merge(run: RunDatabase, source: str, columns: str, size: int) -> tuple[float, list[Array]]:
    """The `size` least hashes, which do not depend on how the run was split among writers."""
    limit = threshold(run, source)
    result = run.db.execute(
        f"SELECT hash, {columns} FROM {source} WHERE hash <= {limit}::UBIGINT "
        f"GROUP BY hash ORDER BY hash LIMIT {size + 1}"
    )
    arrays = [np.asarray(column) for column in result.fetchnumpy().values()]
    if len(arrays[0]) > size:
        limit = int(arrays[0][size])
    return limit / EVERY_HASH, [array[:size] for array in arrays]
