"""What the fitted runs themselves hold against a joint law, however well it forecast the largest.

Residuals are those of the final fits, by candidate, draw and row.
"""

import numpy as np

from ..fitting.problem import Array
from ..fitting.sample import Sample, next_epochs
from .rule import DECISIVE, NEGLIGIBLE
from .scores import quantile, root_mean_square

# A rise in ln(loss) is harm if it is this many median residuals, and no less than this.
_HARM_RESIDUALS, _LEAST_HARM = 6, 0.005


def misfits(sample: Sample, residuals: Array, parameters: Array) -> Array:
    """Whose residuals are several times those of a rival with runs to spare."""
    groups = len(np.unique(sample.groups))
    spare = np.maximum(1 - parameters[:, None] / groups, 1 / groups)
    errors = root_mean_square(residuals, sample.weights) / np.sqrt(spare)
    lowest = np.where((spare >= 0.5) & np.isfinite(errors), errors, np.inf).min(0)
    return np.asarray(errors > DECISIVE * lowest + NEGLIGIBLE)


def misses_harm(sample: Sample, residuals: Array, counts: Array) -> Array:
    """Who shows no rise with further epochs, though the runs do in several places."""
    before, after = next_epochs(sample.runs)
    measured = np.log(sample.runs["loss"][after] / sample.runs["loss"][before])
    noise = np.fmin.reduce(quantile(abs(residuals), sample.weights, 0.5))[:, None]
    is_harm = measured > np.maximum(_HARM_RESIDUALS * noise, _LEAST_HARM)
    is_harm &= (counts[:, before] > 0) & (counts[:, after] > 0)
    with np.errstate(invalid="ignore"):
        rises = measured + residuals[..., after] - residuals[..., before] > NEGLIGIBLE
    return np.asarray((is_harm.sum(1) > 1) & ~(rises & is_harm).any(-1))
