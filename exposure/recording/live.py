"""One rank's running figures, for a framework's logger."""

from ..lineage.digest import Digest
from ..sketch.sketch import Sketch

_STALE = 1.01  # growth in tokens after which repetition is worked out again


class LiveFigures:
    def __init__(self, sketch: Sketch) -> None:
        self.shown: dict[str, float] = {"tokens": 0, "loss_tokens": 0}
        self._sketch = sketch
        self._logged = dict(self.shown)
        self._repetition: dict[str, float] = {}
        self._estimated_at = 0.0

    def add(self, digests: list[Digest]) -> None:
        self._logged = self._with(digests)

    def refresh(self, unlogged: list[Digest]) -> None:
        tokens = self._logged["tokens"]
        if tokens > self._estimated_at * _STALE:
            repetition, self._estimated_at = self._sketch.repetition(), tokens
            self._repetition = {"repetition": repetition} if repetition else {}
        self.shown = self._with(unlogged) | self._repetition

    def _with(self, digests: list[Digest]) -> dict[str, float]:
        return {
            name: total + sum(digest.counts[name] for digest in digests)
            for name, total in self._logged.items()
        }
