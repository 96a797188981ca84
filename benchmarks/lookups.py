"""`show`, `find`, `spikes` and `diff` on a large ledger: python benchmarks/lookups.py [FOLDER]."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from auditing import SOURCES, SPANS_PER_STEP, best_seconds, command, rows

from exposure import Corpus, analysis
from exposure.ledger.schema import STEP_COUNTS
from exposure.ledger.store import open_store
from exposure.ledger.writer import LedgerWriter
from exposure.recording.corpus_option import corpus_facts

SPANS_PER_ROW, SPANS_PER_DOCUMENT, EOS = 4, 20, 0


def write_corpus(folder: Path, documents: int) -> Corpus:
    """Named documents of 150 to 450 bytes, in made-up words, from three sources."""
    rng = np.random.default_rng(0)
    letters = np.frombuffer(b"etaoinshrdlcumwfgypb     ", np.uint8)
    files = []
    for source in SOURCES:
        ends = np.cumsum([0, *rng.integers(150, 450, -(-documents // len(SOURCES)))])
        text = letters[rng.integers(0, len(letters), ends[-1], np.uint8)]
        texts = pa.LargeStringArray.from_buffers(len(ends) - 1, *map(pa.py_buffer, (ends, text)))
        names = [f"{source}/{number}" for number in range(len(texts))]
        files.append(folder.with_name(f"{source}.parquet"))
        pq.write_table(pa.table({"id": names, "text": texts}), files[-1], row_group_size=20_000)
    corpus = Corpus.from_files(files, folder, tokenizer="bytes", eos_id=EOS)
    for file in files:
        file.unlink()
    return corpus


def spike_steps(steps: int) -> list[int]:
    return [steps * tenths // 10 for tenths in (3, 5, 8)]


def write_large_run(folder: Path, spans: int, seed: int = 0) -> None:
    """A ledger, with its index in `folder / "corpus"`: weighted sampling with replacement.

    The loss falls, and spikes at `spike_steps`. Segments have made-up hashes.
    """
    folder, rng = Path(folder), np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    corpus = write_corpus(folder / "corpus", max(spans // SPANS_PER_DOCUMENT, 30))
    sizes, steps = corpus.lengths(), spans // SPANS_PER_STEP
    popularity = np.random.default_rng(0).permutation(len(corpus))
    manifest = {"attempt": "a", "rank": 0, "world_size": 1, "start_step": 0, "config": "{}"}
    writer = LedgerWriter(open_store(folder), manifest | corpus_facts(corpus, folder))
    for first in range(1, steps + 1, 500):
        numbers = np.arange(first, min(first + 500, steps + 1))
        size = len(numbers) * SPANS_PER_STEP
        units = popularity[(rng.random(size) ** 2 * len(corpus)).astype(np.int64)]
        # A row begins and ends inside a document.
        place = np.arange(size) % SPANS_PER_ROW
        cuts = rng.integers(40, sizes[units] - 40)
        starts = np.where(place == 0, cuts, 0)
        lengths = np.where(place == SPANS_PER_ROW - 1, cuts, sizes[units]) - starts
        in_rows = lengths.reshape(-1, SPANS_PER_ROW)
        pieces = {
            "step": numbers.repeat(SPANS_PER_STEP),
            "applied": True,
            "micro_batch": 0,
            "row": np.arange(size) % SPANS_PER_STEP // SPANS_PER_ROW,
            "row_offset": (in_rows.cumsum(1) - in_rows).ravel(),
        }
        certain = rng.random(size) < 0.999
        span_columns = pieces | {"unit": units, "start": starts, "stop": starts + lengths}
        span_columns |= {"certain": certain, "placement": np.where(certain, "matched", "inferred")}
        span_columns["source"] = corpus.sources_of(units).to_numpy(zero_copy_only=False)
        hashes = ((units << 20) + (starts << 10) + lengths) * -0x61C8864680B583EB
        segment_columns = pieces | {"hash": hashes, "length": lengths, "certain": False}
        batches = {"spans": span_columns, "segments": segment_columns}
        batches = {t: with_targets(rows(t, c), place == 0, lengths) for t, c in batches.items()}
        writer.commit(batches | {"steps": step_rows(numbers, lengths, steps, rng)})
    writer.close(steps)


def with_targets(batch: pa.RecordBatch, starts: np.ndarray, stops: np.ndarray) -> pa.RecordBatch:
    columns, offsets = dict(zip(batch.schema.names, batch.columns, strict=True)), len(batch) + 1
    for name, values in (("target_starts", starts), ("target_stops", stops)):
        columns[name] = pa.ListArray.from_arrays(np.arange(offsets), values.astype(np.int32))
    return pa.RecordBatch.from_pydict(columns, batch.schema)


def step_rows(
    numbers: np.ndarray, lengths: np.ndarray, steps: int, rng: np.random.Generator
) -> pa.RecordBatch:
    tokens, sequences = lengths.reshape(len(numbers), -1).sum(1), SPANS_PER_STEP // SPANS_PER_ROW
    loss = (2 + 8 * numbers**-0.4) * rng.lognormal(0, 0.01, len(numbers))
    loss *= 1 + np.isin(numbers, spike_steps(steps))
    columns = dict.fromkeys(STEP_COUNTS, 0) | {"step": numbers, "status": "applied", "notes": []}
    columns |= dict.fromkeys(("sequences", "aligned_rows", "cut_rows"), sequences)
    columns |= {"tokens": tokens, "loss_tokens": tokens - sequences, "micro_batches": 1}
    return rows("steps", columns | {"loss": loss, "lr": 3e-4 * (1 - numbers / (steps + 1))})


def measure(run: Path) -> None:
    step = analysis.spikes(run).spikes[1]["step"]
    piece = analysis.show(run, step).pieces[1]
    text = "".join(part["text"] for part in piece["runs"])[:-1]
    assert step in analysis.find(run, text).steps
    cases = {
        "show": ("show", [step], {}, ["--step", step]),
        "find, a document's text": ("find", [text], {}, [text]),
        "find, 20 tokens": ("find", [text[20:40]], {}, [text[20:40]]),
        "find, text that is not there": ("find", [text[::-1]], {}, [text[::-1]]),
        "find --document": ("find", [], {"document": piece["name"]}, ["--document", piece["name"]]),
        "spikes": ("spikes", [], {}, []),
        "diff, with itself": ("diff", [run], {}, [run]),
    }
    for label, (name, arguments, options, words) in cases.items():
        twin = getattr(analysis, name)
        in_python = best_seconds(lambda f=twin, a=arguments, o=options: f(run, *a, **o))
        in_shell = best_seconds(command, name, run, *words)
        print(f"{label:<30} {name}() {in_python:.2f} s, exposure {name} {in_shell:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        ledger = Path(sys.argv[1] if len(sys.argv) > 1 else temporary)
        if not (ledger / "manifest").exists():
            write_large_run(ledger, 20_000_000)
        measure(ledger)
