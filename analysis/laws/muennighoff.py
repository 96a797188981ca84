"""Chinchilla's law over effective data and effective parameters."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .chinchilla import base_loss, base_parameters
from .effective import MODELS, exponential
from .law import MORE_EPOCHS, Law, Parameter, Runs, Values
from .tracing import plain, with_slope

_BASE = ("E", "A", "B", "alpha", "beta")
_OVERSIZED = "models that are several times larger than is compute-optimal for their data"


@dataclass(frozen=True)
class Muennighoff(Law):
    """Muennighoff et al. (2023), with any model of effective data."""

    name = "muennighoff"
    variants: ClassVar = {"data": (*MODELS, "histogram")}
    starts = 48
    data: str = "exponential"

    def formula(self) -> str:
        return (
            f"E + A/N_eff^alpha + B/D_eff^beta, with D_eff by the {self.data} model, and N_eff "
            "decaying beyond the compute-optimal N for U"
        )

    def needs(self) -> tuple[str, ...]:
        return (*self.columns, "multiplicity") if self.data == "histogram" else self.columns

    def parameters(self, runs: Runs) -> list[Parameter]:
        decays = {"R_D_star": MORE_EPOCHS, "R_N_star": _OVERSIZED}
        if self.data in ("fresh", "cap"):
            del decays["R_D_star"]
        return base_parameters(runs) + [
            Parameter(name, (0.3, 300.0), (1e-4, 1e9), log=True, needs=needs)
            for name, needs in decays.items()
        ]

    def prepare(self, runs: Runs) -> Runs:
        if self.data != "histogram" or "multiplicity" not in runs:
            return runs
        histograms = runs["multiplicity"]
        seen = np.array([float(times) for counts in histograms for times in counts])
        shares = [np.array([*counts.values()], float) for counts in histograms]
        firsts = np.cumsum([0, *map(len, shares)])[:-1]
        return {**runs, "bins": (seen, np.concatenate([s / s.sum() for s in shares]), firsts)}

    def loss(self, p: Values, runs: Runs) -> Any:
        size, unique = runs["N"], runs["D_unique"]
        balance = np.log(p["alpha"] * p["A"] / (p["beta"] * p["B"])) / p["alpha"]
        usable = np.exp(np.minimum(np.log(size), balance + p["beta"] / p["alpha"] * np.log(unique)))
        effective_size = usable * exponential(size / usable, p["R_N_star"])
        return base_loss(p, effective_size, unique * self._worth(p.get("R_D_star"), runs))

    def _worth(self, r_star: Any, runs: Runs) -> Any:
        if "bins" not in runs:  # under whole passes, the histogram model is the exponential one
            return MODELS.get(self.data, exponential)(runs["D_total"] / runs["D_unique"], r_star)
        seen, shares, firsts = runs["bins"]
        worth = exponential(seen, plain(r_star))
        slope = (worth - 1 - (seen - 1) * np.exp((1 - seen) / plain(r_star))) / plain(r_star)
        worth, slope = (np.add.reduceat(shares * v, firsts, axis=-1) for v in (worth, slope))
        return with_slope(worth, r_star, slope)

    def notes(self, fixed: Values) -> list[str]:
        held = [name for name in _BASE if name in fixed]
        refitted = [name for name in _BASE if name not in fixed]
        states = [
            f"{', '.join(names)} {state}"
            for names, state in ((held, "fixed"), (refitted, "refitted"))
            if names
        ]
        notes = [f"Base coefficients: {'; '.join(states)}."]
        if self.data == "histogram":
            notes.append("The histogram model is a hypothesis until it wins on held-out runs.")
        return notes
