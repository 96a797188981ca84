"""Trains on a stream whose loader has a common bug, which neither PyTorch nor the loss reveals.

    python examples/unsharded_workers.py runs/bug
    exposure audit runs/bug --check

Each DataLoader worker gets its own copy of an IterableDataset. This one does not divide its rows
between them, so one pass trains on every row twice. `exposure demo` runs this file too.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.data import DataLoader, IterableDataset

import exposure  # exposure
from exposure.examples.language_model import BATCH_SIZE, EOS, LanguageModel, library_texts, pack

DOCUMENTS = 700


class Stream(IterableDataset[torch.Tensor]):
    def __init__(self, documents: list[bytes]) -> None:
        self.rows = pack(documents)

    def __iter__(self) -> Iterator[torch.Tensor]:
        # The fix, with worker = get_worker_info(): self.rows[worker.id :: worker.num_workers]
        yield from self.rows


def train(ledger: Path) -> None:
    torch.manual_seed(0)
    documents = list(dict.fromkeys(library_texts()["docstrings"]))[:DOCUMENTS]
    loader = DataLoader(Stream(documents), BATCH_SIZE, num_workers=2)
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    print(f"Training one pass over {len(documents):,} texts, from an IterableDataset on 2 workers.")

    with exposure.Recorder(  # exposure
        ledger, model=model, optimizer=optimizer, corpus={"docstrings": documents}, eos_id=EOS
    ) as rec:
        for ids in rec.wrap(loader):  # exposure
            model(ids, labels=ids).backward()
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    train(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/bug"))
