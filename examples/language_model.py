"""Trains a small byte-level transformer on the docstrings of Python's standard library.

    python examples/language_model.py runs/lm
    exposure audit runs/lm

This is what `exposure demo` runs. The lines marked `# exposure` are all that recording adds.
"""

import ast
import math
import random
import sys
import sysconfig
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import exposure  # exposure

EOS, PAD, VOCABULARY = 256, 257, 258
CONTEXT, BATCH_SIZE, EPOCHS, EXAMPLES = 96, 32, 3, 3000


def docstring_summaries() -> list[str]:
    """The first paragraph of each docstring. Some occur several times, as in any real corpus."""
    summaries = []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and (
                doc := ast.get_docstring(node)
            ):
                summaries.append(" ".join(doc.split("\n\n")[0].split()))
    random.Random(0).shuffle(summaries)
    return summaries[:EXAMPLES]


class Texts(Dataset[torch.Tensor]):
    def __init__(self, texts: list[str]) -> None:
        self.texts = texts

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.tensor([*self.texts[index].encode(errors="replace"), EOS][:CONTEXT])


def collate(examples: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    ids = nn.utils.rnn.pad_sequence(examples, batch_first=True, padding_value=PAD)
    return {
        "input_ids": ids,
        "attention_mask": (ids != PAD).long(),
        "labels": ids.masked_fill(ids == PAD, -100),
    }


class LanguageModel(nn.Module):
    def __init__(self, width: int = 64, layers: int = 2, context: int = CONTEXT) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))

    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """The mean next-token loss. Padding is on the right, where causal attention never looks."""
        length = input_ids.shape[1]
        causal = nn.Transformer.generate_square_subsequent_mask(length)
        hidden = self.tokens(input_ids) + self.positions.weight[:length]
        for block in self.blocks:
            hidden = block(hidden, causal, is_causal=True)
        logits = self.head(hidden[:, :-1])
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())


def train(ledger: Path) -> None:
    torch.manual_seed(0)
    texts = docstring_summaries()
    held_out = set(texts[: len(texts) // 20])
    training = [text for text in texts if text not in held_out]
    validation = collate(list(Texts(sorted(held_out))))  # type: ignore[call-overload]
    loader = DataLoader(
        Texts(training), BATCH_SIZE, shuffle=True, collate_fn=collate, num_workers=2
    )
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, EPOCHS * len(loader))
    print(f"Training on {len(training):,} docstrings. Loss by chance: {math.log(VOCABULARY):.2f}")

    with exposure.Recorder(ledger, model=model, optimizer=optimizer) as rec:  # exposure
        for epoch in range(1, EPOCHS + 1):
            for batch in rec.wrap(loader):  # exposure
                model(batch["input_ids"], batch["labels"]).backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
            with torch.no_grad():
                loss = model(validation["input_ids"], validation["labels"])
            rec.log_eval(loss)  # exposure, optional
            print(f"Epoch {epoch}: held-out loss {loss:.2f}")


if __name__ == "__main__":
    train(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/lm"))
