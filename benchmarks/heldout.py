"""Planted leaks in real text, by both routes, beside a Python set of 8-grams."""

import tempfile
import time
from pathlib import Path

import numpy as np
import texts
import workloads

from exposure.analysis import leaks
from exposure.heldout.watch import HeldOutWatch
from exposure.kernels import ABSENT
from exposure.lineage.rows import NEXT_TOKEN, scan_rows


def grams(tokens: np.ndarray) -> set[tuple[int, ...]]:
    listed = tokens.tolist()
    return set(zip(*(listed[i:] for i in range(8)), strict=False))


def measure(name: str, held: int, trained: int, folder: Path) -> None:
    rng = np.random.default_rng(0)
    pool = [d for d in texts.documents(name) if 30 <= len(d) <= 6000]
    pool = [pool[i] for i in rng.permutation(len(pool))[: held + trained]]
    items, planted = pool[:held], held // 10
    edited = [d.copy() for d in items[planted : 2 * planted]]
    for copy in edited:
        at = rng.choice(len(copy) - 1, max(len(copy) * 3 // 100, 1), replace=False)
        copy[at] = rng.integers(1000, 50000, len(at))
    documents = [*items[:planted], *edited, *pool[held:]]
    traced = workloads.traced(documents)
    order = [traced[i] for i in rng.permutation(len(traced))]
    rows = workloads.cut([*order, *traced[-20:]], 1024)  # the last row's loss falls on repeats
    workloads.record(folder / name, rows, corpus=documents, heldout=items, eos_id=texts.EOS)
    began = time.thread_time()
    seen = grams(rows.tokens.ravel())
    peer = rows.tokens.size / (time.thread_time() - began) / 1e6
    overlap = [len(g & seen) / len(g) for g in map(grams, items)]
    for route, given in (("recorder", None), ("corpus", items)):
        kinds = {item["item"]: item["kind"] for item in leaks(folder / name, given).leaks}
        exact = sum(kinds.get(i) == "exact" for i in range(planted))
        near = sum(kinds.get(i) == "near" for i in range(planted, 2 * planted))
        others = sorted(round(overlap[i], 2) for i in kinds if i >= 2 * planted)
        print(f"{name}, {route}: of {planted} each, {exact} exact and {near} near;")
        print(f"  of {held - 2 * planted} unplanted, flagged with these 8-gram overlaps: {others}")
    watch = HeldOutWatch(items, None, (texts.EOS, -1, -1))
    batches = [
        scan_rows(
            rows.tokens[i : i + 16].copy(), ABSENT, ABSENT, ABSENT, NEXT_TOKEN, 1024, True, -1
        )
        for i in range(0, len(rows.tokens), 16)
    ]
    began = time.thread_time()
    for batch in batches:
        watch.scan(batch)
    speed = rows.tokens.size / (time.thread_time() - began) / 1e6
    print(f"  {rows.tokens.size:,} tokens; scan {speed:.0f}M/s, building the set {peer:.1f}M/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure("prose", 1000, 15000, Path(scratch))
        measure("code", 200, 500, Path(scratch))
