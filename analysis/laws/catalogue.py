"""The laws by name, and published values of their parameters."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from exposure.errors import ExposureError

from . import effective
from .chinchilla import Chinchilla, Penalty
from .crowding import Crowding
from .curves import M1, M2, M3, M4, Bnsl
from .farseer import Farseer
from .law import Law
from .muennighoff import Muennighoff
from .routed import Routed
from .saturating import Saturating, SaturatingExtended

_JOINT = (Chinchilla, Muennighoff, Saturating, SaturatingExtended, Penalty, Farseer, Routed)
LAWS: dict[str, type[Law]] = {law.name: law for law in (*_JOINT, Crowding, M1, M2, M3, M4, Bnsl)}


@dataclass(frozen=True)
class Preset:
    values: Mapping[str, float]
    label: str


_C4_BASE = {
    "E": math.exp(0.6254804),
    "A": math.exp(6.255414),
    "B": math.exp(7.3049974),
    "alpha": 0.3526596,
    "beta": 0.3526596,
}
_C4_DECAYS = {"R_D_star": effective.PRESETS["muennighoff2023"].r_star, "R_N_star": 5.3097}
_C4 = "fitted by Muennighoff et al. (2023) to GPT-2 models on C4"

PRESETS = {
    "besiroglu2024": Preset(
        {"E": 1.81686, "A": 482.01, "B": 2085.4, "alpha": 0.34781, "beta": 0.36585},
        "fitted by Besiroglu et al. (2024) to the runs of Hoffmann et al. (2022)",
    ),
    "muennighoff2023": Preset(_C4_BASE | _C4_DECAYS, _C4),
    "muennighoff2023-base": Preset(
        _C4_BASE,
        "{}, who went on to R_D* = {:.2f} and R_N* = {:.2f}".format(_C4, *_C4_DECAYS.values()),
    ),
}


def choose_law(law: str | Law, variant: Mapping[str, Any] | None = None) -> Law:
    if isinstance(law, str) and law.lower() in LAWS:
        law = LAWS[law.lower()]()
    if not isinstance(law, Law):
        raise ExposureError(
            f"There is no law {law!r}. Pass an instance of Law, or one of: {', '.join(LAWS)}."
        )
    fields = [field.name for field in dataclasses.fields(law)]
    chosen = {}
    for key, value in (variant or {}).items():
        if key not in fields:
            known = f"Choose from: {', '.join(fields)}." if fields else "It has none: leave it out."
            raise ExposureError(f"The {law.name} law has no variant {key!r}. {known}")
        # From the command line, every value is text.
        chosen[key] = {str(v): v for v in law.variants.get(key, ())}.get(str(value), value)
    return dataclasses.replace(law, **chosen) if chosen else law


def choose_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise ExposureError(f"There is no preset {name!r}. Choose from: {', '.join(PRESETS)}.")
    return PRESETS[name]
