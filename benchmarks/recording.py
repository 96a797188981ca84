"""What recording costs a training loop. Every figure is a ratio within this one run."""

import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch

from exposure import Corpus, Recorder
from exposure.analysis import audit
from exposure.examples.language_model import LanguageModel

Batch = dict[str, torch.Tensor]


def make_batches(count: int, rows: int, width: int, vocabulary: int) -> list[Batch]:
    batches = []
    for _ in range(count):
        mask = torch.arange(width) < torch.randint(width // 2, width + 1, (rows, 1))
        ids = torch.randint(1, vocabulary, (rows, width)) * mask
        labels = ids.masked_fill(~mask, -100)
        batches.append({"input_ids": ids, "attention_mask": mask.long(), "labels": labels})
    return batches


def median_microseconds(
    contenders: dict[str, Callable[[Batch], object]],
    batches: list[Batch],
    between: Callable[[], object],
    settle: Callable[[], object],
    turns: int,
) -> dict[str, float]:
    """Contenders take turns, so that drift in the machine's speed hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(turns):
        for name, count in contenders.items():
            for batch in batches:
                between()
                began = time.perf_counter()
                count(batch)
                times[name].append(time.perf_counter() - began)
            settle()
    return {name: statistics.median(values) * 1e6 for name, values in times.items()}


def training_thread(folder: Path) -> None:
    print("One 8x2048 micro-batch (ids, mask, labels) on the training thread, median")
    totals: Counter[str] = Counter()
    seen: Counter[int] = Counter()
    example_ids = torch.arange(8)

    def by_hand(batch: Batch) -> None:
        totals["tokens"] += int(batch["attention_mask"].sum())
        totals["loss_tokens"] += int((batch["labels"][:, 1:] != -100).sum())
        seen.update(example_ids.tolist())

    batches = make_batches(16, 8, 2048, 50_000)
    model, work = LanguageModel(), make_batches(1, 8, 96, 256)[0]
    settings = {
        "between forwards": (batches, lambda: model(work["input_ids"], work["labels"]).backward()),
        "one batch, hot": (batches[:1] * 16, int),
        "16 batches, hot": (batches, int),
    }
    for setting, (timed, between) in settings.items():
        with Recorder(folder / setting) as rec:
            contenders = {"by hand": by_hand, "observe": rec.observe}
            # The worker catches up between turns, as it does while a model computes.
            cost = median_microseconds(contenders, timed, between, rec.state_dict, 40)
        print(
            f"  {setting:17} by hand {cost['by hand']:5.1f} us, observe {cost['observe']:5.1f} us,"
            f" ratio {cost['observe'] / cost['by hand']:.2f}"
        )


def step_time(folder: Path, rows: int, width: int, steps: int, rounds: int) -> None:
    model = LanguageModel(width=128, layers=4, context=width)
    optimizer = torch.optim.AdamW(model.parameters())
    batches = make_batches(steps, rows, width, 256)

    def train(options: dict[str, object] | None) -> float:
        rec = None
        if options is not None:
            ledger = tempfile.mkdtemp(dir=folder)
            rec = Recorder(ledger, model=model, optimizer=optimizer, pad_id=0, **options)
        for timed in (batches[:2], batches):  # the first warms up
            began = time.perf_counter()
            for batch in rec.wrap(timed) if rec else timed:
                model(batch["input_ids"], batch["labels"]).backward()
                optimizer.step()
                optimizer.zero_grad()
        elapsed = time.perf_counter() - began
        if rec:
            rec.close()
        return elapsed

    documents = [
        ids[mask > 0]
        for b in batches
        for ids, mask in zip(b["input_ids"], b["attention_mask"], strict=True)
    ]
    corpus = Corpus.build(documents, folder / "corpus")
    arms = {"plain": None, "recorded": {}, "recorded with a corpus": {"corpus": corpus}}
    seconds: dict[str, list[float]] = {name: [] for name in arms}
    for _ in range(rounds):
        for name in random.sample(list(arms), len(arms)):
            seconds[name].append(train(arms[name]))
    plain = seconds.pop("plain")
    print(f"  {rows}x{width}: {1e3 * statistics.median(plain) / steps:.0f} ms a step")
    for name, times in seconds.items():
        growth = [100 * (ours / theirs - 1) for ours, theirs in zip(times, plain, strict=True)]
        error = 2 * statistics.stdev(growth) / rounds**0.5
        print(f"  {name}: {statistics.mean(growth):+.2f}% (+-{error:.2f})")


def throughput(folder: Path) -> None:
    """The sketch samples most of a small text, and so has most to do where one is repeated."""
    for name, count in (("new text", 4000), ("16 batches repeated", 16)):
        batches = make_batches(count, 8, 2048, 50_000)
        with Recorder(folder / name) as rec:
            began = time.process_time()
            for step in range(4000):
                rec.observe(batches[step % count])
                rec.step()
        seconds, tokens = time.process_time() - began, audit(rec.path).D_total
        print(f"From batch to Parquet, {name}: {tokens / seconds / 1e6:.0f}M tokens per CPU second")


if __name__ == "__main__":
    torch.manual_seed(0)
    random.seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        training_thread(Path(temporary))
        throughput(Path(temporary))
        print("Step time of a 4-layer transformer of width 128, mean of paired rounds")
        step_time(Path(temporary), rows=8, width=256, steps=20, rounds=100)
