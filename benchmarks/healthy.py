"""Loaders with nothing wrong, on text with its own duplicates. Tests use them too.

As a script, it counts the false alarms over 20 seeds, at toy size and at 100,000 rows.
"""

import functools
import shutil
import sys
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler

from exposure import Corpus, Recorder
from exposure.analysis import audit

PAD, EOS, WIDTH = 0, 1, 128
Batch = dict[str, torch.Tensor]
Case = Callable[["Trial"], None]


@functools.cache
def _library_lines() -> list[bytes]:
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[!s]*/*.py"))
    paths += sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = (line.strip() for path in paths for line in path.read_bytes().splitlines())
    return [line[:90] for line in lines if len(line) >= 30 and line.isascii()]


def natural_documents(count: int, seed: int) -> list[np.ndarray]:
    """Consecutive lines of Python's library, of which 5% to 30% are copies of others."""
    lines, rng = _library_lines(), np.random.default_rng(seed)
    while True:
        first = rng.integers(max(len(lines) - count, 1))
        chosen = lines[first : first + count]
        if 0.05 <= 1 - len(set(chosen)) / len(chosen) <= 0.3:
            return [np.array([*line, EOS], np.int64) for line in chosen]


class Trial:
    """One run's data, and the means to record it."""

    def __init__(
        self, folder: Path, documents: Sequence[np.ndarray], seed: int, with_corpus: bool
    ) -> None:
        self.run, self.seed, self.rng = folder / "run", seed, np.random.default_rng(seed)
        self.size = len(documents)
        self.batch_size = int(self.rng.choice([2, 4, 8])) if self.size < 1000 else 500
        self.documents, self.table = documents, np.full((self.size, 91), PAD)
        for row, document in zip(self.table, documents, strict=True):
            row[: len(document)] = document
        corpus = Corpus.build(documents, folder / "corpus", eos_id=EOS) if with_corpus else None
        self.options = {"corpus": corpus, "eos_id": EOS, "pad_id": PAD}

    def padded(self, numbers: Any) -> Batch:
        ids = torch.from_numpy(self.table[numbers])
        labels = ids.masked_fill(ids == PAD, -100)
        return {"input_ids": ids, "attention_mask": (ids != PAD).long(), "labels": labels}

    def batches(self, order: Any, drop_last: bool = False) -> list[Batch]:
        return [self.padded(rows) for rows in BatchSampler(order, self.batch_size, drop_last)]

    def epochs(self, count: int, drop_last: bool = False) -> list[list[Batch]]:
        return [self.batches(self.rng.permutation(self.size), drop_last) for _ in range(count)]

    def stream(self, order: Any) -> np.ndarray:
        return np.concatenate([self.documents[number] for number in order])

    def rows(self, rows: np.ndarray) -> list[Batch]:
        parts = torch.from_numpy(rows.copy()).split(max(self.batch_size // 2, 2))
        return [{"input_ids": ids, "labels": ids} for ids in parts]

    def record(self, passes: Sequence[Sequence[Batch]], steps: int = -1, **options: Any) -> None:
        """Odd seeds wrap each pass, so that the ledger also shows where it ended."""
        with Recorder(self.run, **self.options, **options) as rec:
            for loader in passes:
                for batch in rec.wrap(loader) if self.seed % 2 else loader:
                    if not self.seed % 2:
                        rec.observe(batch)
                    rec.step()
                    if not (steps := steps - 1):
                        return

    def resumed(self, passes: Sequence[Sequence[Batch]]) -> None:
        """Crash a few steps past a checkpoint, or right at it, and go on from the checkpoint."""
        total = sum(map(len, passes))
        saved = len(passes[0]) if self.seed % 5 == 4 else int(self.rng.integers(1, total - 1))
        self.record(passes, saved + self.seed % 3)
        ends = np.cumsum([len(batches) for batches in passes])
        rest = [p[max(saved - end + len(p), 0) :] for p, end in zip(passes, ends, strict=True)]
        self.record([batches for batches in rest if batches], resume_step=saved)


def reshuffled_epochs(trial: Trial) -> None:
    passes = trial.epochs(2 + trial.seed % 2)
    trial.record(passes, sum(map(len, passes)) - int(trial.rng.integers(len(passes[0]))))


def repacked_epochs(trial: Trial) -> None:
    streams = (trial.stream(trial.rng.permutation(trial.size)) for _ in range(2))
    trial.record([trial.rows(s[: len(s) // WIDTH * WIDTH].reshape(-1, WIDTH)) for s in streams])


def stopped_partway(trial: Trial) -> None:
    order = range(trial.size) if trial.seed % 4 < 2 else trial.rng.permutation(trial.size)
    batches = trial.batches(order)
    trial.record([batches], int(len(batches) * trial.rng.choice([0.3, 0.5, 0.9])))


def sampler_padding(trial: Trial) -> None:
    ranks = next(ranks for ranks in (3, 4, 7) if trial.size % ranks)
    shuffles = trial.seed % 4 > 0
    for rank in range(ranks):
        sampler: Any = DistributedSampler(range(trial.size), ranks, rank, shuffles, trial.seed)
        passes = []
        for epoch in range(1 + shuffles):
            sampler.set_epoch(epoch)
            passes.append(trial.batches(list(sampler)))
        trial.record(passes, rank=rank, world_size=ranks, attempt="a")


def dropped_last(trial: Trial) -> None:
    trial.batch_size = 1 + 2 * trial.batch_size
    trial.record(trial.epochs(1 + trial.seed % 3, drop_last=True))


def random_windows(trial: Trial) -> None:
    stream = trial.stream(range(trial.size))
    starts = trial.rng.integers(
        len(stream) - WIDTH, size=len(stream) // WIDTH * (1 + trial.seed % 3)
    )
    trial.record([trial.rows(np.lib.stride_tricks.sliding_window_view(stream, WIDTH)[starts])])


def rows_with_replacement(trial: Trial) -> None:
    generator = torch.Generator().manual_seed(trial.seed)
    sampler = RandomSampler(range(trial.size), replacement=True, generator=generator)
    passes = [trial.batches(list(sampler)) for _ in range(2)]
    trial.resumed(passes) if trial.seed % 4 < 2 else trial.record(passes[:1])


def redone_steps(trial: Trial) -> None:
    trial.resumed(trial.epochs(2, drop_last=trial.seed % 4 < 2))


CASES: list[Case] = [
    reshuffled_epochs,
    repacked_epochs,
    stopped_partway,
    sampler_padding,
    dropped_last,
    random_windows,
    rows_with_replacement,
    redone_steps,
]


def alarms(case: Case, rows: int, seed: int, with_corpus: bool) -> Iterator[dict[str, Any]]:
    folder = Path(tempfile.mkdtemp())
    try:
        trial = Trial(folder, natural_documents(rows, seed), seed, with_corpus)
        case(trial)
        yield from (item for item in audit(trial.run).findings if item["severity"] != "info")
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    for rows in map(int, sys.argv[1:] or [64, 100_000]):
        for case in CASES:
            raised: Counter[str] = Counter()
            for seed in range(20):
                for with_corpus in (False, True):
                    raised.update(item["code"] for item in alarms(case, rows, seed, with_corpus))
            print(f"{rows:>7,} rows, {case.__name__}: {dict(raised) or 'no alarm'} in 40 runs")
