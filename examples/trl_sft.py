"""Records TRL's SFTTrainer, with packed rows and a loss on completions only. It runs offline.

python examples/trl_sft.py runs/sft
exposure audit runs/sft
exposure audit runs/sft --basis loss
"""

import os
import sys
import tempfile

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL reports each trainer that is made

import datasets
from trl import SFTConfig, SFTTrainer  # type: ignore[attr-defined]

from exposure.examples.hf_trainer import SUMS, tiny_model, tiny_tokenizer
from exposure.integrations.transformers import track


def train(ledger: str, checkpoints: str) -> None:
    tokenizer = tiny_tokenizer()
    rows = [{"prompt": question, "completion": answer} for question, answer in SUMS]
    trainer = SFTTrainer(
        model=tiny_model(len(tokenizer)),
        args=SFTConfig(
            checkpoints,
            packing=True,
            max_length=64,
            num_train_epochs=3,
            learning_rate=0.01,
            bf16=False,
            report_to="none",
        ),
        processing_class=tokenizer,
        train_dataset=datasets.Dataset.from_list(rows),
    )
    track(trainer, ledger)
    trainer.train()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        train(sys.argv[1] if len(sys.argv) > 1 else "runs/sft", folder)
