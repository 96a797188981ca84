"""`mixture_drift`: the sources' shares against their declared weights."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from exposure.ledger.intent import mixture_weights

from ..audits.database import RunDatabase, literal
from ..audits.result import Finding, finding
from .chance import binomial_tail

Weights = dict[str, float]

_ATTEMPTS = """
SELECT attempt, config, intent, forked_from, range(world_size) AS ranks,
       start_step + 1 AS first_step, last_step
FROM live_path JOIN (
    SELECT attempt, min(config) AS config, min(intent) AS intent, min(forked_from) AS forked_from
    FROM manifest GROUP BY attempt
) USING (attempt)
WHERE last_step > start_step ORDER BY number
"""
_DRAWN = """
SELECT source, sum(stop - start) AS tokens, sum((stop - start)::DOUBLE ** 2) AS squares,
       count(*) FILTER (start = 0) AS documents,
       (SELECT sum(sequences) FROM steps WHERE attempt = {attempt}) AS rows
FROM spans WHERE source IS NOT NULL AND attempt = {attempt} GROUP BY source
"""
_CHANCE = 5e-3  # by a bound that overstates it several times


def mixture_findings(
    run: RunDatabase, sources: Sequence[str], given: Weights | None
) -> Iterator[Finding]:
    """`given` overrules what each attempt declared. Weights may be of tokens or of documents."""
    attempts, weights, origin = run.rows(_ATTEMPTS), None, None
    for attempt in attempts:
        declared = given or _declared(attempt, sources) or weights
        steps = {name: attempt[name] for name in ("first_step", "last_step", "ranks")}
        if weights and declared and attempt["forked_from"] == origin and _differ(weights, declared):
            yield finding(
                "mixture_drift",
                "warning",
                f"The declared weights changed on resuming, at step {steps['first_step']:,}.",
                "If that was not meant, restore them. A loader that seeks by the number of samples "
                "also loses its place in each source when they change.",
                likely_cause="The configuration was edited between launches.",
                declared=declared,
                declared_before=weights,
                **steps,
            )
        weights, origin = declared, attempt["forked_from"]
        if weights and set(weights) <= set(sources):
            drawn = run.rows(_DRAWN.format(attempt=literal(attempt["attempt"])))
            if drawn and (drift := _drift(weights, drawn, len(attempts), steps)):
                yield drift


def _declared(attempt: Mapping[str, Any], sources: Sequence[str]) -> Weights | None:
    if weights := json.loads(attempt["intent"] or "{}").get("mixture"):
        return dict(weights)
    # `config` is the user's own, so its weights count only where they name the corpus's sources.
    weights = mixture_weights(json.loads(attempt["config"]).get("mixture"))
    return weights if weights and set(weights) <= set(sources) else None


def _differ(one: Weights, other: Weights) -> bool:
    return any(abs(one.get(name, 0) - other.get(name, 0)) > 1e-6 for name in {*one, *other})


def _drift(
    weights: Weights, drawn: list[dict[str, Any]], tests: int, steps: Mapping[str, Any]
) -> Finding | None:
    tokens, documents = ({r["source"]: r[by] for r in drawn} for by in ("tokens", "documents"))
    total = sum(tokens.values())
    samples = min(total**2 / sum(row["squares"] for row in drawn), drawn[0]["rows"])
    strays = _strays(weights, tokens, samples, tests)
    starts = sum(documents.values())
    if not strays or (starts >= samples / 20 and not _strays(weights, documents, starts, tests)):
        return None
    shares = {name: tokens.get(name, 0) / total for name in weights | tokens}
    worst = max(strays, key=lambda name: shares[name] - weights.get(name, 0))
    moved = round(sum(max(shares[name] - weights.get(name, 0), 0) for name in shares) * total)
    return finding(
        "mixture_drift",
        "error",
        f"In steps {steps['first_step']:,} to {steps['last_step']:,}, the source {worst} had "
        f"{shares[worst]:.1%} of the tokens, against a weight of {weights.get(worst, 0):.1%}.",
        "Check the weights that the loader was built with, and that no source ran out.",
        likely_cause="The blend was built with other weights, or a source was used up.",
        declared=weights,
        shares=shares,
        tokens=moved,
        share=moved / total,
        **steps,
    )


def _strays(weights: Weights, drawn: Mapping[str, int], samples: float, tests: int) -> list[str]:
    """The sources that are off by over a tenth and a point, and by more than chance."""
    strays = []
    for name in {**weights, **drawn}:
        share, weight = drawn.get(name, 0) / sum(drawn.values()), weights.get(name, 0.0)
        is_material = abs(share - weight) > max(0.1 * min(weight, 1 - weight), 0.01)
        if share < weight:
            share, weight = 1 - share, 1 - weight
        chance = binomial_tail(share * samples, samples, max(weight, 1e-9))
        if is_material and chance * tests < _CHANCE:
            strays.append(name)
    return strays
