"""Trains a byte-level model on sums with Lightning, and audits it.

    python examples/lightning_module.py runs/lightning

The lines marked `# exposure` are all that recording adds.
"""

import sys
from pathlib import Path

import lightning
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from exposure.analysis import audit
from exposure.integrations.lightning import ExposureCallback  # exposure


def collate(texts: list[bytes]) -> dict[str, Tensor]:
    ids = nn.utils.rnn.pad_sequence([torch.tensor(list(text)) for text in texts], batch_first=True)
    return {"input_ids": ids, "attention_mask": ids != 0, "labels": ids.masked_fill(ids == 0, -100)}


def sums(firsts: range, shuffle: bool) -> DataLoader[bytes]:
    texts = [f"{a} + {b} = {a + b}\n".encode() for a in firsts for b in range(16)]
    return DataLoader(texts, 16, shuffle, collate_fn=collate)  # type: ignore[arg-type]


class Bigrams(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = nn.Sequential(nn.Embedding(256, 32), nn.Linear(32, 256))

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        logits = self.model(batch["input_ids"])
        return nn.functional.cross_entropy(logits[:, :-1].mT, batch["labels"][:, 1:])

    def validation_step(self, batch: dict[str, Tensor]) -> None:
        self.log("val_loss", self.training_step(batch), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.02)


def train(ledger: Path) -> None:
    torch.manual_seed(0)
    trainer = lightning.Trainer(
        callbacks=[ExposureCallback(ledger)],  # exposure
        max_epochs=3,
        accumulate_grad_batches=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Bigrams(), sums(range(16), shuffle=True), sums(range(16, 18), shuffle=False))
    if trainer.is_global_zero:
        found = audit(ledger)
        print(f"{found.steps} steps, {found.D_total:,} tokens, {found.D_unique:,} unique")


if __name__ == "__main__":
    train(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/lightning"))
