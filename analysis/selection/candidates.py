"""The laws and averages of laws that compete, and why some cannot."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from exposure.errors import ExposureError

from ..fitting.problem import Array
from ..fitting.sample import Sample
from ..laws.catalogue import choose_law
from ..laws.chinchilla import Penalty, repeats_data
from ..laws.law import Law, Runs

JOINT = (
    "chinchilla",
    "crowding+crowding:wrapper=ratio,exponents=tied",
    "muennighoff",
    "saturating",
    "penalty",
)
# Stands in for the average above, where the untrained loss is unknown.
UNWRAPPED_AVERAGE = "crowding+crowding:exponents=tied"
CURVES = ("m1", "m2", "m3", "m3+m4", "m4", "bnsl:breaks=1", "bnsl:breaks=2")
_CROPS = (0.0, 0.25, 0.5)  # shares of the distinct x, from the smallest
_SPARE_RUNS = 2


@dataclass(frozen=True)
class Form:
    """A law, and the rows that it is fitted to."""

    law: Law
    crop: float = 0.0
    is_weighted: bool = False  # towards the largest runs

    def keeps(self, runs: Runs) -> Array:
        return np.asarray(runs["x"] >= self.crop if self.crop else np.ones(len(runs["loss"]), bool))


@dataclass(frozen=True)
class Candidate:
    name: str
    forms: tuple[Form, ...]
    parameters: float  # of an average, the mean of its laws'
    left_out: str | None = None  # the reason


def parse(given: str | Law) -> list[tuple[Law, ...]]:
    """LAW, LAW:KEY=VALUE,KEY=VALUE, or several of those joined by + for their average."""
    if not isinstance(given, str):
        return [(law,) for law in choose_law(given).alternatives()]
    laws = []
    for part in given.split("+"):
        name, _, variant = part.strip().partition(":")
        pairs = (pair.partition("=") for pair in variant.split(",") if pair)
        laws.append(choose_law(name, {key.strip(): value.strip() for key, _, value in pairs}))
    if len(laws) == 1:
        return parse(laws[0])
    if any(len(law.alternatives()) > 1 for law in laws):
        raise ExposureError(f"The average {given} needs a number of breaks: bnsl:breaks=1.")
    return [tuple(dict.fromkeys(laws))]


def candidates_for(
    entries: Sequence[tuple[Law, ...]], early: Sample, has_vocabulary: bool, crop: bool
) -> list[Candidate]:
    """Simplest first. `early` is what they are fitted to before the selection."""
    crops = [0.0]
    if crop and "x" in early.inputs:
        scales = np.unique(early.runs["x"])
        crops += sorted({float(scales[int(s * len(scales))]) for s in _CROPS} - {scales[0]})
    found = {}
    for laws in entries:
        for start in crops:
            candidate = _candidate(
                [Form(law, start, len(laws) > 1) for law in laws], early, has_vocabulary
            )
            found[candidate.name] = candidate
    # A break that explains the early rows is simpler than losing them.
    return sorted(found.values(), key=lambda c: (c.forms[0].crop, c.parameters))


def _candidate(forms: list[Form], early: Sample, has_vocabulary: bool) -> Candidate:
    labels = [form.law.label for form in forms]
    name = f"average of {' and '.join(labels)}" if forms[1:] else labels[0]
    name += f" from x = {forms[0].crop:.6g}" if forms[0].crop else ""
    candidate = Candidate(name, tuple(forms), fmean(_size(form, early) for form in forms))
    reasons = filter(None, (_obstacle(form, early, has_vocabulary) for form in forms))
    return dataclasses.replace(candidate, left_out=next(reasons, None))


def _size(form: Form, early: Sample) -> int:
    return len(form.law.parameters(early.runs))


def _obstacle(form: Form, early: Sample, has_vocabulary: bool) -> str | None:
    law = form.law
    if law.wrapped() and not has_vocabulary:
        return f"{law.name} needs the untrained loss: pass --vocab-size"
    if isinstance(law, Penalty) and not repeats_data(early.runs):
        return "no fitted run repeats its data"
    runs, size = int(early.distinct(early.weights * form.keeps(early.runs))), _size(form, early)
    if runs < size + _SPARE_RUNS:
        return f"{law.name} needs {size + _SPARE_RUNS} different runs to fit, and has {runs}"
    return None
