"""How many independent runs a table of seeds and checkpoints is worth.

These are variance-equivalent counts. They are neither Kish's support nor effective data.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..fitting.problem import Array


def series_size(n: int, correlations: Sequence[float] | Array) -> float:
    """n/(1 + 2*sum((1 - k/n)*rho_k)), with the correlations at lags 1, 2 and so on."""
    rho = np.asarray(correlations, float)[: n - 1]
    return float(n / (1 + 2 * np.sum((1 - np.arange(1, len(rho) + 1) / n) * rho)))


def cluster_size(n: float, m: float, correlation: float) -> float:
    """n/(1 + (m - 1)*rho), for n rows in clusters of m."""
    return n / (1 + (m - 1) * correlation)


def evidence(
    residuals: Array, groups: Array, lengths: Array, is_checkpoint: Array
) -> dict[str, Any]:
    """A group with checkpoints is a series, in order of `lengths`. Any other is a cluster.

    The correlations are those of the residuals, pooled over groups, and at least 0.
    """
    series: list[Array] = []
    clusters: list[Array] = []
    order = np.lexsort([lengths, groups])
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        # A row that repeats another, loss and all, is no further evidence.
        own = np.array([*dict.fromkeys(zip(lengths[rows], residuals[rows], strict=True))])[:, 1]
        (series if is_checkpoint[rows].any() else clusters).append(own)
    lags = [
        _ratio(
            sum(float(r[k:] @ r[:-k]) for r in series),
            sum(r[k:] @ r[k:] + r[:-k] @ r[:-k] for r in series) / 2,
        )
        for k in range(1, max(map(len, series), default=0))
    ]
    shared = _ratio(
        sum(r.sum() ** 2 - r @ r for r in clusters), sum((len(r) - 1) * r @ r for r in clusters)
    )
    return {
        "rows": len(groups),
        "groups": len(series) + len(clusters),
        "checkpoints": int(is_checkpoint.sum()),
        "seed_correlation": shared if any(len(r) > 1 for r in clusters) else None,
        "checkpoint_correlation": lags[0] if lags else None,
        "equivalent_runs": sum(series_size(len(r), lags) for r in series)
        + sum(cluster_size(len(r), len(r), shared) for r in clusters),
    }


def _ratio(products: float, squares: float) -> float:
    return float(np.clip(products / squares, 0, 1)) if squares else 1.0
