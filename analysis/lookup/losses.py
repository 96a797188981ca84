"""The loss of each step, and the rule that calls a rise a spike. docs/lookups.md explains it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Each rank's loss is a mean over its own terms. One that is not finite carries through.
STEP_LOSS = """
sum(loss * greatest(loss_tokens, 1)) / sum(greatest(loss_tokens, 1)) FILTER (loss IS NOT NULL)
"""

THRESHOLD = 8.0  # in standard deviations of the noise
_LEAST_RISE = 0.1  # of the baseline, however quiet the loss
_BASELINE_STEPS, _NOISE_STEPS, _FEWEST_STEPS = 21, 256, 8
_NORMAL = 1.036  # 85% of normal values are under this, and 70% are nearer to 0
_BLOCK = 1 << 15


def score_losses(losses: Floats) -> tuple[Floats, Floats]:
    """Each finite loss's baseline, and its rise above that in deviations of the noise."""
    if len(losses) < _FEWEST_STEPS:
        return np.full(len(losses), np.nan), np.full(len(losses), np.nan)
    # Noise grows with the loss, and has a long upper tail, which the logarithm takes away.
    positive = losses[losses > 0]
    is_relative = losses.min() >= 0 and len(positive) > 0
    values = np.log(np.maximum(losses, positive.min())) if is_relative else losses
    baseline = np.append(values[0], _trailing_medians(values)[:-1])
    jitter = np.abs(np.diff(values, prepend=values[1])) / np.sqrt(2)
    # Changes from step to step miss noise that wanders. Rises show it, and a fall adds none.
    noise = np.maximum(_spread(jitter, 0.7), _spread(values - baseline, 0.85))
    least = np.log1p(_LEAST_RISE) if is_relative else _LEAST_RISE * np.abs(baseline)
    scores = (values - baseline) / np.maximum(np.maximum(noise, least / THRESHOLD), 1e-12)
    return np.exp(baseline) if is_relative else baseline, scores


def _trailing_medians(values: Floats) -> Floats:
    """Of the window that ends at each value."""
    first = [np.median(values[: stop + 1]) for stop in range(min(_BASELINE_STEPS - 1, len(values)))]
    if len(values) < _BASELINE_STEPS:
        return np.array(first)
    windows = sliding_window_view(values, _BASELINE_STEPS)
    blocks = (np.sort(windows[i : i + _BLOCK]) for i in range(0, len(windows), _BLOCK))
    return np.concatenate([first, *(block[:, _BASELINE_STEPS // 2].copy() for block in blocks)])


def _spread(changes: Floats, quantile: float) -> Floats:
    """A standard deviation around each step, which a few spikes do not move."""
    size = min(_NOISE_STEPS, len(changes))
    stride = size // 4
    starts = np.append(np.arange(0, len(changes) - size, stride), len(changes) - size)
    spreads = np.quantile(sliding_window_view(changes, size)[starts], quantile, axis=1)
    # The larger of the windows on either side, in case the noise changes; and more from few steps.
    padded = np.pad(spreads, 2, "edge")
    widest = sliding_window_view(padded, 5).max(axis=1) * (1 + 4 / size) / _NORMAL
    return np.asarray(np.interp(np.arange(len(changes)), starts + size / 2, widest))
