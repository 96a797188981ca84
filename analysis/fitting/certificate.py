"""The evidence that a fit is the lowest minimum, and which parameters the runs leave open."""

from typing import Any

import numpy as np

from .bootstrap import TAILS
from .problem import Array, Problem
from .search import Search
from .solver import free_gradient

_MINIMA_LISTED = 5
# Of a parameter's range of starts, which spans its plausible values.
_WIDE = 0.5
_NORMAL_INTERVAL = 2 * 1.645
# A direction whose effect on the residuals is this small, beside the largest, has none.
_FLAT = 1e-7


def certify(
    problem: Problem, found: Search, weights: Array, drawn: Array, groups: int
) -> dict[str, Any]:
    best = found.best[None]
    gradient, _ = free_gradient(problem, best, problem.model(best, weights[None]).gradient)
    bounded = (found.best <= problem.low) | (found.best >= problem.high)
    flat, wide = _identification(problem, found, weights, drawn, groups)
    rivals = found.rivals(groups)
    listed = found.minima[:_MINIMA_LISTED]
    values = problem.params(found.ends.points[[members[0] for members in listed]])
    return {
        "starts": int(found.fresh.sum()),
        "agree": int(found.fresh[found.minima[0]].sum()),
        "hops": int((~found.fresh).sum()),
        "converged": bool(found.ends.converged[found.minima[0]].any()),
        "gradient_norm": float(np.linalg.norm(gradient)),
        "bounds_hit": [q.name for q, hit in zip(problem.free, bounded, strict=True) if hit],
        "distinct_minima": len(found.minima),
        "minima": [
            {
                "objective": float(found.ends.objective[members[0]]),
                "starts": int(found.fresh[members].sum()),
                "rival": int(members[0]) in rivals,
                "params": {q.name: float(values[q.name][i]) for q in problem.free},
            }
            for i, members in enumerate(listed)
        ],
        "unidentified": {q.name: q.needs for q, no in zip(problem.free, flat, strict=True) if no},
        "poorly_identified": {
            q.name: q.needs for q, no in zip(problem.free, wide & ~flat, strict=True) if no
        },
    }


def _identification(
    problem: Problem, found: Search, weights: Array, drawn: Array, groups: int
) -> tuple[Array, Array]:
    """Which coordinates can move at no cost, and which have a wide interval.

    The bootstrap's alone would not do: its draws pile up at a bound, and may miss a rival minimum.
    """
    if not problem.free:
        return np.zeros(0, bool), np.zeros(0, bool)
    (residuals,), (slopes,) = problem.jacobian(found.best[None])
    roots = np.sqrt(weights / weights.mean())
    _, strengths, directions = np.linalg.svd((slopes * roots).T, full_matrices=False)
    unfelt = strengths <= _FLAT * strengths[0]
    flat = np.linalg.norm(directions[unfelt], axis=0) > 0.01
    spread = np.linalg.norm(directions[~unfelt] / strengths[~unfelt, None], axis=0)
    noise = np.linalg.norm(residuals * roots) / np.sqrt(max(problem.rows - len(strengths), 1))
    widths = [
        _NORMAL_INTERVAL * noise * spread,
        2 * abs(found.ends.points[[0, *found.rivals(groups)]] - found.best).max(0),
    ]
    if len(drawn):
        widths.append(np.ptp(np.quantile(drawn, TAILS, axis=0), axis=0))
    return flat, np.max(widths, axis=0) > _WIDE
