"""Real loaders, with the model's own loss as the judge of what was trained on."""

from collections import Counter
from dataclasses import dataclass

import datasets
import numpy as np
import pytest
import torch
from helpers import (
    EOS,
    TinyLM,
    codes,
    collate,
    column,
    documents,
    padded_batches,
    real_tokens,
    trainable,
    update,
)
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from exposure import Corpus, Recorder
from exposure.analysis import audit
from exposure.examples import random_windows

DOCUMENTS = documents(40)


class TappedLM(TinyLM):
    def __init__(self):
        super().__init__()
        self.seen = Counter()

    def forward(self, input_ids, attention_mask=None, labels=None):
        self.seen.update(tuple(row[row >= 0].tolist()) for row in labels)
        return super().forward(input_ids, attention_mask, labels)

    def multiplicity(self):
        tokens = Counter()
        for row, times in self.seen.items():
            tokens[times] += len(row)
        return tokens


def collate_rows(rows):
    return collate([row["input_ids"] for row in rows])


def stream():
    rows = datasets.Dataset.from_dict({"input_ids": DOCUMENTS})
    return rows.to_iterable_dataset(num_shards=4).shuffle(seed=0, buffer_size=8)


def train(rec, model, optimizer, loader, steps=None):
    for step, batch in enumerate(rec.wrap(loader), 1):
        model(**batch).backward()
        update(optimizer)
        if step == steps:
            break


@pytest.mark.parametrize(
    ("method", "persistent"), [("fork", False), ("fork", True), ("spawn", True)]
)
def test_worker_processes_that_fetch_ahead(run, method, persistent):
    model, optimizer = trainable(TappedLM())
    options = {"multiprocessing_context": method, "persistent_workers": persistent}
    loader = DataLoader(DOCUMENTS, 4, True, collate_fn=collate, num_workers=2, **options)
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for steps in (3, None, 5):
            train(rec, model, optimizer, loader, steps)
    result = audit(run)
    assert (result.multiplicity, result.steps, result.findings) == (model.multiplicity(), 18, [])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_streaming_dataset(run, workers):
    model, optimizer = trainable(TappedLM())
    loader = DataLoader(stream(), 4, collate_fn=collate_rows, num_workers=workers)
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for epoch, steps in enumerate((None, 4)):
            rec.wrap(loader).dataset.set_epoch(epoch)
            train(rec, model, optimizer, loader, steps)
    assert audit(run).multiplicity == model.multiplicity()
    assert model.seen.total() == 56


@pytest.mark.parametrize(("streams", "workers"), [(False, 0), (False, 2), (True, 0)])
def test_a_stateful_loader_resumes_through_the_wrapper(run, streams, workers):
    def loader():
        rows = datasets.Dataset.from_dict({"input_ids": DOCUMENTS})
        rows = rows.to_iterable_dataset(num_shards=2) if streams else rows
        return StatefulDataLoader(
            rows, 4, not streams, collate_fn=collate_rows, num_workers=workers
        )

    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        wrapped = rec.wrap(loader())
        for step, batch in zip(range(1, 7), wrapped, strict=False):
            model(**batch).backward()
            update(optimizer)
            if step == 4:
                saved = wrapped.state_dict(), rec.state_dict()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        wrapped = rec.wrap(loader())
        wrapped.load_state_dict(saved[0])
        rec.load_state_dict(saved[1])
        for batch in wrapped:
            model(**batch).backward()
            update(optimizer)
    result = audit(run)
    assert (result.multiplicity, result.steps) == ({1: sum(map(len, DOCUMENTS))}, 10)
    assert result.rolled_back_tokens > 0


def test_a_loop_with_no_loader(run, monkeypatch):
    drawn, get_batch = [], random_windows.get_batch
    monkeypatch.setattr(random_windows, "get_batch", lambda d: drawn.append(d) or get_batch(d))
    for steps in (30, 60):
        random_windows.train(run, steps)
    result, step = audit(run), 2 * 4 * 256
    assert (result.D_total, result.loss_tokens) == (60 * step, 60 * step)
    assert (result.rolled_back_tokens, result.findings) == (5 * step, [])
    covered = len(drawn[0]) * (1 - np.exp(-60 * step / len(drawn[0])))
    assert result.D_unique == pytest.approx(covered, rel=0.1)
    assert column(run, "SELECT step FROM evals ORDER BY step") == [25, 50]


