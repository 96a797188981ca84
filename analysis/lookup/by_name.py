"""Looks for a unit that no corpus holds: a declared one, an example, or an example's hash."""

import re
from typing import Any

import pyarrow.compute as pc

from exposure.errors import ExposureError

from ..audits.database import RunDatabase, literal
from .evidence import Evidence
from .sightings import Place, sight

_ANY_LENGTH = 1 << 49
_UNITS = "FROM spans WHERE source IS NULL AND unit IS NOT NULL"
_SURVEY = """
SELECT (SELECT coalesce(sum(tokens), 0) FROM steps) - coalesce(sum(stop - start), 0) AS unnamed,
       count(*) FILTER (placement = 'declared' AND NOT certain) AS unsure,
       count(unit) FILTER (name IS NULL AND source IS NULL) AS numbered, min(name) AS example
FROM spans
"""


def unit_in_ledger(run: RunDatabase, document: int | str) -> Evidence:
    identity, survey = run.row("FROM run_identity")["identity"], run.row(_SURVEY)
    evidence = Evidence("hash" if identity == "document" else "declared", is_unit=True)
    is_number = re.fullmatch(r"-?[0-9]+", str(document)) is not None
    if unit := _unit(run, str(document), is_number, identity == "example"):
        seen = sight(run, _UNITS, [Place(unit["unit"], 0, _ANY_LENGTH, 0, _ANY_LENGTH, 0)])
        size = pc.max(seen.filter(pc.equal(seen["role"], "input"))["stop"]).as_py() or 1
        evidence.size, evidence.sightings = size, seen
        evidence.places = [Place(unit["unit"], 0, size, 0, size, 0)]
        evidence.labels = [{"name": unit["name"]}]
        if identity == "source":
            evidence.notes.append("Its length is taken from the furthest range that was declared.")
    elif survey["example"] is not None:
        evidence.notes.append(f"Units of this run have names like {survey['example']!r}.")
        if is_number and not survey["numbered"] and identity != "example":
            evidence.doubts.append("This run's units have names, and no numbers.")
    elif not is_number and identity is not None:
        evidence.doubts.append("This run's units have no names. Look for its text instead.")
    if not unit and identity == "document":
        evidence.doubts.append("This run's units are content hashes, and none has this value.")
    if survey["unnamed"]:
        evidence.doubts.append(f"{survey['unnamed']:,} trained tokens have no unit.")
    if survey["unsure"]:
        evidence.doubts.append(f"{survey['unsure']:,} spans may have been given the wrong unit.")
    return evidence


def _unit(run: RunDatabase, given: str, is_number: bool, is_example: bool) -> dict[str, Any] | None:
    tests = [f"name = {literal(given)}"]
    if is_number:
        tests += [f"unit = TRY_CAST('{given}' AS BIGINT)"]
        # An index that `wrap` captured is named DATASET/INDEX.
        tests += [f"ends_with(name, '/{given}')"] * is_example
    for test in tests:
        if units := run.rows(f"SELECT DISTINCT unit, name {_UNITS} AND {test} ORDER BY name"):
            if len(units) > 1:
                names = " or ".join(repr(unit["name"]) for unit in units[:2])
                raise ExposureError(f"Several datasets have an example {given}. Pass {names}.")
            return units[0]
    return None
