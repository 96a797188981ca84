"""`never_seen`: data that the loader should have reached by now, and did not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from exposure.kernels import Array

from ..audits.result import Finding, Severity, finding
from .draws import Draws
from .passes import Pass
from .seen import Seen

_MATERIAL = 0.01  # of a source
_SHARDED_TWICE = (
    "The data is divided among the ranks twice, as when a loader that already has a "
    "DistributedSampler goes through accelerator.prepare."
)
_SHARD_ONCE = "Divide it once: give the framework a loader that is not yet sharded."
_LOST_PLACE, _MEND = "The loader lost its place when the run resumed.", "Mend the resume."
_LEFT_OUT = "A filter, a subset or a sampler leaves data out, or the index holds more than the run."
_INDEX_LESS = "Check what the loader drops. If it is meant to, index only what it should read."


@dataclass(frozen=True)
class Shortfall:
    """By source: what was neither trained on nor cut off, and what a healthy loader may miss."""

    tokens: Array
    documents: Array
    is_material: Array
    sizes: Array
    spare: int  # tokens, over all sources


def shortfall(seen: Seen, cut: Array, draws: Draws, step_slots: int, doubt: int) -> Shortfall:
    assert seen.holdings.summary is not None
    sources = seen.holdings.summary["sources"].values()
    sizes, units = (np.array([s[name] for s in sources]) for name in ("unique_tokens", "units"))
    explained = seen.units("unique_tokens") + np.where(cut, seen.missing, seen.end_tokens)
    tokens = sizes - seen.by_source(explained)
    documents = units - seen.by_source(np.ones(len(cut)))
    # `drop_last` takes less than a step, and what has no certain place may be any of the rest.
    spare_tokens = step_slots + draws.frame.lost_tokens + doubt
    spare_documents = draws.allowance / draws.frame.rate + doubt / seen.units("tokens").mean()
    is_beyond = documents.sum() > spare_documents and not _splits_documents(seen, cut)
    is_beyond |= tokens.sum() > spare_tokens and not cut.any()  # a dropped row may be long
    return Shortfall(
        tokens, documents, is_beyond & (tokens > _MATERIAL * sizes), sizes, spare_tokens
    )


def _splits_documents(seen: Seen, cut: Array) -> bool:
    return bool(((seen.missing > seen.end_tokens) & ~cut).any())


def never_seen(
    seen: Seen,
    short: Shortfall,
    draws: Draws,
    passes: Sequence[Pass],
    bad_resume: bool,
    is_over: bool,
    epochs: float,
) -> Finding | None:
    """`draws` lack the repeats that faults explain. `epochs` are those declared, or 0."""
    summary, ranks = seen.holdings.summary, draws.frame.ranks
    assert summary is not None
    trained = seen.by_source(seen.units("tokens"))
    touched = seen.by_source(seen.units("unique_tokens") * seen.copies)
    went_round = (trained >= np.maximum(1.25 * touched, 1)) & (len(draws.pass_starts) > 1)
    went_round |= (trained == 0) & went_round[trained > 0].all()
    has_ended = bool(passes and passes[-1].ended)
    drew_a_pass = is_over and trained.sum() + short.spare >= touched.sum() + short.tokens.sum()
    seen_share = 1 - short.tokens.sum() / short.sizes.sum()
    leaves_holes = draws.is_in_corpus_order and _leaves_holes(seen, draws)

    severity: Severity = "warning"
    cause, fix, faulty = _LEFT_OUT, _INDEX_LESS, short.is_material
    if bad_resume and (has_ended or drew_a_pass or went_round.any()) and short.documents.any():
        severity, faulty = "error", faulty if went_round.any() else short.documents > 0
        cause, fix = _LOST_PLACE, _MEND
    elif (has_ended or leaves_holes or went_round.all()) and (
        _is_one_part(seen_share, ranks, 0.15) and faulty.any()
    ):
        severity, cause, fix = "error", _SHARDED_TWICE, _SHARD_ONCE
    elif _gives_its_dataset(passes, draws):
        severity = "info"
        cause = "The loader gave all of its dataset, which is only a part of the index."
    elif is_over and epochs >= 1:
        severity = "error"
    elif (faulty & went_round).any():
        faulty = faulty & went_round
    elif has_ended and not leaves_holes:
        severity = "info"  # a run may stop where one of several loaders does
    elif not leaves_holes:
        return None
    if not faulty.any():
        return None
    tokens, documents = int(short.tokens[faulty].sum()), int(short.documents[faulty].sum())
    share = tokens / summary["unique_tokens"]
    by_source = zip(summary["sources"], (short.tokens * faulty).tolist(), strict=True)
    return finding(
        "never_seen",
        severity,
        f"{share:.1%} of the corpus was never trained on ({documents:,} of {summary['units']:,} "
        "documents), and the loader has left it behind.",
        fix,
        likely_cause=cause,
        documents=documents,
        tokens=tokens,
        share=share,
        **draws.whereabouts(),
        sources={name: missed for name, missed in by_source if missed},
        wasted_share=0.0,
    )


def _gives_its_dataset(passes: Sequence[Pass], draws: Draws) -> bool:
    spare = draws.allowance / draws.frame.rate
    return any(p.ended and p.dataset_size and p.rows + spare >= p.dataset_size for p in passes)


def unseen_keys(short: Shortfall, draws: Draws) -> float:
    """The draws that the rest of the corpus would give."""
    by_tokens = short.tokens.sum() / max(short.sizes.sum() - short.tokens.sum(), 1)
    if draws.per_row == 1 and short.documents.any() and (draws.start == 0).all():
        return float(short.documents.sum() * draws.frame.rate)
    return float(by_tokens * len(draws.firsts))


def _leaves_holes(seen: Seen, draws: Draws) -> bool:
    """Whether a run in the corpus's order keeps passing documents by."""
    assert seen.holdings.summary is not None
    units = np.sort(seen.units("unit"))
    spare = seen.holdings.summary["documents"] - seen.holdings.summary["units"]  # later copies
    gaps = np.diff(units) - 1
    # The widest gaps lie between the shards that ranks and workers are partway through.
    small = np.sort(gaps[gaps > 0])[: -8 * draws.frame.ranks or None]
    enough = max(0.05 * len(units), draws.allowance / draws.frame.rate)
    is_striped = np.count_nonzero(gaps) - spare >= max(len(units) / 8, 3)
    return bool(small.sum() - spare > enough or is_striped)


