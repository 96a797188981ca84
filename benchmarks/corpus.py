"""Indexing and alignment against tokengrams, on the same tokens within this one run.

pip install tokengrams
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import texts
import workloads
from tokengrams import MemmapIndex

from exposure import Corpus
from exposure.alignment.aligner import Aligner
from exposure.kernels import ABSENT
from exposure.lineage.rows import NEXT_TOKEN, scan_rows

VOCABULARY = texts.EOS + 1
BATCH_TOKENS = 8 * 2048
SAMPLE_TOKENS = 1 << 22


def seconds(work: Callable[..., object], *arguments: object, repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - began)
    return min(times)


def build(tokens: Path) -> Corpus:
    shutil.rmtree(tokens.with_suffix(".index"), ignore_errors=True)
    return Corpus.from_files(tokens, tokens.with_suffix(".index"), eos_id=texts.EOS, dtype="uint16")


def build_peer(tokens: Path) -> MemmapIndex:
    return MemmapIndex.build(str(tokens), str(tokens.with_suffix(".table")), VOCABULARY, False)


def alignment_speed(corpus: Corpus, rows: np.ndarray, repeats: int = 3) -> float:
    """Millions of tokens a second, from rows to spans, in batches of 16,384 tokens."""
    width = rows.shape[1]
    batches = [
        scan_rows(ids, ABSENT, ABSENT, ABSENT, NEXT_TOKEN, width, True, -1)
        for ids in np.array_split(rows, rows.size // BATCH_TOKENS)
    ]

    def align() -> None:
        aligner = Aligner(corpus, [texts.EOS])
        for batch in batches:
            aligner.align(batch, width)

    return rows.size / seconds(align, repeats=repeats) / 1e6


def peer_speed(peer: MemmapIndex, rows: np.ndarray, whole_rows: bool) -> float:
    """It is given its queries ready-made: rows, or where those are in no file, their documents."""
    cuts = [[] if whole_rows else np.flatnonzero(row[:-1] == texts.EOS) + 1 for row in rows]
    pieces = (piece for row, at in zip(rows, cuts, strict=True) for piece in np.split(row, at))
    # A token or two would list thousands of places.
    queries = [piece.tolist() for piece in pieces if len(piece) >= 12]
    return rows.size / seconds(lambda: [peer.positions(query) for query in queries]) / 1e6


def evict(paths: Sequence[Path]) -> None:
    for path in paths:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def real_text(name: str, folder: Path) -> None:
    documents, tokens = texts.documents(name), folder / f"{name}.bin"
    np.concatenate(documents).tofile(tokens)
    size, traced = tokens.stat().st_size // 2, workloads.traced(documents)
    ours, theirs = seconds(build, tokens), seconds(build_peer, tokens, repeats=1)
    corpus, peer = (
        build(tokens),
        MemmapIndex(str(tokens), str(folder / f"{name}.table"), VOCABULARY),
    )
    own_files = list(corpus.path.iterdir())
    print(
        f"{name}, {size / 1e6:.1f}M tokens: built at {size / ours / 1e6:.0f}M/s against "
        f"{size / theirs / 1e6:.1f}M/s ({theirs / ours:.0f}x), in "
        f"{sum(path.stat().st_size for path in own_files) / size:.2f} bytes a token against "
        f"{tokens.with_suffix('.table').stat().st_size / size:.0f}"
    )
    rng = np.random.default_rng(0)
    for loader in (workloads.random_windows, workloads.reshuffled_packing):
        for width in (256, 2048):
            rows = loader(traced, width, rng).tokens[: SAMPLE_TOKENS // width]
            ours = alignment_speed(corpus, rows)
            theirs = peer_speed(peer, rows, loader is workloads.random_windows)
            print(
                f"  {loader.__name__}, {width}: aligned at {ours:.0f}M/s against {theirs:.0f}M/s"
                f" ({ours / theirs:.1f}x)"
            )
    path, rows = corpus.path, workloads.reshuffled_packing(traced, 256, rng).tokens[:256]
    del corpus, peer
    evict([tokens, *own_files])
    print(f"  cold cache, first 65,536 tokens: {alignment_speed(Corpus(path), rows, 1):.1f}M/s")


def repetitive(folder: Path) -> None:
    rng = np.random.default_rng(0)
    prompt, parts = rng.integers(0, 50_000, 1000), rng.integers(0, 50_000, (8, 40))

    def one_change(length: int) -> np.ndarray:
        document = prompt[:length].copy()
        document[rng.integers(length)] = prompt[rng.integers(8)]
        return document

    kinds = {
        "runs of one token": lambda: np.zeros(rng.integers(100, 3000), int),
        "a period of three": lambda: np.resize(prompt[:3], rng.integers(100, 3000)),
        "a long shared prompt": lambda: np.append(prompt, rng.integers(0, 50_000, 20)),
        "copies with one change": lambda: one_change(1000),
        "short copies with one change": lambda: one_change(40),
        "eight paragraphs in any order": lambda: parts[rng.integers(0, 8, 25)].ravel(),
        "two letters, mostly one": lambda: (rng.random(1000) < 0.02).astype(int),
    }
    for name, make in kinds.items():
        documents = [np.append(make(), texts.EOS) for _ in range(4000)]
        corpus = Corpus.build(documents, folder / name, eos_id=texts.EOS)
        traced = workloads.traced(documents)
        rows = [workloads.shuffled_rows(traced, width, rng).tokens for width in (256, 2048)]
        speeds = [alignment_speed(corpus, r[: (1 << 20) // r.shape[1]]) for r in rows]
        print(f"  {name}: {speeds[0]:.0f}M/s at 256, {speeds[1]:.0f}M/s at 2,048")


if __name__ == "__main__":
    texts.CACHE.mkdir(parents=True, exist_ok=True)
    # Not /tmp, which may be memory and so never cold.
    with tempfile.TemporaryDirectory(dir=texts.CACHE) as temporary:
        real_text("prose", Path(temporary))
        real_text("code", Path(temporary))
        print("Repetitive corpora, reshuffled")
        repetitive(Path(temporary))
