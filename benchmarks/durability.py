"""What a ledger survives, and what it costs to keep: kills, a long run, and files in an hour.

Run one part with `python benchmarks/durability.py kills|steps|files`.
"""

import gc
import mmap
import os
import random
import resource
import signal
import struct
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import torch

from exposure import Recorder
from exposure.analysis import audit
from exposure.analysis.audits.database import RunDatabase, Scope, connection
from exposure.analysis.audits.gaps import find_gaps
from exposure.ledger import writer
from exposure.ledger.journal import JournalReader
from exposure.ledger.reader import find_ledger
from exposure.ledger.schema import TABLES
from exposure.ledger.store import open_store

PHASES = ("set-up", "resume", "training", "sealing", "close")
ROW = torch.arange(4, 14)[None]
LAUNCH = 10**6  # a step's unit is its launch's number times this, plus the step


class Witness:
    """What a victim has done, in shared memory, which outlives it."""

    FIELDS = ("phase", "sealing", "began", "stepped", "saved", "loaded")

    def __init__(self):
        self._memory = mmap.mmap(-1, 1 << 20)

    def __getitem__(self, key):
        return struct.unpack_from("d", self._memory, self._place(key))[0]

    def __setitem__(self, key, value):
        struct.pack_into("d", self._memory, self._place(key), value)

    def _place(self, key):
        """A whole number is a step of this launch, and holds the time at which it ended."""
        return 8 * (self.FIELDS.index(key) if isinstance(key, str) else len(self.FIELDS) + key)

    def enter(self, phase):
        self["phase"] = 1 + PHASES.index(phase)

    @property
    def phase(self):
        return "sealing" if self["sealing"] else PHASES[max(int(self["phase"]), 1) - 1]


def victim(run, number, cursor, target, witness):
    plain_seal = writer.seal

    def seal(*arguments):
        witness["sealing"] = witness.phase != "close"
        plain_seal(*arguments)
        witness["sealing"] = 0

    writer.seal = seal
    writer.SEAL_BYTES = 4000 if target == "sealing" else 40_000
    rng, start = random.Random(number), cursor["step"]
    witness.enter("set-up")
    rec = Recorder(run, attempt=f"launch{number}")
    witness.enter("resume")
    rec.load_state_dict(cursor)
    witness["loaded"] = 1
    witness.enter("training")
    # Some never save, so that only the timer writes.
    saves = 0 if target == "training" and number % 2 else 0.15
    for count in range(1, 20 if target == "close" else 50_000):
        rec.observe(ROW, spans=[[(number * LAUNCH + start + count, 0, 10)]])
        witness["began"] = count
        rec.step()
        witness[count], witness["stepped"] = time.monotonic(), count
        if rng.random() < saves:
            rec.state_dict()
            witness["saved"] = count
        time.sleep(0.002)
    witness.enter("close")
    rec.close()
    time.sleep(600)


def kill_one(run, number, cursor, target, delay):
    """Kills a launch `delay` seconds after it has reached the target phase."""
    witness = Witness()
    if not (child := os.fork()):
        try:
            victim(run, number, cursor, target, witness)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    reached = "sealing" if target == "sealing" else "phase"
    while witness[reached] < (1 if target == "sealing" else 1 + PHASES.index(target)):
        assert os.waitpid(child, os.WNOHANG) == (0, 0), "The victim failed by itself"
        time.sleep(0.0002)
    time.sleep(delay)
    killed = time.monotonic()
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL, "The victim failed by itself"
    return witness, killed


