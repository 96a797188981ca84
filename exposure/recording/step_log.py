"""Collects finished steps and commits them to the ledger as Arrow batches."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ..corpus.corpus import Corpus
from ..errors import warn
from ..heldout.watch import HeldOutWatch
from ..ledger.schema import LABEL_COUNTS, STEP_COUNTS, TABLES
from ..ledger.writer import LedgerWriter
from ..lineage.digest import Digest
from ..sketch.sketch import Sketch
from .late import Number
from .launch import SilentWriter
from .live import LiveFigures
from .loader import Pass
from .piece_columns import StepMatches, StepPieces, match_batch, piece_batch, writer_batch
from .updates import Update

Writer = LedgerWriter | SilentWriter


@dataclass
class Outcome:
    digests: list[Digest]
    skipped: bool
    loss: float | None
    pass_index: int | None


class StepLog:
    def __init__(
        self,
        writer: Writer,
        sketch: Sketch,
        corpus: Corpus | None,
        heldout: HeldOutWatch | None,
    ) -> None:
        self._sketch, self._corpus, self._heldout = sketch, corpus, heldout
        self._matches: list[StepMatches] = []
        self._rows: dict[str, list[dict[str, Any]]] = {
            table: [] for table in ("steps", "evals", "passes", "label_counts")
        }
        self._pieces: dict[str, list[StepPieces]] = {"spans": [], "segments": []}
        self._time, self._waited = time.time(), 0.0
        self.live = LiveFigures(sketch)
        self._warned: set[str] = set()
        self.writer = writer
        self.begin(writer)
        self._describe_heldout()

    def begin(self, writer: Writer) -> None:
        self.step: int = writer.manifest["start_step"]
        if writer is self.writer:
            return
        self.writer = writer
        self._sketch.restart()
        self.live = LiveFigures(self._sketch)
        self._describe_heldout()

    def add_update(self, update: Update, outcome: Outcome) -> None:
        if not outcome.digests and not outcome.skipped:
            self._warn_once(
                "blind",
                f"Step {update.step} updated the model, but the recorder saw no batch for it. Call "
                "the module given as model= (not its .forward, nor a part of it), wrap the "
                "loader, or call rec.observe(batch).",
            )
        self._add_step(
            update.step,
            outcome.digests,
            status="skipped" if outcome.skipped else "applied",
            time=int(update.time * 1e6),
            seconds=update.time - self._time,
            wait_seconds=update.waited - self._waited,
            lr=None if update.lr is None else float(update.lr),
            loss=outcome.loss,
            pass_index=outcome.pass_index,
        )
        self.step, self._time, self._waited = update.step, update.time, update.waited
        applied = [] if outcome.skipped else outcome.digests
        self._sketch.add(update.step, [digest.drawn for digest in applied])
        self.live.add(applied)
        if labelled := [d.label_counts for d in applied if d.label_counts is not None]:
            sums = dict(zip(LABEL_COUNTS, map(sum, zip(*labelled, strict=True)), strict=True))
            self._rows["label_counts"].append({"step": update.step, **self._who(), **sums})
        for number, digest in enumerate(outcome.digests):
            for table, pieces in (("spans", digest.spans), ("segments", digest.segments)):
                if pieces is not None:
                    self._pieces[table].append((update.step, not outcome.skipped, number, pieces))
            if (matches := digest.heldout_matches) is not None:
                self._matches.append((update.step, not outcome.skipped, number, matches))

    def add_unstepped(self, step: int, digests: list[Digest]) -> None:
        if digests:
            self._add_step(step, digests, status="unstepped", time=int(time.time() * 1e6))

    def add_eval(self, step: int, name: str, loss: Number, when: float) -> None:
        row = {"step": step, "name": name, "loss": float(loss), "time": int(when * 1e6)}
        self._rows["evals"].append(row | self._who())

    def add_pass(self, step: int, loader_pass: Pass, ended: bool) -> None:
        row = {"pass_index": loader_pass.index, **loader_pass.sampling._asdict()}
        self._rows["passes"].append({"step": step, "ended": ended, **self._who(), **row})

    def commit(self, durable: bool = False) -> None:
        rows, self._rows = self._rows, {table: [] for table in self._rows}
        pieces, self._pieces = self._pieces, {table: [] for table in self._pieces}
        batches = {t: pa.RecordBatch.from_pylist(r, TABLES[t]) for t, r in rows.items() if r}
        batches |= {t: piece_batch(t, p, self._who(), self._corpus) for t, p in pieces.items() if p}
        matches, self._matches = self._matches, []
        if matches:
            batches["heldout_matches"] = match_batch(matches, self._who())
        # A checkpoint may become the end of the model, so its counts must be whole.
        for table, columns in self._sketch.take(self.step if durable else None).items():
            batches[table] = writer_batch(table, columns, self._who())
        if (suspected := self._sketch.joins.delimiter) != self.writer.manifest.get(
            "suspected_eos_id"
        ):
            self.writer.amend_manifest(suspected_eos_id=suspected)
        self.writer.commit(batches, durable=durable)

    def close(self) -> None:
        self.commit(durable=True)
        self.writer.close(self.step)

    def _describe_heldout(self) -> None:
        if self._heldout is not None and self.writer.id.rank == 0:
            items = writer_batch("heldout_items", self._heldout.items(), self._who())
            self.writer.commit({"heldout_items": items})

    def _who(self) -> dict[str, Any]:
        return {"attempt": self.writer.id.attempt, "rank": self.writer.id.rank}

    def _add_step(self, step: int, digests: list[Digest], **columns: Any) -> None:
        counts = Counter(dict.fromkeys(STEP_COUNTS, 0))
        for digest in digests:
            counts.update(digest.counts)
            if digest.error is not None:
                message = f"A batch of step {step} is not fully recorded. {digest.error}"
                self._warn_once(f"unread {digest.counts['unread_batches']}", message)
        notes = sorted({note.value for digest in digests for note in digest.notes})
        self._rows["steps"].append(
            {"step": step, "notes": notes, **self._who(), **counts, **columns}
        )

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned and not isinstance(self.writer, SilentWriter):
            self._warned.add(kind)
            warn(message)
