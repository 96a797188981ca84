"""Chooses a law, freezes it, and only then looks at the hidden runs."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from exposure.errors import ExposureError

from ..fitting.settings import Settings
from ..laws.law import Law
from . import remarks
from .axes import scale_of
from .candidates import candidates_for
from .contract import Contract
from .evidence import evidence
from .intervals import calibrate
from .path import Progress, walk
from .pilot import finite, judge
from .rule import Rule
from .scenarios import Scenario
from .splits import checkpoints
from .study import Study, read_study

# Offered when none is stated: half the forecast gain, beyond the largest run.
_OFFERED_RATE = 0.5


def select(
    source: Any,
    *,
    laws: str | Law | Sequence[str | Law] | None = None,
    vocab_size: int | None = None,
    split_by: str = Rule.split_by,
    hidden: float = Rule.hidden,
    selection: float = Rule.selection,
    tolerance: float = Rule.tolerance,
    max_error: float = Rule.max_error,
    max_regret: float = Rule.max_regret,
    exclude: Mapping[str, str] | None = None,
    scenarios: Sequence[str | Scenario] = (),
    huber_delta: float = 0.02,
    size: str | None = None,
    transform: str | None = None,
    crop: bool = True,
    bootstrap: int = 200,
    seed: int = 0,
    progress: Progress | None = None,
    **table_options: Any,
) -> Contract:
    """`source` and `table_options` are those of `read_table`.

    `exclude` maps SQL conditions to reasons. `progress` is given a label and the share done.
    """
    rule = Rule(split_by, hidden, selection, tolerance, max_error, max_regret)
    settings = Settings(
        huber_delta=huber_delta, size=size, transform=transform, bootstrap=bootstrap, seed=seed
    )
    listed = [scenarios] if isinstance(scenarios, str | Scenario) else scenarios
    stated = [Scenario.parse(scenario) for scenario in listed]
    study = read_study(source, laws, exclude or {}, rule, settings, vocab_size, table_options)
    contract = _frozen(study, settings, crop, progress or _silent)
    found: dict[str, Any] = {"scenarios": stated}
    if contract.chosen is not None:
        found["breaks"] = _breaks(contract, stated)
        if study.hidden.any():
            found["test"] = judge(contract, study.part(study.hidden & ~study.excluded))
    if study.excluded.any():
        without_draws = dataclasses.replace(settings, bootstrap=0)
        restored = _frozen(study, without_draws, crop, _silent, restored=True)
        found["sensitivity"] = _sensitivity(contract, restored, study)
    contract = dataclasses.replace(contract, **found)
    contract.notes.extend(dict.fromkeys([*study.table.notes, *remarks.notes(contract)]))
    contract.cautions.extend(dict.fromkeys(remarks.cautions(contract)))
    return contract


def _frozen(
    study: Study,
    settings: Settings,
    crop: bool,
    progress: Progress,
    restored: bool = False,
) -> Contract:
    runs, whole = study.development(restored), study.whole
    candidates = candidates_for(study.entries, runs.early, study.vocab_size is not None, crop)
    if all(candidate.left_out for candidate in candidates):
        raise ExposureError(
            f"No candidate can be fitted once the largest runs are set aside: "
            f"{candidates[0].left_out}. Add runs, lower --hidden or --selection, or use "
            "`exposure fit`."
        )
    path = walk(runs, candidates, study.rule, settings, study.vocab_size, progress)
    split = np.where(study.hidden, "hidden", "fit").astype(object)
    split[study.excluded & (not restored)] = "excluded"
    split[np.flatnonzero(split == "fit")[runs.late]] = "selection"
    split[(split == "fit") & ~path.winner.forms[0].keeps(whole.runs)] = "cropped"
    is_checkpoint = checkpoints(whole.runs, whole.groups)
    contract = Contract(
        path.winner.name if path.is_selected else None,
        path.fits,
        path.shares,
        path.drawn_shares,
        whole.runs | {"group": whole.groups, "split": split, "checkpoint": is_checkpoint},
        whole.names.tolist(),
        path.candidates,
        dataclasses.asdict(study.rule)
        | {name: getattr(settings, name) for name in ("huber_delta", "size", "transform", "seed")}
        | {"vocab_size": study.vocab_size},
        path.bootstrap,
        {"parameters": path.winner.parameters, "drift": 0.0, "reach": 1.0},
        exclusions=study.exclusions,
        source=study.table.describe(),
    )
    if path.is_selected:
        contract.calibration.update(calibrate(contract, runs, path.forward))
        rows = contract.fitted
        residuals = np.log(contract.predict(rows) / rows["loss"])
        lengths = scale_of(rows, whole.inputs)
        contract.evidence.update(evidence(residuals, rows["group"], lengths, rows["checkpoint"]))
    return contract


def _sensitivity(contract: Contract, restored: Contract, study: Study) -> dict[str, Any]:
    """What the exclusions changed: the choice, the forecasts of the largest runs, and the test."""
    found: dict[str, Any] = {"chosen": restored.chosen, "largest_shift": None, "log_rmse": None}
    if contract.chosen is not None and restored.chosen is not None:
        rows = restored.rows_in("selection", "hidden")
        shifts = np.log(restored.predict(rows) / contract.predict(rows))
        found["largest_shift"] = finite(shifts[abs(shifts).argmax()])
    if restored.chosen is not None and study.hidden.any():
        found["log_rmse"] = judge(restored, study.part(study.hidden))["log_rmse"]
    return found


def _breaks(contract: Contract, stated: Sequence[Scenario]) -> list[dict[str, Any]]:
    axis = next((name for name in ("C", "x", "N") if name in contract.support), None)
    offered = [Scenario(axis, contract.support[axis][1], _OFFERED_RATE)] if axis else []
    return [
        dataclasses.asdict(scenario)
        | {"stated": bool(stated), "settling_run": scenario.settling_run(contract)}
        for scenario in stated or offered
    ]


def _silent(label: str, share: float) -> None:
    pass
