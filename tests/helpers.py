"""Small models, batches and look-ups that many tests share."""

import random
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn

from exposure import Recorder
from exposure.analysis import audit, sql

REPOSITORY = Path(__file__).parents[1]
PAD, EOS, BOS, MASK, FIRST_WORD, VOCABULARY = 0, 1, 2, 3, 4, 500


class TinyLM(nn.Module):
    """Returns its loss when given labels, and otherwise logits."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 8)
        self.drop = nn.Dropout(dropout)
        self.head = nn.Linear(8, VOCABULARY)

    def forward(self, input_ids, attention_mask=None, labels=None):
        logits = self.head(self.drop(self.embed(input_ids)))
        if labels is None:
            return logits
        return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


def trainable(model=None):
    model = model or TinyLM()
    return model, torch.optim.SGD(model.parameters(), lr=0.1)


def update(optimizer):
    optimizer.step()
    optimizer.zero_grad()


def words(rng, count):
    return [rng.randrange(FIRST_WORD, VOCABULARY) for _ in range(count)]


def documents(count, shortest=5, longest=30, seed=0):
    """Distinct documents that end in EOS."""
    rng = random.Random(seed)
    return [[*words(rng, rng.randint(shortest, longest) - 1), EOS] for _ in range(count)]


def pad(rows, value=PAD, side="right", width=None):
    width = width or max(map(len, rows))
    fills = [[value] * (width - len(row)) for row in rows]
    pairs = zip(rows, fills, strict=True)
    return torch.tensor([row + fill if side == "right" else fill + row for row, fill in pairs])


def collate(rows, side="right", width=None):
    return {
        "input_ids": pad(rows, PAD, side, width),
        "attention_mask": pad([[1] * len(row) for row in rows], 0, side, width),
        "labels": pad(rows, -100, side, width),
    }


def chunks(items, size):
    return [items[first : first + size] for first in range(0, len(items), size)]


def padded_batches(count, size=4, seed=0):
    return [collate(rows) for rows in chunks(documents(count * size, seed=seed), size)]


def real_tokens(batches):
    return sum(int(batch["attention_mask"].sum()) for batch in batches)


def record(path, batches, **options):
    """One step for each batch, then the audit."""
    with Recorder(path, **options) as rec:
        for batch in batches:
            rec.observe(batch)
            rec.step()
    return audit(path)


def column(path, query, **options):
    return sql(path, query, **options).column(0).to_pylist()


def codes(result, *severities):
    return {f["code"] for f in result.findings if not severities or f["severity"] in severities}


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def cli(*arguments, **options):
    return run_python("-m", "exposure.cli", *arguments, **options)
