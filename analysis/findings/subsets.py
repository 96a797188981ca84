"""`hot_subset`, and upweighted sources: a part of the data came far more often than the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from exposure.kernels import Array

from ..audits.result import Finding, Severity, finding
from .draws import Draws
from .histogram import Histogram
from .seen import Seen

_HOT, _MEAN_HOT = 5, 8  # times the median: the least that is hot, and the subset's least mean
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
    hot = rounds.times >= _HOT * rounds.median
    tokens = rounds.tokens[hot].sum()
    if tokens < _HOT_SHARE * rounds.tokens.sum():
        return None
    if tokens < _MEAN_HOT * rounds.median * rounds.positions[hot].sum():
        return None
    subset = subset_from(_HOT * rounds.median, rounds, seen)
    assert subset is not None
    is_many = subset.unique_tokens >= 8 * row if subset.units is None else subset.units >= 5
    is_many |= bool(subset.units and subset.share >= 0.25 and subset.repeats >= 20 * rounds.median)
    return subset if knows_copies or (subset.is_even and is_many) else None


def hot_finding(
    subset: Subset, rounds: Histogram, draws: Draws, is_hot: Array, is_declared: bool
) -> Finding:
    severity: Severity = "error" if subset.share >= _HOT_ERROR and not is_declared else "warning"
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
