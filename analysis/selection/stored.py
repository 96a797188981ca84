"""The contract file: strict JSON that holds numbers and names, and never code."""

import dataclasses
import os
from typing import Any

import numpy as np

from exposure import __version__
from exposure.checks import shown
from exposure.errors import ExposureError

from ..fitting import stored
from ..fitting.result import Fit
from ..fitting.settings import Settings
from ..fitting.stored import column_of, is_number, require
from ..laws.law import Law
from .contract import FITTED, Contract
from .rule import Rule
from .scenarios import Scenario

FORMAT_VERSION = 1
# The fields of a Contract that are stored as they stand.
_PLAIN: dict[str, Any] = {
    "chosen": str | None,
    "candidates": list,
    "test": dict | None,
    "bootstrap": dict,
    "calibration": dict,
    "evidence": dict,
    "exclusions": list,
    "sensitivity": dict | None,
    "breaks": list,
    "notes": list,
    "cautions": list,
    "settings": dict,
    "source": dict,
}
_SPLITS = {*FITTED, "hidden", "excluded", "cropped"}
_CANDIDATE = {"name", "laws", "parameters", "status", "scores", "frequency", "reason"}
_TEST = {"runs", "groups", "log_rmse", "log_bias", "coverage", "log_width", "miss", "verdict"}


def to_json(contract: Contract, whole: bool) -> str:
    members = contract.members if contract.chosen else []
    document = {
        "kind": stored.CONTRACT,
        "format_version": FORMAT_VERSION,
        "exposure_version": __version__,
        **{name: getattr(contract, name) for name in _PLAIN},
        "tested": contract.is_tested,
        "members": [
            {"weight": weight, "law": f.law.label, "formula": f.law.formula(), "params": f.params}
            for weight, f in members
        ],
        "support": contract.support,
        "scenarios": [dataclasses.asdict(scenario) for scenario in contract.scenarios],
        "names": contract.names,
        "split": contract.rows["split"].tolist(),
    }
    if whole:
        document |= {
            "rows": {name: v.tolist() for name, v in contract.rows.items() if name != "split"},
            "shares": contract.shares.tolist(),
            "drawn_shares": contract.drawn_shares.tolist(),
            "fits": [stored.to_document(fit, whole=True) for fit in contract.fits],
        }
    return stored.to_json(document)


def load(path: str | os.PathLike[str], law: Law | None) -> Contract:
    loaded = load_either(path, law)
    if not isinstance(loaded, Contract):
        raise ExposureError(
            f"{shown(path)} is a fit, not a contract. Pass a file from `exposure select -o`."
        )
    return loaded


def load_either(path: str | os.PathLike[str], law: Law | None) -> Fit | Contract:
    document = stored.read(path)
    if document["kind"] == stored.FIT:
        return stored.from_document(document, law, path)
    with stored.checking(document, FORMAT_VERSION, path, "Select again."):
        fits = [
            stored.from_document(own, None if own["built_in"] else law, path)
            for own in document["fits"]
        ]
        return _checked(document, fits)


def _checked(document: dict[str, Any], fits: list[Fit]) -> Contract:
    for name, kind in _PLAIN.items():
        require(isinstance(document[name], kind), name)
    columns = document["rows"] | {"split": document["split"]}
    flags = columns.pop("checkpoint")
    require(all(type(flag) is bool for flag in flags), "checkpoint")
    rows = {name: column_of(name, values) for name, values in columns.items()}
    listed = [document["shares"], *document["drawn_shares"]]
    shares = np.array([column_of("shares", own) for own in listed])
    require(shares.shape[1] == len(fits) > 0 and shares.min() >= 0, "shares")
    require(np.allclose(shares.sum(1), 1), "shares")
    for used, fit in zip((shares[1:] > 0).sum(0), fits, strict=True):
        require(used == max(map(len, fit.draws.values()), default=0), "drawn_shares")
    contract = Contract(
        fits=fits,
        shares=shares[0],
        drawn_shares=shares[1:],
        rows=rows | {"checkpoint": np.array(flags, bool)},
        names=document["names"],
        scenarios=[Scenario(**scenario) for scenario in document["scenarios"]],
        **{name: document[name] for name in _PLAIN},
    )
    _require_coherent(contract)
    return contract


def _require_coherent(contract: Contract) -> None:
    rows, known, settings = contract.rows, contract.calibration, contract.settings
    sizes = [name for name in (*contract.inputs, "loss") if name != "multiplicity"]
    require({*contract.inputs, "group"} <= set(rows), "rows")
    require({len(column) for column in rows.values()} == {len(contract.names)}, "rows")
    require(all(rows[name].min() > 0 for name in sizes), "rows")
    require("selection" in rows["split"] and set(rows["split"]) <= _SPLITS, "split")
    require(all(set(candidate) >= _CANDIDATE for candidate in contract.candidates), "candidates")
    chosen = [each["name"] for each in contract.candidates if each["status"] == "chosen"]
    require(chosen == ([contract.chosen] if contract.chosen else []), "chosen")
    require(contract.test is None or set(contract.test) >= _TEST, "test")
    numbers = [known[name] for name in ("parameters", "drift", "reach")]
    require(all(map(is_number, numbers)) and min(numbers) >= 0 < known["reach"], "calibration")
    drawn = contract.bootstrap
    require(drawn["draws"] - drawn["failed"] == len(contract.drawn_shares), "bootstrap")
    Rule(**{field.name: settings[field.name] for field in dataclasses.fields(Rule)})
    Settings(size=settings["size"], transform=settings["transform"])