def megatron_batches():
    """Windows of 65 that overlap by one, with the loss on each EOS input masked."""
    windows = torch.tensor([token for document in DOCUMENTS for token in document]).unfold(
        0, 65, 64
    )
    for rows in windows.split(4):
        tokens = rows[:, :-1].contiguous()
        yield {
            "tokens": tokens,
            "labels": rows[:, 1:].contiguous(),
            "attention_mask": torch.ones(len(rows), 1, 64, 64).tril() < 0.5,
            "loss_mask": (tokens != EOS).float(),
            "position_ids": torch.arange(64).expand(len(rows), 64),
        }


@dataclass(slots=True)
class Microbatch:
    input: torch.Tensor
    labels: torch.Tensor
    positions: torch.Tensor
    padding_mask: torch.Tensor

    def as_input_dict(self):
        return {name: getattr(self, name) for name in self.__slots__}


def torchtitan_batches():
    """One flat row of documents, each shifted on its own, and then padding."""
    for first in range(0, len(DOCUMENTS), 5):
        group = DOCUMENTS[first : first + 5]
        spare = 160 - sum(len(document) - 1 for document in group)
        columns = (
            [token for document in group for token in document[:-1]] + [0] * spare,
            [token for document in group for token in document[1:]] + [-100] * spare,
            [place for d in group for place in range(len(d) - 1)] + list(range(spare)),
            [False] * (160 - spare) + [True] * spare,
        )
        yield Microbatch(*map(torch.tensor, columns))


def older_torchtitan_batches():
    return (({"input": batch["tokens"]}, batch["labels"]) for batch in megatron_batches())


@pytest.mark.parametrize("how", ["observe", "wrap"])
@pytest.mark.parametrize(
    ("batches", "read"),
    [
        (megatron_batches, lambda b: (b["tokens"], b["tokens"].numel(), b["loss_mask"].sum())),
        (torchtitan_batches, lambda b: (b.input, (~b.padding_mask).sum(), (b.labels >= 0).sum())),
        (older_torchtitan_batches, lambda b: (b[0]["input"], b[1].numel(), b[1].numel())),
    ],
    ids=["Megatron", "torchtitan", "older torchtitan"],
)
def test_layouts(run, tmp_path, batches, read, how):
    model, optimizer = trainable()
    corpus = Corpus.build(DOCUMENTS, tmp_path / "corpus", eos_id=EOS)
    with Recorder(run, model=model, optimizer=optimizer, corpus=corpus) as rec:
        for batch in rec.wrap(batches()) if how == "wrap" else batches():
            if how == "observe":
                rec.observe(batch)
            model(read(batch)[0].clone()).square().mean().backward()
            update(optimizer)
    tokens, terms = (sum(int(read(batch)[i]) for batch in batches()) for i in (1, 2))
    result = audit(run)
    assert (result.D_total, result.loss_tokens, result.multiplicity) == (tokens, terms, {1: tokens})
    assert not codes(result, "warning", "error")


def test_live_figures(run):
    model, optimizer = trainable()
    batches = [collate(documents(4, seed=seed), width=32) for seed in range(20)]
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        assert rec.live() == {"tokens": 0, "loss_tokens": 0}
        for passes in (1, 2, 3):
            train(rec, model, optimizer, batches)
            tokens = passes * real_tokens(batches)
            expected = {"tokens": tokens, "loss_tokens": tokens - passes * 80, "repetition": passes}
            assert rec.live() == pytest.approx(expected, abs=0.1)  # repetition is a step behind
        model(**batches[0]).backward()
        rec.step(skipped=True)
    assert rec.live() == pytest.approx(expected, abs=0.02)


def test_a_look_at_the_live_figures_does_not_settle_the_latest_update(run):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for batch in padded_batches(3):
            model(**batch).backward()
            update(optimizer)
            rec.live()
            rec.step(loss=7)
    assert column(run, "SELECT loss FROM steps") == [7] * 3
