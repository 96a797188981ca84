"""The run's manifest: what was trained, with which settings, in which attempts."""

import json
from typing import Any

from .database import RunDatabase

_MODEL = (
    "n_params",
    "active_params",
    "flops_per_token",
    "vocab_size",
    "eos_id",
    "bos_id",
    "pad_id",
)
_HASHES = ("tokenizer", "corpus", "canonicalisation", "mixture", "heldout")


def run_manifest(run: RunDatabase) -> dict[str, Any]:
    latest = run.row(
        "SELECT raw.* FROM raw_manifest AS raw LEFT JOIN live_path USING (attempt) "
        "ORDER BY number DESC NULLS LAST, ordinal DESC, rank LIMIT 1"
    )
    fork = run.row("SELECT arg_max(forked_from, ordinal) AS origin FROM raw_manifest")
    return {
        "format_version": latest["format_version"],
        "exposure_version": latest["exposure_version"],
        "model": {"name": latest["model"], **{name: latest[name] for name in _MODEL}},
        "hashes": {name: latest[f"{name}_hash"] for name in _HASHES},
        "corpus": json.loads(latest["corpus"] or "null"),
        "forked_from": json.loads(fork["origin"] or "null"),
        "config": json.loads(latest["config"]),
        "attempts": run.rows(
            """
            SELECT attempt, parent, known.world_size, known.start_step, known.last_step,
                   live.attempt IS NOT NULL AS live, known.closed,
                   strftime(started, '%Y-%m-%dT%H:%M:%SZ') AS started
            FROM attempts AS known LEFT JOIN live_path AS live USING (attempt)
            ORDER BY known.number
            """
        ),
    }
