"""`hot_subset`, and upweighted sources: a part of the data came far more often than the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from exposure.kernels import Array

from ..audits.result import Finding, Severity, finding
from .draws import Draws
from .histogram import Histogram
from .seen import Seen

# Times the median: the least that is hot, the subset's least mean, and that of an error.
_HOT, _MEAN_HOT, _VERY_HOT = 3, 4, 8
_HOT_SHARE, _HOT_ERROR = 0.05, 0.1
_UPWEIGHTED = 1.5


@dataclass(frozen=True)
class Subset:
    least: int  # its positions came at least so many times
    units: int | None
    unique_tokens: int
    repeats: float
    share: float
    source: str | None
    is_even: bool  # its members came about equally often, as a loader makes them

    def fields(self) -> dict[str, Any]:
        names = ("units", "unique_tokens", "repeats", "share", "source")
        return {name: getattr(self, name) for name in names}


def subset_from(least: int, rounds: Histogram, seen: Seen | None) -> Subset | None:
    """The positions that came `least` times or more."""
    hot = rounds.times >= least
    if not hot.any():
        return None
    tokens, unique = int(rounds.tokens[hot].sum()), int(rounds.positions[hot].sum())
    middle = Histogram(rounds.times[hot], rounds.tokens[hot]).median
    band = hot & (rounds.times >= middle / 1.6) & (rounds.times <= middle * 1.6)
    is_even = rounds.tokens[band].sum() >= 0.8 * tokens
    total, units, source = int(rounds.tokens.sum()), None, None
    if seen is not None:
        pieces = np.flatnonzero(seen.rounds >= least)
        units = int(np.count_nonzero(np.diff(seen.pieces("unit")[pieces]))) + 1
        tokens = int(np.dot(seen.pieces("multiplicity")[pieces], seen.sizes[pieces]))
        total = int(seen.units("tokens").sum())
        by_source = np.bincount(seen.pieces("label")[pieces], seen.sizes[pieces])
        label, covered = int(by_source.argmax()), seen.by_source(seen.units("unique_tokens"))
        if len(covered) > 1 and by_source[label] >= max(0.9 * unique, 0.5 * covered[label]):
            source = seen.holdings.sources[label]
    return Subset(least, units, unique, tokens / unique, tokens / total, source, bool(is_even))


def hot_subset(rounds: Histogram, seen: Seen | None, knows_copies: bool, row: int) -> Subset | None:
    """Where copies are unknown, a few texts or a long tail are taken for the data's duplicates."""
    for least, mean in ((_HOT, _MEAN_HOT), (5, _VERY_HOT)):
        hot = rounds.times >= least * rounds.median
        tokens, size = rounds.tokens[hot].sum(), rounds.positions[hot].sum()
        if tokens < max(_HOT_SHARE * rounds.tokens.sum(), mean * rounds.median * size):
            continue
        # A random sample's tail thins out steadily, where a subset stands apart.
        warm = rounds.positions[~hot & (rounds.times > rounds.median)].sum()
        if mean < _VERY_HOT and warm > size / 3:
            continue
        subset = subset_from(least * rounds.median, rounds, seen)
        assert subset is not None
        if subset.units is None:
            is_many = subset.unique_tokens >= 8 * row
        else:
            is_gross = subset.share >= 0.25 and subset.repeats >= 20 * rounds.median
            is_many = subset.units >= 40 / mean or is_gross
        if (knows_copies and mean == _VERY_HOT) or (is_many and (knows_copies or subset.is_even)):
            return subset
    return None


def hot_finding(
    subset: Subset, rounds: Histogram, draws: Draws, is_hot: Array, is_declared: bool
) -> Finding:
    is_grave = subset.share >= _HOT_ERROR and subset.repeats >= _VERY_HOT * rounds.median
    severity: Severity = "error" if is_grave and not is_declared else "warning"
    if not draws.frame.knows_copies and not is_grave and subset.share < 0.25:
        severity = "info"  # the data may well hold a part of itself a few times
    if subset.units is None:  # passages: boilerplate looks the same
        severity = "warning" if subset.share >= 2 * _HOT_ERROR else "info"
    what = f"{subset.unique_tokens:,} tokens"
    if subset.source is not None:
        what = f"The source {subset.source} ({what})"
    elif subset.units is not None:
        what = f"{subset.units:,} documents ({what})"
    cause = "Sampling weights favour it, or a small source is cycled until the others run out"
    cause += "." if draws.frame.knows_copies else ", or the data holds these texts many times."
    evidence = draws.evidence(is_hot) if is_hot.any() else {}
    tokens = round(subset.repeats * subset.unique_tokens)
    excess = tokens - rounds.median * subset.unique_tokens
    evidence |= {"tokens": tokens, "wasted_share": excess / draws.frame.spent}
    return finding(
        "hot_subset",
        severity,
        f"{what} came {subset.repeats:,.1f} times and took {subset.share:.0%} of the training, "
        f"where most data came {'once' if rounds.median == 1 else f'{rounds.median} times'}.",
        "Lower that data's weight or cap its epochs. If it is meant, declare the mixture.",
        likely_cause=cause,
        **evidence | subset.fields() | {"sampled": subset.units is None},
    )


def upweighted_source(seen: Seen | None) -> int | None:
    """The most repeated source's number, if another with 1% of the tokens came far less often."""
    if seen is None or len(seen.holdings.sources) < 2:
        return None
    tokens = seen.by_source(seen.units("tokens"))
    epochs = tokens / np.maximum(seen.by_source(seen.units("unique_tokens") * seen.copies), 1)
    large = tokens >= 0.01 * tokens.sum()
    if not large.any() or epochs[large].max() < _UPWEIGHTED * max(epochs[large].min(), 1):
        return None
    return int((epochs * large).argmax())
