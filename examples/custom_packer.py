"""Declares source spans from a packer, so that a stream cut into rows gets an exact D_unique.

    python examples/custom_packer.py runs/packed
    exposure audit runs/packed

The packer already knows which slice of which document it puts in a row. It only has to say so.
"""

import random
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

import exposure
from exposure.examples.language_model import CONTEXT, EOS, LanguageModel

Span = tuple[str | None, int, int]
ROWS_PER_BATCH = 16


def pack(documents: Iterable[tuple[str, bytes]]) -> Iterator[tuple[list[int], list[Span]]]:
    """Full rows of documents joined by EOS, each with its spans. The last part-row is dropped."""
    row: list[int] = []
    spans: list[Span] = []
    for name, text in documents:
        # The packer adds EOS itself, so that token has no source: its unit is None.
        for unit, tokens in ((name, list(text)), (None, [EOS])):
            start = 0
            while start < len(tokens):
                stop = min(len(tokens), start + CONTEXT - len(row))
                row += tokens[start:stop]
                spans.append((unit, start, stop))
                start = stop
                if len(row) == CONTEXT:
                    yield row, spans
                    row, spans = [], []


def train(ledger: Path) -> None:
    torch.manual_seed(0)
    files = sorted((Path(sysconfig.get_path("stdlib")) / "json").glob("*.py"))
    documents = [(path.name, path.read_bytes()) for path in files]
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    with exposure.Recorder(ledger, model=model, optimizer=optimizer) as rec:
        for epoch in range(2):
            random.Random(epoch).shuffle(documents)
            packed = list(pack(documents))
            for first in range(0, len(packed), ROWS_PER_BATCH):
                rows, spans = zip(*packed[first : first + ROWS_PER_BATCH], strict=True)
                ids = torch.tensor(rows)
                rec.observe({"input_ids": ids, "labels": ids}, spans=spans)
                model(ids, ids).backward()
                optimizer.step()
                optimizer.zero_grad()


if __name__ == "__main__":
    train(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/packed"))
