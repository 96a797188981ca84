"""Trains a small byte-level transformer on text from Python's standard library.

    python examples/language_model.py runs/lm
    exposure audit runs/lm

`exposure demo` runs this file. The lines marked `# exposure` are all that recording adds.
"""

import ast
import functools
import math
import random
import sys
import sysconfig
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import exposure  # exposure

EOS, VOCABULARY = 256, 257
CONTEXT, BATCH_SIZE, EPOCHS, DOCUMENTS = 128, 16, 3, 1200


@functools.cache
def library_texts() -> dict[str, list[bytes]]:
    """Two sources. Some texts occur several times, as in any real corpus."""
    texts: dict[str, list[bytes]] = {"docstrings": [], "messages": []}
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef) and (doc := ast.get_docstring(node)):
                texts["docstrings"].append(" ".join(doc.split()).encode(errors="replace")[:400])
            elif isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
                texts["messages"].append(ast.unparse(node.exc).encode(errors="replace"))
    return {source: random.Random(0).sample(found, len(found)) for source, found in texts.items()}


def pack(documents: list[bytes]) -> torch.Tensor:
    """Concatenate and chunk, which leaves no trace of the documents."""
    stream = torch.tensor([token for document in documents for token in (*document, EOS)])
    return stream[: len(stream) // CONTEXT * CONTEXT].view(-1, CONTEXT)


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
        """The mean next-token loss."""
        length = input_ids.shape[1]
        causal = nn.Transformer.generate_square_subsequent_mask(length)
        hidden = self.tokens(input_ids) + self.positions.weight[:length]
        for block in self.blocks:
            hidden = block(hidden, causal, is_causal=True)
        logits = self.head(hidden[:, :-1])
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())


def train(ledger: Path) -> None:
    torch.manual_seed(0)
    texts = library_texts()
    corpus = {"docstrings": texts["docstrings"][:DOCUMENTS], "messages": texts["messages"][:200]}
    mixture = corpus["docstrings"] + 3 * corpus["messages"]
    held_out = pack([t for t in texts["docstrings"][-100:] if t not in corpus["docstrings"]])
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    print(f"Training on {len(mixture):,} texts. Loss by chance: {math.log(VOCABULARY):.2f}")

    with exposure.Recorder(  # exposure
        ledger, model=model, optimizer=optimizer, corpus=corpus, eos_id=EOS
    ) as rec:
        for epoch in range(1, EPOCHS + 1):
            random.Random(epoch).shuffle(mixture)
            loader = DataLoader(TensorDataset(pack(mixture)), BATCH_SIZE, num_workers=2)
            for (ids,) in rec.wrap(loader):  # exposure
                model(ids, labels=ids).backward()
                optimizer.step()
                optimizer.zero_grad()
            with torch.no_grad():
                loss = model(held_out, labels=held_out)
            rec.log_eval(loss)  # exposure, optional
            print(f"Epoch {epoch}: held-out loss {loss:.2f}")


if __name__ == "__main__":
    train(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/lm"))
