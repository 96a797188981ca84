"""The exact count that the passage sketch estimates, from every token's known source."""

from collections.abc import Sequence

import numpy as np


class Truth:
    """Numbers every passage by comparing tokens. Nothing is hashed or sampled."""

    def __init__(self, documents: Sequence[Sequence[int]], window: int = 32) -> None:
        tokens = np.concatenate(documents).astype(np.int64) + 1
        sizes = np.array([len(document) for document in documents])
        stops = np.repeat(np.cumsum(sizes), sizes)
        positions = np.arange(len(tokens))
        # Prefix doubling: equal numbers mean equal tokens, up to `span` or the document's end.
        numbers, span = tokens, 1
        while span < window:
            following = np.where(positions + span < stops, np.roll(numbers, -span), 0)
            numbers = np.unique(numbers << 32 | following, return_inverse=True)[1] + 1
            span *= 2
        # The tokens of a document's last window, or of a short document, belong to that passage.
        tails = np.maximum(stops - window, stops - np.repeat(sizes, sizes))
        within = np.where(positions >= tails, positions - tails + 1, 0)
        content = numbers[np.minimum(positions, tails)] << 8 | within
        self._content = np.unique(content, return_inverse=True)[1]
        self.times = np.zeros(self._content.max() + 1, np.int64)

    def add(self, origins: np.ndarray) -> None:
        self.times += np.bincount(self._content[origins[origins >= 0]], minlength=len(self.times))

    def reset(self) -> "Truth":
        self.times[:] = 0
        return self

    @property
    def unique(self) -> int:
        return int(np.count_nonzero(self.times))

    @property
    def multiplicity(self) -> dict[int, int]:
        seen, tokens = np.unique(self.times[self.times > 0], return_counts=True)
        return dict(zip(seen.tolist(), tokens.tolist(), strict=True))
