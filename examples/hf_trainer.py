"""Records a Hugging Face Trainer. The model and the tokenizer are made here, so it runs offline.

python examples/hf_trainer.py runs/trainer
exposure audit runs/trainer
"""

import sys
import tempfile

import tokenizers
import transformers

from exposure.integrations.transformers import track

SUMS = [(f"{a} plus {b} is", f" {a + b}") for a in range(20) for b in range(20)]


def tiny_tokenizer() -> transformers.PreTrainedTokenizerFast:
    """One token for each character."""
    symbols = ["<pad>", "<eos>", *sorted({c for pair in SUMS for c in "".join(pair)})]
    model = tokenizers.models.BPE({symbol: i for i, symbol in enumerate(symbols)}, merges=[])
    return transformers.PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
        tokenizer_object=tokenizers.Tokenizer(model), pad_token="<pad>", eos_token="<eos>"
    )


def tiny_model(vocabulary: int) -> transformers.PreTrainedModel:
    transformers.set_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=None,
    )
    return transformers.LlamaForCausalLM(config)


def train(ledger: str, checkpoints: str) -> None:
    tokenizer = tiny_tokenizer()
    rows = [tokenizer(f"{question}{answer}<eos>") for question, answer in SUMS]
    trainer = transformers.Trainer(
        model=tiny_model(len(tokenizer)),
        args=transformers.TrainingArguments(
            checkpoints,
            num_train_epochs=2,
            gradient_accumulation_steps=2,
            learning_rate=0.01,
            eval_strategy="epoch",
            logging_steps=20,
            report_to="none",  # or "tensorboard", or "wandb", to see exposure/tokens there
        ),
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        processing_class=tokenizer,
        train_dataset=[row for number, row in enumerate(rows) if number % 11],
        eval_dataset=rows[::11],
    )
    track(trainer, ledger)
    trainer.train()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        train(sys.argv[1] if len(sys.argv) > 1 else "runs/trainer", folder)
