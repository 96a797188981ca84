"""Judges a frozen contract on runs that it never saw: its hidden ones, or a later pilot."""

import dataclasses
import os
from typing import Any

import numpy as np

from exposure.errors import ExposureError

from ..fitting.problem import Array
from ..fitting.sample import Sample, read_for, sample_of
from ..laws.law import Law
from .contract import Contract
from .scores import interval_scores, root_mean_square, scores
from .splits import group_weights

_ADVICE = {
    "proceed": "The runs met the forecast, so the contract holds at their scale.",
    "revise": "The runs missed their intervals. Add them to the table, and select again.",
    "abort": "The runs missed their intervals by far. Do not spend on this forecast: check them "
    "for a fault or another held-out set, and else take it for a break.",
}


def pilot(
    contract: Contract | str | os.PathLike[str],
    source: Any,
    *,
    law: Law | None = None,
    **table_options: Any,
) -> dict[str, Any]:
    """`verdict` is proceed, revise or abort. Losses are as the law sees them, after a transform."""
    contract = contract if isinstance(contract, Contract) else Contract.load(contract, law)
    size, transform = contract.settings["size"], contract.settings["transform"]
    table = read_for([*contract.inputs, "loss"], source, size, **table_options)
    ours, theirs = contract.source.get("vocab_size"), table.vocab_size
    whole = sample_of(table, contract.members[0][1].law, size, transform, None)
    is_new = _is_new(contract, whole)
    if not is_new.any():
        raise ExposureError("The contract already holds all of these runs. Pass a later run.")
    runs = whole.take(is_new)
    runs = dataclasses.replace(runs, weights=group_weights(runs.groups))
    result = judge(contract, runs)
    if result["verdict"] is None:
        raise ExposureError("The contract has no intervals to judge by. Select with --bootstrap.")
    notes = list(table.notes)
    if known := int((~is_new).sum()):
        notes.append(f"{known} run(s) are in the contract already, and were left out.")
    if ours and theirs and ours != theirs:
        notes.append(f"The pilot's vocabulary has {theirs:,} tokens, and the contract's {ours:,}.")
    if not np.any([*contract.outside(runs.runs).values()]):
        notes.append("The pilot lies inside the support, so it says nothing of larger runs.")
    low, high = contract.interval(runs.runs)
    columns = {"loss": contract.predict(runs.runs), "low": low, "high": high}
    columns["measured"] = runs.runs["loss"]
    stressed = {str(each): each.apply(contract, runs.runs) for each in contract.scenarios}
    return result | {
        "advice": _ADVICE[result["verdict"]],
        "forecasts": [
            {"run": name} | {key: finite(values[row]) for key, values in columns.items()}
            for row, name in enumerate(runs.names)
        ],
        "scenarios": {
            name: finite(root_mean_square(np.log(loss / runs.runs["loss"]), runs.weights))
            for name, loss in stressed.items()
        },
        "notes": notes,
    }


def judge(contract: Contract, runs: Sample) -> dict[str, Any]:
    predicted = contract.predict(runs.runs)
    if not np.isfinite(predicted).all():
        raise ExposureError(
            f"{contract.chosen} gives no finite forecast for {runs.names[predicted.argmax()]}. "
            "Check that run's counts, or choose other laws."
        )
    return {
        "runs": len(runs),
        "groups": len(np.unique(runs.groups)),
        **scores(runs, predicted),
        **interval_scores(runs, predicted, *contract.interval(runs.runs)),
        "distance": {
            axis: {name: finite(np.max(values)) for name, values in distance.items()}
            for axis, distance in contract.distance(runs.runs).items()
        },
    }


def finite(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def _is_new(contract: Contract, sample: Sample) -> Array:
    names = [name for name in (*contract.inputs, "loss") if name != "multiplicity"]
    known, given = (
        zip(*(rows[name].tolist() for name in names), strict=True)
        for rows in (contract.rows, sample.runs)
    )
    held = set(known)
    return np.array([row not in held for row in given])
