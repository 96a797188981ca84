"""A loop in the manner of nanoGPT: no DataLoader, random windows, and a checkpoint to resume from.

    python examples/random_windows.py runs/windows 40
    python examples/random_windows.py runs/windows 80      # resumes from the last checkpoint
    exposure audit runs/windows

The lines marked `# exposure` are all that recording adds.
"""

import sys
from pathlib import Path

import torch
from torch import nn

import exposure  # exposure
from exposure.examples.language_model import EOS, VOCABULARY, library_texts

CONTEXT, BATCH_SIZE, ACCUMULATION, CHECKPOINT_EVERY = 256, 4, 2, 25


class Bigram(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.logits = nn.Embedding(VOCABULARY, VOCABULARY)

    def forward(self, idx: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits = self.logits(idx)
        return logits, nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def get_batch(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    windows = data.unfold(0, CONTEXT + 1, 1)[torch.randint(len(data) - CONTEXT, (BATCH_SIZE,))]
    return windows[:, :-1], windows[:, 1:]


def train(ledger: Path, steps: int) -> None:
    data = torch.tensor([t for text in library_texts()["docstrings"][:800] for t in (*text, EOS)])
    train_data, val_data = data[:-5000], data[-5000:]
    model = Bigram()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    checkpoint, done = ledger.with_name(f"{ledger.name}.pt"), 0

    # With no loader to wrap, the model's own inputs say what it trains on.
    rec = exposure.Recorder(  # exposure
        ledger, model=model, optimizer=optimizer, eos_id=EOS, resume_step=0
    )
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        rec.load_state_dict(saved["ledger"])  # exposure
        done = saved["step"]

    torch.manual_seed(done)
    x, y = get_batch(train_data)
    for step in range(done + 1, steps + 1):
        for _ in range(ACCUMULATION):
            _, loss = model(x, y)
            x, y = get_batch(train_data)  # fetched ahead, and counted only once it is run
            (loss / ACCUMULATION).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % CHECKPOINT_EVERY == 0:
            with torch.no_grad():
                _, val_loss = model(*get_batch(val_data))
            rec.log_eval(val_loss)  # exposure
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state | {"ledger": rec.state_dict()}, checkpoint)  # exposure
            print(f"Step {step}: held-out loss {val_loss:.2f}, {rec.live()}")
    rec.close()  # exposure


if __name__ == "__main__":
    train(Path(sys.argv[1]), int(sys.argv[2]))
