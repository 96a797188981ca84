"""Reduces a micro-batch to what the ledger keeps of it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import ExposureError
from ..hashing import content_hash
from ..kernels import ABSENT, Array
from ..ledger.notes import Note
from ..sketch.keeper import load_pruning
from ..sketch.sketch import Drawn, Sketch
from .batch import IGNORED, ExampleBatch, Layout, Spans, TokenBatch
from .declared import declared_pieces, example_pieces
from .label_counts import LabelCounter
from .labels import LabelReader, Reading
from .padding import PaddingWatch, mask_from_pad_id
from .pieces import Pieces, segment_pieces
from .rows import FED, NEXT_TOKEN, NO_TERMS, TARGET, Rows, scan_rows
from .wholeness import CUT, TRUSTED, WHOLE, RowJudge

# From rows, their width, and whether their tokens are certain, to their spans in a corpus.
Align = Callable[[Rows, int, bool], Pieces]
Columns = dict[str, Array]
# From rows to the stretches of them that stand in held-out items.
Scan = Callable[[Rows], Columns | None]


@dataclass(frozen=True)
class Conventions:
    """What the user or the model says about the tokens. -1 is an id that is not known."""

    eos_id: int = -1
    bos_id: int = -1
    pad_id: int = -1
    ignore_index: int = IGNORED
    layout: Layout | None = None
    identity: str | None = None

    @property
    def special_ids(self) -> tuple[int, int, int]:
        return self.eos_id, self.bos_id, self.pad_id

    @property
    def pad_is_delimiter(self) -> bool:
        return self.pad_id >= 0 and self.pad_id in (self.eos_id, self.bos_id)


@dataclass
class Digest:
    counts: Counter[str]  # by the names in schema.STEP_COUNTS
    notes: set[Note] = field(default_factory=set)
    spans: Pieces | None = None
    segments: Pieces | None = None
    drawn: Drawn | None = None
    heldout_matches: Columns | None = None
    label_counts: tuple[int, ...] | None = None
    error: Exception | None = None  # why the batch, or only its spans, could not be read

    @classmethod
    def unread(cls, error: Exception) -> "Digest":
        return cls(Counter(micro_batches=1, unread_batches=1), error=error)


class Digester:
    """Serves one run: it learns the label layout and the delimiters as batches pass."""

    def __init__(
        self,
        conventions: Conventions,
        sketch: Sketch,
        align: Align | None = None,
        scan: Scan | None = None,
    ) -> None:
        self._conventions, self._sketch, self._align, self._scan = conventions, sketch, align, scan
        self._labels = LabelReader(conventions.pad_id)
        self._judge = RowJudge(conventions.eos_id, conventions.bos_id)
        self._padding = PaddingWatch(conventions.pad_id)
        self._label_counter = LabelCounter(conventions.eos_id)
        self._kind: type | None = None

    def memory(self) -> list[Any]:
        """What it has learned of the run's batches, which holds for every rank."""
        return [self._judge.memory(), self._sketch.memory()]

    def recall(self, memory: list[Any]) -> None:
        self._judge.recall(memory[0])
        self._sketch.recall(memory[1])

    def digest(self, batch: TokenBatch | ExampleBatch) -> Digest:
        self._kind = self._kind or type(batch)
        if not isinstance(batch, self._kind):
            raise ExposureError(
                "This run has both token batches and batches that are not tokens, and their counts "
                "cannot be added. Pass identity='example' to count every row as one example."
            )
        if (self._align or self._scan) and not isinstance(batch, TokenBatch):
            option = "corpus" if self._align else "heldout"
            raise ExposureError(
                f"{option} is given, but this batch is not tokens. Leave {option} out, or pass "
                "read_batch= to pick out its input_ids."
            )
        return self._tokens(batch) if isinstance(batch, TokenBatch) else _examples(batch)

    def _tokens(self, batch: TokenBatch) -> Digest:
        notes = set(batch.notes)
        ids, labels, terms, reading = self._loss_terms(batch, notes)
        positions = ABSENT if batch.position_ids is None else batch.position_ids
        rows = scan_rows(
            ids,
            labels,
            self._mask(batch, ids, labels, positions, notes),
            positions,
            terms,
            batch.fed,
            reading.seamless,
            -1 if self._conventions.pad_is_delimiter else self._conventions.pad_id,
        )
        verdicts = self._verdicts(batch, rows, positions, reading)
        tally = np.bincount(verdicts, minlength=CUT + 1).tolist()
        if tally[TRUSTED]:
            notes.add(Note.PACKING_TRUSTED)
        counts = Counter(
            micro_batches=1,
            sequences=len(ids),
            tokens=rows.fed_tokens,
            loss_tokens=rows.loss_terms if batch.row_terms is None else int(batch.row_terms.sum()),
            padding_tokens=len(ids) * batch.fed - rows.fed_tokens,
            padding_loss_tokens=rows.padding_terms,
            whole_rows=tally[WHOLE] + tally[TRUSTED],
            cut_rows=tally[CUT],
        )
        certain = (verdicts != CUT) & batch.certain
        segments = segment_pieces(rows, certain, reading.related)
        drawn = self._sketch.draw(rows, ids.shape, verdicts, segments.unit)
        digest = Digest(counts, notes, segments=segments, drawn=drawn)
        if labels.size and reading.related and reading.layout != Layout.MASKED:
            digest.label_counts = self._label_counter.count(
                batch, labels, reading.layout, segments, verdicts
            )
        if self._scan is not None:
            digest.heldout_matches = self._scan(rows)
        if batch.spans is not None:
            counts["declared_rows"] = len(ids)
            _declare(digest, batch, batch.spans, rows.flags, rows.row_edges)
        elif self._align is not None:
            counts["aligned_rows"] = len(ids)
            digest.spans = self._align(rows, ids.shape[1], batch.certain)
        return digest

    def _loss_terms(self, batch: TokenBatch, notes: set[Note]) -> tuple[Array, Array, int, Reading]:
        """Inputs with masks restored, labels that are negative outside the loss, and their kind."""
        ids, labels = batch.ids, batch.labels
        reading = Reading(Layout.UNSHIFTED, related=True, seamless=True)
        if batch.row_terms is not None:
            return ids, ABSENT, NO_TERMS, reading
        if labels is None:
            notes.add(Note.NEXT_TOKEN_LOSS)
            if batch.loss_mask is None:
                return ids, ABSENT, NEXT_TOKEN, reading
            labels = ids
        else:
            if self._conventions.ignore_index >= 0:
                labels = _ignore(labels, labels == self._conventions.ignore_index)
            if self._conventions.layout is not None:
                batch.layout, batch.layout_known = self._conventions.layout, True
            reading = self._labels.read(batch, labels)
            if not reading.related:
                notes.add(Note.UNRELATED_LABELS)
            if reading.layout == Layout.MASKED:
                ids = np.where(labels >= 0, labels, ids)
        if batch.loss_mask is not None:
            labels = _ignore(labels, batch.loss_mask == 0)
        return ids, labels, int(reading.layout), reading

    def _mask(
        self, batch: TokenBatch, ids: Array, labels: Array, positions: Array, notes: set[Note]
    ) -> Array:
        if batch.attention_mask is not None:
            return batch.attention_mask
        pad_id, is_delimiter = self._conventions.pad_id, self._conventions.pad_is_delimiter
        if pad_id >= 0:
            mask = mask_from_pad_id(ids, labels, positions, pad_id, is_delimiter)
            if not mask.all():
                if is_delimiter and not labels.size:
                    notes.add(Note.PAD_IS_DELIMITER)
                return mask
        if self._padding.looks_padded(ids, labels):
            notes.add(Note.UNMARKED_PADDING)
        return ABSENT

    def _verdicts(self, batch: TokenBatch, rows: Rows, positions: Array, reading: Reading) -> Array:
        identity = self._conventions.identity
        if identity is not None or Note.UNHASHED_INPUTS in batch.notes:
            return np.full(len(batch.ids), WHOLE if identity == "document" else CUT, np.int8)
        causal = reading.layout != Layout.MASKED
        return self._judge.judge(rows, batch.ids.shape[1], positions, causal)