def short_pass(
    passes: Sequence[Pass], draws: Draws, documents: int | None, bad_resume: bool
) -> Finding | None:
    """A loader that ran out with much of its dataset, or of the corpus, still to give."""
    for whole in (known for known in passes if known.ended):
        after_resume = whole.is_resumed and bad_resume and len(draws.pass_starts) == 1
        first_step = 0 if after_resume else whole.first_step
        within = slice(draws.first_of(first_step), draws.first_of(whole.last_step + 1))
        drawn = round(np.count_nonzero(draws.start[within] == 0) / draws.frame.rate)
        in_step = whole.rows / (whole.last_step - whole.first_step + 1)
        if drawn and after_resume and whole.dataset_size and draws.per_row == 1:
            if whole.dataset_size - drawn >= in_step:
                return _ran_out(draws, within, drawn, whole.dataset_size, _LOST_PLACE, _MEND)
        elif drawn and not whole.is_resumed:
            drawn = max(drawn, whole.rows)
            for size in filter(None, (whole.dataset_size, documents)):
                tolerance = 0.03 + in_step / size / 2
                if size - drawn > in_step and _is_one_part(drawn / size, whole.ranks, tolerance):
                    return _ran_out(draws, within, drawn, size, _SHARDED_TWICE, _SHARD_ONCE)
    return None


def _ran_out(draws: Draws, within: slice, drawn: int, size: int, cause: str, fix: str) -> Finding:
    where = draws.whereabouts(within)
    return finding(
        "never_seen",
        "error",
        f"The loader ran out at step {where['last_step']:,}, after {drawn:,} of {size:,} examples.",
        fix,
        likely_cause=cause,
        documents=size - drawn,
        tokens=round(float(draws.tokens[within].sum()) * (size / drawn - 1)),
        share=1 - drawn / size,
        wasted_share=0.0,
        sampled=True,
        **where,
    )


def _is_one_part(share: float, ranks: int, tolerance: float) -> bool:
    parts = (parts for parts in range(2, ranks + 1) if ranks % parts == 0)
    return any(abs(share * part - 1) <= tolerance for part in parts)
