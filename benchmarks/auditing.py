"""A whole audit against a plain window query for two of its figures, within this one run."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from exposure.analysis import audit
from exposure.ledger.schema import STEP_COUNTS, TABLES
from exposure.ledger.store import open_store
from exposure.ledger.writer import LedgerWriter

SPANS_PER_STEP = 1000
SOURCES = np.array(["web", "code", "books"])


def write_ledger(folder: Path, spans: int) -> None:
    """Random ranges of a skewed set of documents, as from weighted sampling with replacement."""
    rng = np.random.default_rng(0)
    manifest = {"attempt": "a", "rank": 0, "world_size": 1, "start_step": 0, "config": "{}"}
    sources = {name: {"unique_tokens": 1 << 40, "documents": spans} for name in SOURCES}
    corpus = {"sources": sources, "unique_tokens": 1 << 42, "shortest_piece": 33}
    corpus |= {"tokens": 1 << 42, "documents": 3 * spans, "units": 3 * spans}
    corpus |= {"path": "corpus", "relative_path": "corpus"}
    manifest |= {"corpus": json.dumps(corpus), "corpus_hash": "0"}
    writer = LedgerWriter(open_store(folder), manifest)
    steps = spans // SPANS_PER_STEP
    for first in range(1, steps + 1, 500):
        numbers = np.arange(first, min(first + 500, steps + 1))
        size = len(numbers) * SPANS_PER_STEP
        starts, lengths = rng.integers(0, 2000, size), rng.integers(1, 1000, size)
        tokens = lengths.reshape(-1, SPANS_PER_STEP).sum(1)
        step_columns = dict.fromkeys(STEP_COUNTS, 0) | {"step": numbers, "status": "applied"}
        step_columns |= {"tokens": tokens, "micro_batches": 1}
        step_columns |= dict.fromkeys(("sequences", "aligned_rows"), SPANS_PER_STEP // 4)
        span_columns = {"step": numbers.repeat(SPANS_PER_STEP), "applied": True}
        span_columns |= {"micro_batch": 0, "row": np.arange(size) % SPANS_PER_STEP // 4}
        span_columns |= {"row_offset": np.arange(size) % 4 * 1000}
        span_columns |= {"start": starts, "stop": starts + lengths}
        span_columns["unit"] = (rng.random(size) ** 2 * spans / 4).astype(np.int64)
        span_columns["source"] = SOURCES[span_columns["unit"] % len(SOURCES)]
        span_columns["certain"] = rng.random(size) < 0.9
        span_columns["placement"] = np.where(span_columns["certain"], "matched", "inferred")
        writer.commit({"steps": rows("steps", step_columns), "spans": rows("spans", span_columns)})
    writer.close(steps)


def rows(table: str, columns: dict[str, object]) -> pa.RecordBatch:
    size, columns = len(columns["step"]), columns | {"attempt": "a", "rank": 0}
    arrays = [
        pa.array(value, field.type)
        if isinstance(value := columns.get(field.name), np.ndarray)
        else pa.repeat(pa.scalar(value, field.type), size)
        for field in TABLES[table]
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=TABLES[table])


def window_query(folder: Path) -> tuple[int, float]:
    os.chdir(folder)
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false;" + Path("views.sql").read_text())
        seen = db.sql("SELECT multiplicity, sum(stop - start) FROM coverage GROUP BY 1").fetchall()
        masses = "SELECT sum(stop - start)::DOUBLE AS w FROM spans GROUP BY unit"
        [(kish,)] = db.sql(f"SELECT sum(w) ** 2 / sum(w * w) FROM ({masses})").fetchall()
    return sum(positions for _, positions in seen), kish


def command(*arguments: object) -> None:
    program = Path(sys.executable).with_name("exposure")
    subprocess.run([program, *map(str, arguments)], check=True, capture_output=True)


def best_seconds(work: Callable[..., object], *arguments: object) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - began)
    return min(times)


if __name__ == "__main__":
    print(f"exposure --help: {best_seconds(command, '--help'):.2f} s")
    with tempfile.TemporaryDirectory() as temporary:
        for spans in (10_000, 1_000_000, 20_000_000):
            ledger = Path(temporary, str(spans))
            write_ledger(ledger, spans)
            result, (unique, kish) = audit(ledger), window_query(ledger)
            assert result.D_unique == unique
            assert np.isclose(result.kish_support, kish)
            plain, ours = best_seconds(window_query, ledger), best_seconds(audit, ledger)
            in_shell = best_seconds(command, "audit", ledger)
            print(
                f"{spans:>11,} spans: window query {plain:.2f} s, audit() {ours:.2f} s"
                f" ({plain / ours:.1f}x), exposure audit {in_shell:.2f} s"
            )