def load_kernels(align: Align | None) -> None:
    """Compile or load every kernel now. On the worker, that could race a DataLoader's fork."""
    ids = np.ones((1, 2), np.int32)
    content_hash(ids.ravel())
    sketch = Sketch(-1, -1, None, None, 1)
    digest = Digester(Conventions(pad_id=0), sketch, align).digest(TokenBatch(ids, 2, labels=ids))
    PaddingWatch(pad_id=1).looks_padded(ids, ids)
    sketch.add(1, [digest.drawn])
    sketch.take()
    load_pruning()


def _examples(batch: ExampleBatch) -> Digest:
    size = batch.size
    counts = Counter(
        micro_batches=1, sequences=size, tokens=size, loss_tokens=size, example_rows=size
    )
    digest = Digest(counts, set(batch.notes))
    if batch.units is not None:
        digest.spans = example_pieces(batch, batch.units)
    elif batch.spans is not None:
        flags = np.full(size, FED | TARGET, np.uint8)
        _declare(digest, batch, batch.spans, flags, np.arange(size + 1))
    return digest


def _declare(
    digest: Digest, batch: TokenBatch | ExampleBatch, spans: Spans, flags: Array, edges: Array
) -> None:
    """Wrong spans cost a batch its identity, not its counts."""
    try:
        digest.spans = declared_pieces(spans, flags, edges, batch.certain)
    except ExposureError as error:
        digest.notes.add(Note.BAD_SPANS)
        digest.error = error


def _ignore(labels: Array, where: Array) -> Array:
    return np.where(where, np.int32(IGNORED), labels)