def in_child(function):
    """DuckDB starts threads, and a process that has any must not fork."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writing, np.array(function(), np.int64).tobytes())
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    os.close(writing)
    with open(reading, "rb") as pipe:
        found = np.frombuffer(pipe.read(), np.int64).tolist()
    return None if os.waitpid(child, 0)[1] else found


def units_in_model(run):
    """The number of gaps, of step records, and then the unit of each span in order."""
    with connection() as db:
        ledger = RunDatabase(db, run, Scope())
        units = [row["unit"] for row in ledger.rows("SELECT unit FROM spans ORDER BY step")]
        steps = ledger.row("SELECT count(*) AS steps FROM steps")["steps"]
        return [len(find_gaps(ledger).findings), steps, *units]


def kills(folder, count, seed=0):
    """Chains of launches, each resumed from the last checkpoint of the one before."""
    rng, results = random.Random(seed), []
    longest = {"set-up": 0.03, "resume": 0.008, "training": 1.6, "sealing": 0.03, "close": 0.04}
    for number in range(1, count + 1):
        if number % 10 == 1:
            run, model = folder / f"chain{number}", [1, 2, 3]
            with Recorder(run) as rec:
                for unit in model:
                    rec.observe(ROW, spans=[[(unit, 0, 10)]])
                    rec.step()
                cursor = rec.state_dict()
        target = PHASES[number % len(PHASES)]
        witness, killed = kill_one(run, number, cursor, target, rng.uniform(0, longest[target]))
        found = in_child(lambda run=run: units_in_model(run))
        gaps, steps, *units = found or [0, 0]
        start, saved = cursor["step"], int(witness["saved"])
        own = [number * LAUNCH + start + n for n in range(1, int(witness["began"]) + 1)]
        # Until its cursor is loaded, a launch has rolled nothing back.
        expected = model if units == model and not witness["loaded"] else model[:start] + own
        kept = len(units) - start
        is_behind = 0 <= kept < witness["stepped"]
        results.append(
            {
                "phase": witness.phase,
                "unreadable": found is None,
                "lost": kept < saved,
                "twice": len(set(units)) < len(units) or steps > len(units),
                "wrong": bool(gaps) or steps != len(units) or units != expected[: len(units)],
                "missing": killed - witness[kept + 1] if is_behind else 0.0,
            }
        )
        model = units
        if saved:
            cursor = {"attempt": f"launch{number}", "step": start + saved}
    return results


def print_kills(folder):
    results, faults = kills(folder, 200), ("unreadable", "lost", "twice", "wrong")
    print("| Killed during | Kills | Unreadable | Saved step lost | Counted twice | ", end="")
    print("Other fault | Oldest missing step |\n|---|---|---|---|---|---|---|")
    for phase in PHASES:
        mine = [result for result in results if result["phase"] == phase]
        counts = " | ".join(str(sum(result[fault] for result in mine)) for fault in faults)
        oldest = max((result["missing"] for result in mine), default=0)
        print(f"| {phase} | {len(mine)} | {counts} | {oldest:.2f} s |")


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def print_steps(folder, steps=1_000_000):
    """The writer's clock is told that ten steps take a second, so that it seals as it would."""
    clock = SimpleNamespace(monotonic=lambda: step / 10)
    step, writer.time = 0, clock
    rng = np.random.default_rng(0)
    print("| Steps | Resident | Peak | Files |\n|---|---|---|---|")
    with Recorder(folder / "long") as rec:
        for first in range(0, steps, 1000):
            for step, row in enumerate(torch.tensor(rng.integers(4, 50_000, (1000, 1, 16))), first):  # noqa: B007
                rec.observe(row)
                rec.step(loss=1.0)
            rec.state_dict()
            if (first + 1000) % (steps // 10) == 0:
                files = sum(path.is_file() for path in (folder / "long").rglob("*"))
                memory = f"{resident_mib():.0f} MiB | {peak_mib():.0f} MiB"
                print(f"| {first + 1000:,} | {memory} | {files} |", flush=True)
    with connection() as db:
        ledger = RunDatabase(db, folder / "long", Scope())
        print(ledger.row("SELECT count(*) AS steps, sum(tokens) AS tokens FROM steps"))


def sample_commits(folder, commits, rows=171):
    """A real recorder's commits, each of 0.7 s at 500,000 tokens a second."""
    rng, firsts = np.random.default_rng(0), np.arange(0, 2048, 512)
    with Recorder(folder, eos_id=1) as rec:
        for _ in range(commits):
            tokens = rng.integers(4, 50_000, (rows, 2048))
            tokens[:, firsts + 511] = 1
            units = rng.integers(0, 10**9, (rows, len(firsts))).tolist()
            spans = [[(unit, 0, 512) for unit in row] for row in units]
            rec.observe(torch.tensor(tokens), spans=spans)
            rec.step(loss=1.0)
            rec.log_eval(1.0)
            rec.state_dict()
        frames = {}
        with open(next((folder / "journal").iterdir()), "rb") as file:
            for table, batch in JournalReader(file).batches(TABLES):
                frames.setdefault(batch["step"][0].as_py(), {})[table] = batch
    return rec._log.writer.manifest, list(frames.values())[commits // 2 :]


def print_files(folder, hours=4.1):
    """Replays those commits with fresh hashes and units, moving the clock 0.7 s for each."""
    manifest, frames = sample_commits(folder / "sample", 100)
    now, rng, run = 0.0, np.random.default_rng(1), folder / "fast"
    writer.time = SimpleNamespace(monotonic=lambda: now)
    ledger = writer.LedgerWriter(open_store(run), manifest | {"ended": None})
    gc.collect()
    pa.default_memory_pool().release_unused()
    before, plain, journal, most = resident_mib(), 0, 0, 0.0
    commits = int(hours * 3600 / 0.7)
    for step in range(1, commits + 1):
        now, batches = step * 0.7, {}
        for table, batch in frames[step % len(frames)].items():
            fresh = {"step": np.full(len(batch), step)}
            fresh["hash"] = rng.integers(0, 1 << 63, len(batch))
            fresh["unit"] = rng.integers(0, 10**9, len(batch))
            columns = [fresh.get(name, batch[name]) for name in batch.schema.names]
            batches[table] = pa.RecordBatch.from_arrays(columns, schema=batch.schema)
            plain += batch.nbytes
        ledger.commit(batches)
        if step % 20 == 0:
            journal, most = max(journal, ledger._journal.size), max(most, resident_mib())
    while ledger._sealer.is_alive():
        most = max(most, resident_mib())
        time.sleep(0.01)
    ledger.close(commits)
    files = Counter(path.name.rpartition("-")[2] for path in run.glob("*/*-part*"))
    size = sum(path.stat().st_size for path in run.glob("*/*"))
    per_hour = files["part00001.parquet"] * 3600 / writer.SEAL_SECONDS
    print("| At 500,000 tokens a second | |\n|---|---|")
    print(f"| Rows, uncompressed | {plain / hours / 2**20:.0f} MiB an hour |")
    print(f"| Largest journal | {journal / 2**20:.0f} MiB |")
    print(f"| Parquet | {size / hours / 2**20:.0f} MiB an hour |")
    print(f"| Seals before close, in {hours} hours | {len(files) - 1} |")
    print(f"| Files | {per_hour:.1f} an hour |")
    print(f"| Resident at the start, and at most | {before:.0f} MiB, {most:.0f} MiB |")
    print(
        f"| Most memory held by Arrow | {pa.default_memory_pool().max_memory() / 2**20:.0f} MiB |"
    )
    for name, work in (("Checking every file", find_ledger), ("The whole audit", audit)):
        began = time.perf_counter()
        work(run)
        print(f"| {name} | {time.perf_counter() - began:.2f} s |")


if __name__ == "__main__":
    parts = {"kills": print_kills, "steps": print_steps, "files": print_files}
    if len(sys.argv) > 1:
        with tempfile.TemporaryDirectory() as scratch:
            parts[sys.argv[1]](Path(scratch))
    else:
        for part in parts:  # each in its own process, so that their memory is apart
            began = time.perf_counter()
            subprocess.run([sys.executable, __file__, part], check=True)
            print(f"({part}: {time.perf_counter() - began:.0f} s)\n", flush=True)
