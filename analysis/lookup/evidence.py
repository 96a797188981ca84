"""What one way of looking has turned up, and the verdict on it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .results import Result
from .sightings import SIGHTING, Place, tally


@dataclass(frozen=True, kw_only=True)
class Found(Result):
    """docs/lookups.md defines each field."""

    run: str
    verdict: str
    method: str | None
    tokens: int | None
    trained_tokens: int
    target_tokens: int | None
    times: int
    times_unbroken: int | None
    first_step: int | None
    last_step: int | None
    steps: list[int]
    other_steps: list[int]
    parts: list[dict[str, Any]]
    places: list[dict[str, Any]]
    shortest_match: int | None
    doubts: list[str]
    notes: list[str]
    _sightings: pa.Table = field(repr=False, compare=False)

    def to_arrow(self) -> pa.Table:
        """A row for each range of it that a row held, as input or as loss target."""
        rows = self._sightings.sort_by([(name, "ascending") for name in SIGHTING.names])
        for name, kind in (("unit", pa.int64()), ("name", pa.string())):
            labels = pa.array([place[name] for place in self.places], kind)
            rows = rows.append_column(name, labels.take(rows["place"]))
        return rows


@dataclass
class Evidence:
    method: str | None = None
    size: int = 0  # of what is sought; 0 if that is unknown
    places: list[Place] = field(default_factory=list)
    labels: list[dict[str, Any]] = field(default_factory=list)  # of the places, where they have any
    sightings: pa.Table = field(default_factory=SIGHTING.empty_table)
    shortest: int | None = None
    doubts: list[str] = field(default_factory=list)  # why it may have been seen more than this
    notes: list[str] = field(default_factory=list)
    is_unit: bool = False  # a unit is sought, so equal tokens from elsewhere would not be it

    def conclude(self, run: str) -> Found:
        counted, doubts = tally(self.sightings, self.places, self.size), self.doubts
        sure = self.sightings
        if self.is_unit and (guessed := pc.sum(sure["guessed"]).as_py()):
            sure = sure.filter(pc.invert(sure["guessed"]))
            doubts = [
                *doubts,
                f"{guessed:,} of the ranges counted are guesses, which may be wrong.",
            ]
        is_whole = np.array([p.text_stop - p.text_start == self.size for p in self.places], bool)
        surely = counted if sure is self.sightings else tally(sure, self.places, self.size)
        if surely.times_by_place[is_whole].any():
            verdict = "seen"
        else:
            verdict = "partly" if len(sure) else "cannot tell" if doubts else "not seen"
        # Once it has been seen, a phrase that it shares with others does not make their steps its.
        every_step = self.sightings["step"].to_numpy()
        is_own = is_whole[self.sightings["place"].to_numpy()] | (verdict != "seen")
        steps = np.unique(every_step[is_own]).tolist()
        is_sketch = self.method == "sketch"
        return Found(
            run=run,
            verdict=verdict,
            method=self.method,
            tokens=self.size or None,
            trained_tokens=_tokens(counted.parts, "times_as_input", "times_as_target"),
            target_tokens=None if is_sketch else _tokens(counted.parts, "times_as_target"),
            times=int(counted.times_by_place[is_whole].sum()),
            times_unbroken=None if is_sketch else counted.unbroken,
            first_step=min(steps, default=None),
            last_step=max(steps, default=None),
            steps=steps,
            other_steps=np.setdiff1d(every_step, steps).tolist(),
            parts=[
                part | {"times_as_target": None} if is_sketch else part for part in counted.parts
            ],
            places=self._described(is_whole.tolist(), counted.times_by_place.tolist()),
            shortest_match=self.shortest,
            doubts=list(dict.fromkeys(doubts)),
            notes=list(dict.fromkeys(self.notes)),
            _sightings=self.sightings,
        )

    def _described(self, is_whole: list[bool], times: list[int]) -> list[dict[str, Any]]:
        described = []
        for number, place in enumerate(self.places):
            row = {"unit": place.unit, "name": None, "source": None, "copies": None}
            row |= place._asdict() | {"whole": is_whole[number], "times": times[number]}
            del row["offset"]
            described.append(row | (self.labels[number] if self.labels else {}))
        return described


def _tokens(parts: list[dict[str, Any]], *counts: str) -> int:
    return sum(part["stop"] - part["start"] for part in parts if any(part[n] for n in counts))
