"""Signatures against rensa, then the time and memory of clustering. Linux only.

Takes the largest number of documents as an argument; the default is ten million.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import texts

from exposure import Corpus

SHINGLE, LENGTH, FAMILY, TEMPLATE = 5, 64, 100_000, 52


def rate(count: int, function, *arguments) -> float:
    """Millions a second, at the best of three."""
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        function(*arguments)
        seconds.append(time.perf_counter() - began)
    return count / min(seconds) / 1e6


def signatures(name: str, folder: Path) -> None:
    os.environ["RAYON_NUM_THREADS"] = "1"  # as `Lookup.signatures` has
    from rensa import RMinHash

    documents = texts.documents(name)[::4]
    lookup = Corpus.build(documents, folder / name, eos_id=texts.EOS).lookup(shingle=SHINGLE)
    stored, size = (document[:-1].tobytes() for document in documents), 2 * SHINGLE
    shingles = [[d[i : i + size] for i in range(0, max(len(d) - size, 0) + 1, 2)] for d in stored]
    offsets = np.cumsum([0, *map(len, shingles)]).astype(np.uint64)
    hashes = np.concatenate([np.array(h, np.uint64) for h in RMinHash.hash_token_sets(shingles)])
    ours = rate(len(hashes), lookup.signatures)
    print(f"\n{name}: {len(documents):,} documents, {len(hashes):,} shingles, one thread")
    print(f"  {'exposure, from tokens':48}{ours:7.0f}M/s")
    for method, given in (
        ("token_sets", [shingles]),
        ("token_byte_sets", [shingles]),
        ("flat_token_hashes", [hashes, offsets]),
        ("flat_token_hashes_rho", [hashes, offsets]),  # samples positions: not a MinHash of the set
    ):
        theirs = rate(
            len(hashes), getattr(RMinHash, f"digest_matrix_from_{method}"), *given, 128, 1
        )
        print(f"  rensa digest_matrix_from_{method:23}{theirs:7.0f}M/s  ours {ours / theirs:.2f}x")


def write_tokens(path: Path, documents: int, templated: bool) -> None:
    """Random tokens, with one family scattered among them. `templated`: a tenth share a start."""
    rng = np.random.default_rng(0)
    base, template = rng.integers(0, texts.EOS, (2, LENGTH))
    with open(path, "wb") as file:
        for _ in range(documents // FAMILY):
            rows = rng.integers(0, texts.EOS, (FAMILY, LENGTH + 1), np.uint16)
            rows[:, -1] = texts.EOS
            rows[:: documents // FAMILY, : LENGTH - 3] = base[:-3]  # Jaccard 0.90
            if templated:
                rows[1::10, :TEMPLATE] = template[:TEMPLATE]  # Jaccard 0.67
            rows.tofile(file)


def cluster(folder: Path) -> tuple[float, dict[str, int], dict[str, int]]:
    """Seconds, peaks in KiB, and the summary. VmHWM counts mapped files, and RssAnon does not."""
    began, peaks = time.perf_counter(), {"VmHWM": 0, "RssAnon": 0}
    command = [sys.executable, "-m", "exposure.cli", "cluster", folder, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text()
            for key, peak in peaks.items():
                peaks[key] = max([peak, *map(int, re.findall(rf"{key}:\s+(\d+)", status))])
            time.sleep(0.01)
        return time.perf_counter() - began, peaks, json.loads(child.stdout.read())


if __name__ == "__main__":
    most = int(float(sys.argv[1])) if sys.argv[1:] else 10_000_000
    texts.documents("prose")
    with tempfile.TemporaryDirectory(dir=texts.CACHE) as temporary:
        folder = Path(temporary)
        for name in ("prose", "code"):
            signatures(name, folder)
        cluster(folder / "code")  # compiles
        print("\n documents  templated  seconds  heap MiB  with files MiB  largest  crowded")
        for documents, templated in ((most // 10, True), (most, True), (most, False)):
            write_tokens(folder / "tokens.bin", documents, templated)
            options = {"eos_id": texts.EOS, "dtype": "uint16", "overwrite": True}
            Corpus.from_files(folder / "tokens.bin", folder / "index", **options)
            seconds, peaks, found = cluster(folder / "index")
            print(
                f"{documents:10,} {templated * documents // 10:10,} {seconds:8.1f} "
                f"{peaks['RssAnon'] >> 10:9,} {peaks['VmHWM'] >> 10:15,} "
                f"{found['largest_cluster']:8,} {found['crowded_units']:8,}",
                flush=True,
            )
