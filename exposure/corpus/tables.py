"""Builds an index's arrays and look-up tables, once its documents have been collected."""

import hashlib
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ..kernels import Array
from . import scans
from .keys import LONGEST_GRAM, WINDOW
from .layout import ARRAYS, LANDMARK_BITS, ROLE_SLOTS
from .parallel import in_order
from .stored import Description, MappedIndex
from .table import TableBuilder

_TOKENS_A_TASK, _DOCUMENTS_A_TASK = 1 << 20, 1 << 16
_MOST_TASKS = 8192  # each leaves a piece of every part in the spill

Progress = Callable[[str, int, int | None], None]  # the stage, tokens done, and tokens in all


def gram_size(frequencies: Array, positions: int) -> int:
    """Long enough that a gram seldom recurs by chance. Real tokens are far from independent."""
    shares = frequencies[frequencies > 0] / frequencies.sum()
    entropy = max(float(-np.dot(shares, np.log2(shares))), 1e-3)
    return min(max(math.ceil(3 * math.log2(max(positions, 2)) / entropy), 12), LONGEST_GRAM)


class TableMaker:
    def __init__(
        self,
        folder: Path,
        description: Description,
        index: MappedIndex,
        pool: Executor,
        progress: Progress,
    ) -> None:
        self._folder, self._description, self._index = folder, description, index
        self._pool, self._progress = pool, progress
        self._starts = index.array("starts")
        self._documents, self._positions = description["documents"], description["positions"]
        self._task_size = max(_TOKENS_A_TASK, self._positions // _MOST_TASKS)

    def make(self) -> None:
        """Completes the description."""
        self._description["tables"] = {}
        landmarks = self._pool.submit(self._landmarks)
        totals = self._pool.submit(self._totals, self._by_content())
        with ThreadPoolExecutor(1) as beside:  # each keeps the cores busy while the other writes
            edges = beside.submit(self._by_edges)
            self._by_seed()
            edges.result()
        landmarks.result()
        totals.result()
        (self._folder / "sizes").unlink()

    def _landmarks(self) -> None:
        landmarks = self._new("landmarks", (self._positions >> LANDMARK_BITS) + 2)
        for first in range(0, len(landmarks), _TOKENS_A_TASK):
            part = landmarks[first : first + _TOKENS_A_TASK]
            positions = np.arange(first, first + len(part)) << LANDMARK_BITS
            part[:] = np.searchsorted(self._starts[1:-1], positions, "right")

    def _by_content(self) -> Array:
        hashes, origins = (self._new(name, self._documents) for name in ("hashes", "origins"))
        sizes = zeros_on_disk(self._folder / "sizes", np.int64, self._documents)
        roles = self._new("roles", ROLE_SLOTS)
        table = TableBuilder(self._folder, "by_content", self._documents, 8, self._documents)

        def survey(part: slice) -> tuple[slice, Array]:
            keys, sizes[part], seen = scans.survey(self._index.record, part.start, hashes[part])
            table.add(keys, np.arange(part.start, part.stop))
            return part, seen

        for part, seen in in_order(self._pool, survey, self._document_tasks()):
            roles |= seen
            self._progress("Hashing documents", int(self._starts[part.stop]), self._positions)
        self._description["tables"]["by_content"] = table.write(
            self._pool, lambda part: scans.mark_copies(part, table.value_bits, hashes, origins)
        )
        return sizes

    def _totals(self, sizes: Array) -> None:
        origins, sources = self._index.array("origins"), self._description["sources"]
        runs = np.memmap(self._folder / "sources", np.int32, "r").reshape(-1, 2)
        run_starts = np.ascontiguousarray(runs[:, 0])
        totals = np.zeros((4, len(sources)), np.int64)
        snapshot = hashlib.sha256(self._index.array("hashes").data)
        for part in self._document_tasks():
            documents = np.arange(part.start, part.stop, dtype=np.int32)
            source = runs[np.searchsorted(run_starts, documents, "right") - 1, 1].astype(np.intp)
            first = (origins[part] < 0) & (sizes[part] > 0)
            for total, weights in zip(
                totals, (None, sizes[part], first, first * sizes[part]), strict=True
            ):
                total += np.bincount(source, weights, len(sources)).astype(np.int64)
        self._description["hash"] = snapshot.hexdigest()[:16]
        for source_totals, counts in zip(sources, totals.T.tolist(), strict=True):
            names = ("documents", "tokens", "units", "unique_tokens")
            source_totals.update(zip(names, counts, strict=True))

    def _by_edges(self) -> None:
        origins = self._index.array("origins")
        tables = {
            name: TableBuilder(self._folder, name, self._documents, 14, self._documents)
            for name in ("by_head", "by_tail")
        }

        def add(part: slice) -> None:
            firsts = np.flatnonzero(origins[part] < 0) + part.start
            keys = scans.edges(self._index.record, firsts)
            for table, table_keys in zip(tables.values(), keys, strict=True):
                table.add(table_keys, firsts)

        list(in_order(self._pool, add, self._document_tasks()))
        for name, table in tables.items():
            self._description["tables"][name] = table.write(self._pool)

    def _by_seed(self) -> None:
        table = TableBuilder(
            self._folder, "by_seed", self._positions, 7, 2 * self._positions // WINDOW
        )

        def add(first: int) -> int:
            document = int(np.searchsorted(self._starts, first, "right")) - 1
            stop = min(first + self._task_size, self._positions)
            table.add(*scans.seeds(self._index.record, document, first, stop))
            return stop

        for done in in_order(self._pool, add, range(0, self._positions, self._task_size)):
            self._progress("Finding seeds", done, self._positions)
        self._progress("Sorting seeds", 0, None)
        self._description["tables"]["by_seed"] = table.write(self._pool)

    def _document_tasks(self) -> Iterator[slice]:
        most = max(_DOCUMENTS_A_TASK, self._documents // _MOST_TASKS)
        return document_ranges(self._starts, self._task_size, most)

    def _new(self, name: str, size: int) -> Array:
        array = zeros_on_disk(self._folder / name, ARRAYS[name], size)
        self._index.attach(name)
        return array


def document_ranges(starts: Array, tokens: int, most: int) -> Iterator[slice]:
    """Ranges of about so many `tokens`, and at `most` so many documents."""
    first, documents = 0, len(starts) - 1
    while first < documents:
        stop = min(int(np.searchsorted(starts, starts[first] + tokens)), first + most, documents)
        yield slice(first, stop)
        first = stop


def zeros_on_disk(path: Path, dtype: type, size: int) -> Array:
    # Written out, not left sparse: a full disk would kill the process through the mapping.
    with open(path, "wb") as file:
        for first in range(0, size, _TOKENS_A_TASK):
            file.write(np.zeros(min(_TOKENS_A_TASK, size - first), dtype).data)
    return np.memmap(path, dtype, "r+").view(np.ndarray)
