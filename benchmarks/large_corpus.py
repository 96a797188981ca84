"""Indexing a billion tokens through the command line: time, heap memory and size. Linux only."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import corpus as small
import numpy as np
import texts

from exposure import Corpus

TOKENS = 1_000_000_000


def write_tokens(path: Path) -> None:
    """Short documents, which cost the most: the prose, again and again under other token ids."""
    prose, rng = np.concatenate(texts.documents("prose")), np.random.default_rng(0)
    with open(path, "wb") as file:
        for _ in range(-(-TOKENS // len(prose))):
            np.append(rng.permutation(texts.EOS), texts.EOS).astype(np.uint16)[prose].tofile(file)


def index(tokens: Path, folder: Path) -> tuple[float, int]:
    """Seconds, and the most anonymous memory in bytes: mapped files are not the heap."""
    began, peak = time.perf_counter(), 0
    command = [Path(sys.executable).with_name("exposure"), "index", tokens, "-o", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+)", status))])
            time.sleep(0.01)
    assert child.returncode == 0
    return time.perf_counter() - began, 1024 * peak


if __name__ == "__main__":
    texts.documents("prose")
    with tempfile.TemporaryDirectory(dir=texts.CACHE) as temporary:
        folder = Path(temporary)
        index(texts.CACHE / "prose.npy", folder / "compiles")
        print(f"10M tokens: {index(texts.CACHE / 'prose.npy', folder / 'small')[0]:.2f} s")
        write_tokens(folder / "large.bin")
        seconds, heap = index(folder / "large.bin", folder / "large")
        corpus, files = Corpus(folder / "large"), list((folder / "large").iterdir())
        print(
            f"{corpus.tokens:,} tokens in {len(corpus):,} documents: {seconds:.1f} s, "
            f"{heap / 2**20:.0f} MiB of heap, "
            f"{sum(path.stat().st_size for path in files) / corpus.tokens:.2f} bytes a token"
        )
        stream, rng = np.memmap(folder / "large.bin", np.uint16, "r"), np.random.default_rng(0)
        starts = rng.integers(0, len(stream) - 256, 1 << 15)
        rows = np.array([stream[start : start + 256] for start in starts], np.int32)
        print(f"Random windows of 256: aligned at {small.alignment_speed(corpus, rows):.0f}M/s")
        del corpus, stream
        small.evict([folder / "large.bin", *files])
        cold = small.alignment_speed(Corpus(folder / "large"), rows[:2048], 1)
        print(f"The same from a cold cache: {cold:.2f}M/s")
