"""Could a healthy loader have done this by chance? Each figure errs towards yes."""

import math

UNLIKELY = 1e-4


def binomial_tail(hits: float, trials: float, odds: float) -> float:
    """Chernoff's bound on the chance of so many hits or more."""
    if hits <= odds * trials:
        return 1.0
    misses = trials - hits
    surprise = hits * math.log(hits / (odds * trials))
    if misses > 0:
        surprise += misses * math.log(misses / ((1 - odds) * trials))
    return math.exp(-surprise)
