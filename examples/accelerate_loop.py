"""Trains a byte-level model on sums with Accelerate, and audits it.

    python examples/accelerate_loop.py runs/accelerate

The lines marked `# exposure` are all that recording adds.
"""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.utils.data import DataLoader

from exposure.analysis import audit
from exposure.integrations.accelerate import track  # exposure


def collate(texts: list[bytes]) -> dict[str, Tensor]:
    ids = nn.utils.rnn.pad_sequence([torch.tensor(list(text)) for text in texts], batch_first=True)
    return {"input_ids": ids, "attention_mask": ids != 0, "labels": ids.masked_fill(ids == 0, -100)}


def sums(firsts: range) -> list[bytes]:
    return [f"{a} + {b} = {a + b}\n".encode() for a in firsts for b in range(16)]


def loss_of(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    logits = model(batch["input_ids"])
    return nn.functional.cross_entropy(logits[:, :-1].mT, batch["labels"][:, 1:])


def train(ledger: Path) -> None:
    torch.manual_seed(0)
    accelerator = Accelerator(gradient_accumulation_steps=2)
    track(accelerator, ledger, resume_step=0)  # exposure: this script always starts afresh

    model = nn.Sequential(nn.Embedding(256, 32), nn.Linear(32, 256))
    model, optimizer, loader = accelerator.prepare(
        model,
        torch.optim.AdamW(model.parameters(), lr=0.02),
        DataLoader(sums(range(16)), 16, shuffle=True, collate_fn=collate),  # type: ignore[arg-type]
    )
    held_out = {name: t.to(accelerator.device) for name, t in collate(sums(range(16, 18))).items()}
    for epoch in range(3):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(loss_of(model, batch))
                optimizer.step()
                optimizer.zero_grad()
        with torch.no_grad():
            accelerator.log({"val_loss": loss_of(model, held_out).item()}, step=epoch)
    accelerator.end_training()
    if accelerator.is_main_process:
        found = audit(ledger)
        print(f"{found.steps} steps, {found.D_total:,} tokens, {found.D_unique:,} unique")


if __name__ == "__main__":
    train(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/accelerate"))
