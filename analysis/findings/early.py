"""Data that came again before its pass was over: `early_repeat` and `rank_overlap`."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from exposure.kernels import Array
from exposure.ledger.intent import Intent

from ..audits.result import Finding, Severity, finding
from .draws import Draws
from .passes import Pass
from .patterns import all_several_times, are_windows, echoes, on_other_ranks

_NEIGHBOURS = 2  # batches

_BY_WORKER = "Divide an IterableDataset by torch.utils.data.get_worker_info()"
_KINDS: dict[str, tuple[Severity, str, str]] = {
    "workers": (
        "error",
        "Every DataLoader worker reads the whole dataset, or has the same random state.",
        f"{_BY_WORKER}, and seed its random generators from the worker's seed.",
    ),
    "mixed": (
        "error",
        "Every worker reads the whole dataset in its own order, or it is shuffled after repeating.",
        f"{_BY_WORKER}, and shuffle before repeating. If it is meant, declare the epochs.",
    ),
    "cycled": (
        "error",
        "Shards are read more than once, or a part of the data is cycled beside the rest.",
        "Check the list of files, and how it is divided. If it is meant, declare the epochs.",
    ),
    "windows": (
        "warning",
        "Rows seem to be windows that overlap, so each position is in several.",
        "Move each window on by its whole length, or declare the epochs that this amounts to.",
    ),
}


def early_repeats(
    draws: Draws, intent: Intent, even_sources: bool, passes: Sequence[Pass]
) -> tuple[list[Finding], Draws]:
    """The findings, and the draws without the repeats that they explain."""
    across = partial(on_other_ranks, pass_steps=[known.first_step for known in passes])
    tests: list[Callable[[Draws], Array | None]] = [echoes, echoes, across]
    is_one_pass = len(passes) < 2 or draws.first_of(passes[1].first_step) >= draws.opening
    if even_sources and is_one_pass:
        tests.append(all_several_times)
    found: dict[str, Array] = {}
    left, numbers = draws, np.arange(len(draws))
    for test in tests:
        if (chosen := test(left)) is None or not chosen.any():
            continue
        sources = left.previous[chosen]
        if test is not across and are_windows(left, np.flatnonzero(chosen)):
            kind = "windows"
        elif test is across or np.mean(left.rank[sources] != left.rank[chosen]) > 0.9:
            kind = "ranks"
        elif test is all_several_times:
            kind = "mixed"
        elif np.median(left.batch[chosen] - left.batch[sources]) <= _NEIGHBOURS:
            kind = "workers"
        elif even_sources:
            kind = "cycled"
        else:  # a small source in a fixed blend
            continue
        found[kind] = np.union1d(found.get(kind, numbers[:0]), numbers[chosen])
        left, numbers = left.only(~chosen), numbers[~chosen]
    findings = [_rank_overlap(draws, found.pop("ranks"))] if "ranks" in found else []
    if found:
        kind = next(iter(found))
        severity, cause, fix = _KINDS[kind]
        if kind != "workers" and (intent.epochs or 0) >= len(draws) / len(draws.firsts) - 0.05:
            severity = "info"
        findings.append(
            _early_repeat(draws, np.sort(np.hstack([*found.values()])), severity, cause, fix)
        )
    return findings, left


def _rank_overlap(draws: Draws, chosen: Array) -> Finding:
    evidence = draws.evidence(chosen)
    evidence["ranks"] = np.union1d(evidence["ranks"], draws.rank[draws.previous[chosen]]).tolist()
    return finding(
        "rank_overlap",
        "error",
        f"{len(evidence['ranks']):,} ranks trained on the same data: {evidence['share']:.0%} of "
        "the tokens had already gone to another rank in that pass.",
        "Give each rank its own shard, with DistributedSampler or split_dataset_by_node. If these "
        "ranks share a batch on purpose, as tensor-parallel peers do, pass mesh= to the recorder.",
        likely_cause="The dataset is not divided among the ranks, or they share one random seed.",
        **evidence,
    )


def _early_repeat(draws: Draws, chosen: Array, severity: Severity, cause: str, fix: str) -> Finding:
    evidence = draws.evidence(chosen)
    distance = int(np.median(draws.batch[chosen] - draws.batch[draws.previous[chosen]]))
    when = {0: "in the same batch", 1: "one batch later"}.get(
        distance, f"{distance:,} batches later"
    )
    return finding(
        "early_repeat",
        severity,
        f"{evidence['share']:.0%} of the tokens are repeats that came before the pass was over, "
        f"typically {when}.",
        fix,
        likely_cause=cause,
        batches_later=distance,
        **evidence,
    )
