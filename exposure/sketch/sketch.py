"""One rank's sketch: from micro-batches to the rows of `passages` and `sampled_rows`."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..corpus.keys import ROLL
from ..kernels import Array
from ..lineage.rows import Rows
from .design import (
    EVERY_HASH,
    MOST_ODDS,
    SAMPLED_ROWS,
    SIZES,
    WINDOW,
    Sample,
    credit,
    edge_gram,
    is_short,
)
from .framing import EdgeJudge, choose_window, delimiters
from .joins import JoinWatch
from .keeper import Keeper, Kept
from .windows import PASSAGE, ROW, UNCUT, Settings, draw

# Among more ranks than this, each keeps a quarter as much: together they still hold enough.
_FEW_RANKS = 8
_MOST_WAITING = 1 << 20  # passages drawn for one update, before the rate falls to save memory
_STORED_BITS = 32  # among 65,536 hashes, about one pair is then alike
_ADMIT_AT = 1 << 16
_SAMPLE_NAMES = pa.array([sample.value for sample in Sample])


class Drawn(NamedTuple):
    passages: Array
    edges: Array
    rows: Array
    ceiling: int  # no threshold may stay above this once the batch is added


class Sketch:
    def __init__(
        self, eos_id: int, bos_id: int, identity: str | None, window: int | None, world_size: int
    ) -> None:
        self._ids, self._judge = delimiters(eos_id, bos_id), EdgeJudge(identity)
        self._window, self._share = window, 1 if world_size <= _FEW_RANKS else 4
        self.restart()

    def restart(self) -> None:
        """An attempt starts from nothing, as what came before it may be rolled back."""
        self._keepers = {
            sample: Keeper(
                size // self._share,
                PASSAGE,
                counts=sample in (Sample.COUNTED, Sample.HOT),
                gated=sample == Sample.HOT,
            )
            for sample, size in SIZES.items()
        }
        # At this rate every document's last window is a candidate.
        self._keepers[Sample.HOT].threshold //= WINDOW
        self._rows = Keeper(SAMPLED_ROWS // self._share, ROW)
        self.joins = JoinWatch()
        self._waiting: list[tuple[int, Drawn]] = []
        self._kept: dict[Sample, list[Kept]] = {sample: [] for sample in Sample}
        self._kept_rows: list[Kept] = []
        self._open_tokens = self._waiting_passages = 0
        self._short_lead = 0  # tokens in rows that are cut too short, less those in the others

    def memory(self) -> list[Any]:
        return [self._window, self._judge.memory()]

    def recall(self, memory: list[Any]) -> None:
        self._window = self._window or memory[0]
        self._judge.recall(memory[1])

    def draw(
        self, rows: Rows, shape: tuple[int, ...], verdicts: Array, segment_hashes: Array
    ) -> Drawn | None:
        """Changes no sample, because the batch may never be part of an update."""
        if not rows.fed_tokens:
            return None
        window = self._window = self._window or choose_window(rows, shape)
        ceiling = EVERY_HASH * _MOST_WAITING // max(self._open_tokens, _MOST_WAITING)
        self._open_tokens += rows.fed_tokens
        distinct, _, hot, edge = (keeper.threshold for keeper in self._keepers.values())
        settings = Settings(
            window,
            np.uint64(pow(int(ROLL), window, 1 << 64)),
            edge_gram(window),
            *self._ids,
            np.uint64(min(max(distinct, hot), ceiling)),
            np.uint64(min(edge, ceiling)),
        )
        kinds = self._judge.judge(rows, shape[1], verdicts)
        return Drawn(*draw(rows, segment_hashes, kinds, settings), ceiling)

    def add(self, step: int, batches: list[Drawn | None]) -> None:
        """The batches of one update; none if it was skipped."""
        self._open_tokens = 0
        for drawn in filter(None, batches):
            self._waiting.append((step, drawn))
            self._waiting_passages += len(drawn.passages)
        if self._waiting_passages > _ADMIT_AT:
            self._admit()

    def take(self, settle_at: int | None = None) -> dict[str, dict[str, Any]]:
        """Columns by table. With `settle_at`, counts are exact up to that step, the latest."""
        self._admit()
        if settle_at is not None:
            for sample, keeper in self._keepers.items():
                self._kept[sample] += keeper.settle(settle_at)
        by_sample, self._kept = self._kept, {sample: [] for sample in Sample}
        rows, self._kept_rows = self._kept_rows, []
        tables = {}
        if passages := [kept for parts in by_sample.values() for kept in parts]:
            sizes = [sum(len(kept.steps) for kept in parts) for parts in by_sample.values()]
            times = np.concatenate([kept.times for kept in passages])
            tables["passages"] = columns = self._columns(passages)
            del columns["last"], columns["follows"], columns["place"]
            offsets = columns["row_offset"]
            columns["row_offset"] = pa.array(offsets, mask=offsets == UNCUT)
            columns["sample"] = _SAMPLE_NAMES.take(np.repeat(np.arange(len(sizes)), sizes))
            columns["times"] = pa.array(times, mask=times == 0)
        if rows:
            tables["sampled_rows"] = columns = self._columns(rows)
            columns["cut"] = columns.pop("row_offset") != UNCUT
            columns["window_size"] = np.full(len(columns["cut"]), self._window, np.int32)
        return tables

    def repetition(self) -> float | None:
        """This rank's tokens over its unique ones, without the audit's checks."""
        self._admit()
        counted = self._keepers[Sample.COUNTED]
        passages, offsets, seen = counted.held()
        if not len(passages) or self._short_lead > 0:
            return None
        tokens = np.maximum(passages["weight"], EVERY_HASH / counted.threshold)
        odds = np.minimum(passages["odds"], MOST_ODDS)
        return float(np.dot(tokens, seen * (1 + odds)) / np.dot(tokens, credit(odds, offsets)))

    def _admit(self) -> None:
        if not self._waiting:
            return
        steps, batches = zip(*self._waiting, strict=True)
        self._waiting, self._waiting_passages = [], 0
        *kinds, ceilings = zip(*batches, strict=True)
        passages, edges, rows = (
            (_joined(parts), np.repeat(steps, [len(part) for part in parts])) for parts in kinds
        )
        for sample, keeper in self._keepers.items():
            keeper.threshold = min(keeper.threshold, *ceilings)
            self._kept[sample] += keeper.admit(*(edges if sample == Sample.EDGE else passages))
        self._kept_rows += self._rows.admit(*rows)
        window, lengths = self._window or WINDOW, rows[0]["length"]
        self.joins.add(passages[0], window)
        short = is_short(rows[0]["row_offset"] != UNCUT, lengths, window)
        self._short_lead += int(2 * lengths[short].sum() - lengths.sum())

    @staticmethod
    def _columns(parts: list[Kept]) -> dict[str, Any]:
        records, steps, _, thresholds = zip(*parts, strict=True)
        joined, sizes = _joined(records), [len(part) for part in steps]
        columns = {name: np.ascontiguousarray(joined[name]) for name in joined.dtype.names or ()}
        columns["hash"] = shortened_hashes(columns["hash"])
        columns["threshold"] = np.repeat(shortened_hashes(np.array(thresholds, np.uint64)), sizes)
        return columns | {"step": np.concatenate(steps)}


def shortened_hashes(hashes: Array) -> Array:
    """Ones after the leading bits: the order is kept, and the ledger is a third smaller."""
    spare = np.frexp(hashes >> np.uint64(_STORED_BITS))[1].astype(np.uint64)
    return np.asarray(hashes | ((np.uint64(1) << spare) - np.uint64(1)))


def _joined(parts: tuple[Array, ...]) -> Array:
    """As bytes: NumPy would reconcile the fields of every part."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
