"""The contract file: strict JSON that holds numbers and names, and never code."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from exposure import __version__
from exposure.errors import ExposureError

from ..fitting import stored as fits
from ..laws.law import Law
from .contract import Contract
from .scenarios import Scenario

FORMAT_VERSION = 1
_KIND = "exposure-contract"
_PLAIN = (
    "chosen",
    "candidates",
    "settings",
    "bootstrap",
    "calibration",
    "test",
    "evidence",
    "exclusions",
    "sensitivity",
    "breaks",
    "notes",
    "cautions",
    "source",
)


def to_json(contract: Contract, whole: bool) -> str:
    document = {
        "kind": _KIND,
        "format_version": FORMAT_VERSION,
        "exposure_version": __version__,
        **{name: getattr(contract, name) for name in _PLAIN},
        "scenarios": [dataclasses.asdict(scenario) for scenario in contract.scenarios],
        "names": contract.names,
        "rows": {name: column.tolist() for name, column in contract.rows.items()},
        "shares": contract.shares.tolist(),
        "drawn_shares": contract.drawn_shares.tolist(),
        "fits": [json.loads(fit.to_json(whole=True)) for fit in contract.fits],
    }
    return json.dumps(document, allow_nan=False)


def save(contract: Contract, path: str | os.PathLike[str]) -> None:
    Path(path).write_text(to_json(contract, True), encoding="utf-8")


def is_contract(path: str | os.PathLike[str]) -> bool:
    try:
        return bool(json.loads(Path(path).read_bytes())["kind"] == _KIND)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def load(path: str | os.PathLike[str], law: Law | None) -> Contract:
    if not is_contract(path):
        raise ExposureError("That is not a contract. Pass a file from `exposure select -o`.")
    document: dict[str, Any] = json.loads(Path(path).read_bytes())
    members = [fits._checked(d, fits._law(d, law, path)) for d in document["fits"]]
    return Contract(
        fits=members,
        shares=np.array(document["shares"]),
        drawn_shares=np.array(document["drawn_shares"]).reshape(-1, len(members)),
        rows={name: np.array(values) for name, values in document["rows"].items()},
        names=document["names"],
        scenarios=[Scenario(**scenario) for scenario in document["scenarios"]],
        **{name: document[name] for name in _PLAIN},
    )
