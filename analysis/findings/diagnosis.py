"""Runs the loader checks in order. Each sets aside the repeats that it explains."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from exposure.kernels import Array
from exposure.ledger.intent import Intent

from ..audits.corpora import Summary
from ..audits.counts import spent_tokens
from ..audits.coverage import Coverage
from ..audits.database import RunDatabase
from ..audits.result import Finding
from .declared import Outcome, intent_findings
from .draws import Draws
from .duplicates import corpus_duplicates
from .early import early_repeats
from .histogram import Histogram
from .labels import label_findings
from .loading import Resume, load_draws
from .mixture import mixture_findings
from .order import same_order, stuck
from .passes import recorded_passes, uneven_ranks
from .replays import replays
from .resumes import joins
from .seen import Holdings, Seen
from .skips import skips
from .subsets import Subset, hot_finding, hot_subset, upweighted_source
from .topology import Repeats, repetition, topology
from .truncation import truncated, truncation
from .unseen import never_seen, short_pass, shortfall, unseen_keys

_STEP_SIZES = """
SELECT max(slots)::BIGINT AS slots, max(rows)::BIGINT AS rows, max(width)::BIGINT AS width,
       (SELECT arg_max(closed, number) FROM live_path) AS closed
FROM (
    SELECT sum(tokens + padding_tokens) AS slots, sum(sequences) AS rows,
           slots // greatest(rows, 1) AS width
    FROM steps GROUP BY step
)
"""


@dataclass
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)
    topology: str | None = None
    repetition: dict[str, Any] | None = None
    losses: dict[str, dict[str, int]] = field(default_factory=dict)  # by source


def diagnose(
    run: RunDatabase,
    corpora: Sequence[Summary],
    counts: Mapping[str, Any],
    coverage: Coverage | None,
    intent: Intent,
    has_gaps: bool,
) -> Diagnosis:
    """`coverage` is of input positions, and None where units are unknown or not to be trusted."""
    result, holdings, outcome = Diagnosis(), Holdings(run, corpora), None
    if not counts["D_total"]:
        return result
    copies_of = holdings.copies if holdings.knows_copies and coverage is not None else None
    if loaded := load_draws(run, counts, coverage is not None, copies_of):
        seen = None if coverage is None or not len(coverage.pieces) else Seen(coverage, holdings)
        checks = _Checks(run, counts, intent, seen, *loaded, has_gaps=has_gaps)
        outcome = checks.fill(result)
    result.findings += label_findings(run, counts["D_total"], spent_tokens(counts))
    if coverage is not None and len(holdings.sources) > 1:
        result.findings += mixture_findings(run, holdings.sources, intent.mixture)
    result.findings += uneven_ranks(run)
    result.findings += intent_findings(intent, outcome, holdings.sources)
    return result


class _Checks:
    def __init__(
        self,
        run: RunDatabase,
        counts: Mapping[str, Any],
        intent: Intent,
        seen: Seen | None,
        draws: Draws,
        resumes: list[Resume],
        has_gaps: bool,
    ) -> None:
        self.run, self.counts, self.intent, self.seen = run, counts, intent, seen
        self.draws, self.resumes, self.has_gaps = draws, resumes, has_gaps
        self.passes, self.step = recorded_passes(run), run.row(_STEP_SIZES)
        self.is_over = bool(self.step["closed"]) and run.scope.until_step is None
        self.doubt = sum(counts.get(f"{kind}_tokens", 0) for kind in ("unplaced", "unexplained"))
        self.doubt += counts.get("D_unique", 0) - counts.get("D_unique_low", 0) if seen else 0
        self.rounds: Histogram | None = None
        if seen is not None:
            self.rounds = Histogram.of_pieces(seen.rounds, seen.sizes)
        elif (counts["passages"] or {}).get("multiplicity"):
            self.rounds = Histogram.of(counts["passages"]["multiplicity"])
        self.cut = self.short = None
        if seen is not None and seen.lengths is not None:
            self.cut = truncated(seen, self.step["width"], self.step["rows"])
            self.short = shortfall(seen, self.cut, draws, self.step["slots"], self.doubt)

    def fill(self, result: Diagnosis) -> Outcome | None:
        draws, seen, rounds, found = self.draws, self.seen, self.rounds, result.findings
        hot, source = None, upweighted_source(seen)
        if rounds is not None:
            hot = hot_subset(rounds, seen, draws.frame.knows_copies, self.step["width"])
        if hot is not None and rounds is not None:
            is_hot = self._members(hot)
            found.append(hot_finding(hot, rounds, draws, is_hot, bool(self.intent.mixture)))
            draws = draws if is_hot.all() else draws.only(~is_hot)
        early, draws = early_repeats(draws, self.intent, source is None, self.passes)
        unseen = None if self.short is None else unseen_keys(self.short, draws)
        phases = np.zeros(0) if seen is None else seen.holdings.source_starts()
        resumed = list(joins(draws, self.resumes, self.passes, phases, unseen))
        replayed = list(replays(resumed))
        found += [*early, *(item for item, _ in replayed)]
        if replayed:
            draws = draws.only(~np.isin(np.arange(len(draws)), np.hstack([c for _, c in replayed])))
        if not self.intent.fixed_order:
            early += (is_stuck := list(stuck(draws, self.passes, unseen)))
            found += is_stuck or same_order(draws, self.passes)

        repeats = None
        if rounds is not None:
            repeats = Repeats(rounds, draws, seen, hot, source, bool(early), bool(replayed))
            result.topology = topology(repeats, self.step["width"])
            result.repetition = repetition(self.run, repeats, self.draws, result.topology)
            found += corpus_duplicates(repeats, result.topology)
        has_passes = result.topology != "with_replacement" and not self.intent.replacement
        is_vouched = any(known.dataset_size for known in self.passes) or draws.is_in_corpus_order
        has_passes &= is_vouched or draws.holds_repeats_back(unseen or 0)
        if not self.has_gaps:  # what the ledger lacks would pass for what the loader left out
            named = {item["resume_step"] for item, _ in replayed}
            unseen_tokens = 0 if self.short is None else int(self.short.tokens.sum())
            others = [join for join in resumed if join.resume.step not in named]
            skipped = list(skips(others, has_passes, unseen_tokens))
            found += skipped
            found += self._left_out(draws, has_passes, bool(replayed or skipped))
        result.losses = self._losses()
        return None if repeats is None else self._outcome(repeats, str(result.topology))

    def _members(self, hot: Subset) -> Array:
        draws = self.draws
        return np.asarray(np.bincount(draws.key)[draws.key] > (hot.least - 1) * draws.copies)

    def _left_out(self, draws: Draws, has_passes: bool, bad_resume: bool) -> Iterator[Finding]:
        seen, unseen, documents = self.seen, None, None
        if seen is not None and self.cut is not None and self.cut.any():
            yield truncation(seen, self.cut, draws)
        if seen is not None and self.short is not None and seen.holdings.summary:
            documents = seen.holdings.summary["documents"]
            if has_passes:
                unseen = never_seen(
                    seen,
                    self.short,
                    draws,
                    self.passes,
                    bad_resume,
                    self.is_over,
                    self.intent.epochs or 0,
                )
        if unseen is None or unseen["severity"] != "error":
            documents = documents if has_passes else None
            unseen = short_pass(self.passes, draws, documents, bad_resume) or unseen
        if unseen is not None:
            yield unseen

    def _losses(self) -> dict[str, dict[str, int]]:
        seen = self.seen
        if seen is None or seen.lengths is None or seen.holdings.summary is None:
            return {}
        drawn, missing = (seen.by_source(v).tolist() for v in (seen.lengths, seen.missing))
        return {
            name: {"dropped_tokens": known["unique_tokens"] - size, "truncated_tokens": cut}
            for (name, known), size, cut in zip(
                seen.holdings.summary["sources"].items(), drawn, missing, strict=True
            )
        }

    def _outcome(self, repeats: Repeats, shape: str) -> Outcome:
        seen, draws, passes = self.seen, self.draws, None
        if seen is not None and seen.holdings.summary is not None:
            size = seen.holdings.summary["tokens"]
            if self.cut is not None:
                size -= np.dot(np.where(self.cut, seen.missing, seen.end_tokens), seen.copies)
            passes = float(seen.units("tokens").sum() / size)
        sizes = {known.dataset_size for known in self.passes}
        if (
            len(sizes) == 1
            and (size := sizes.pop())
            and draws.per_row == 1
            and shape != "duplicates"
        ):
            passes = self.counts["sequences"] / size
        return Outcome(
            is_shuffled=draws.holds_repeats_back(0),
            samples=draws.rows(draws.repeats),
            topology=shape,
            rounds=repeats.rounds,
            passes=passes,
            knows_copies=draws.frame.knows_copies,
            repeats_are_the_datas=repeats.may_be_the_datas(shape),
            spare_tokens=(draws.frame.ranks - 1) * self.step["width"] + self.doubt,
            spare_passes=draws.allowance / len(draws.firsts),
            is_over=self.is_over,
        )
