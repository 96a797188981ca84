"""Tiny real trainers, and a tap on what their losses see. As a script, one rank of two."""

import dataclasses
import json
import os
import random
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import accelerate
import datasets
import huggingface_hub
import pytest
import tokenizers
import torch
import transformers
import trl
from helpers import BOS, EOS, FIRST_WORD, PAD, documents

from exposure.integrations.transformers import track

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
VOCABULARY = 64
DOCS = [
    [FIRST_WORD + token % (VOCABULARY - FIRST_WORD) for token in doc[:-1]] + [EOS]
    for doc in documents(24, 6, 16)
]
DOCS += DOCS[:2]  # 13 batches of 2, so the last accumulation window is short
# TRL's settings for each mode. All are run with pad equal to EOS.
SFT_MODES = {
    "padded": {},
    "packing": {"packing": True, "max_length": 24},
    "padding_free": {"padding_free": True, "max_length": None, "pad_to_multiple_of": 8},
    "completion": {"completion_only_loss": True},
    "packed_completion": {"completion_only_loss": True, "packing": True, "max_length": 24},
}
MODES = ["trainer", *SFT_MODES]


@pytest.fixture(autouse=True)
def isolated():
    """Offline, although the Hub has read its variables by now. Accelerate's state is global."""
    offline = mock.patch.multiple(huggingface_hub.constants, **dict.fromkeys(OFFLINE, True))
    with offline, mock.patch.dict(os.environ, OFFLINE):
        yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()


def tokenizer(pad=PAD):
    words = {f"<{number}>": number for number in range(VOCABULARY)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<3>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": f"<{pad}>", "eos_token": f"<{EOS}>", "bos_token": f"<{BOS}>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, num_attention_heads=2, attention_dropout=0.1, **sizes
    )
    return transformers.LlamaForCausalLM(config)


def table(docs=DOCS):
    return datasets.Dataset.from_dict({"input_ids": docs})


def texts(docs, completions):
    """TRL tokenizes these, and appends EOS."""
    words = [[f"<{token}> " for token in doc[:-1]] for doc in docs]
    if not completions:
        return datasets.Dataset.from_dict({"text": ["".join(doc) for doc in words]})
    rows = [{"prompt": "".join(doc[:3]), "completion": "".join(doc[3:])} for doc in words]
    return datasets.Dataset.from_list(rows)


def make(folder, mode="trainer", *, kind=None, parts=None, **settings):
    """A trainer. `parts` are its own arguments, and `settings` those of its configuration."""
    settings = {
        "output_dir": str(folder),
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 3,
        "num_train_epochs": 2,
        "learning_rate": 0.01,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "use_cpu": True,
        "bf16": False,
        "activation_checkpointing": False,
        **SFT_MODES.get(mode, {}),
        **settings,
    }
    if mode == "trainer":
        kind, args = kind or transformers.Trainer, transformers.TrainingArguments(**settings)
        collator = transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
        usual = {"data_collator": collator, "train_dataset": table()}
        usual["eval_dataset"] = table(DOCS[:4])
    else:
        kind, args = kind or trl.SFTTrainer, trl.SFTConfig(**settings)
        usual = {"processing_class": tokenizer(pad=EOS)}
        usual["train_dataset"] = texts(DOCS, "completion" in mode)
        usual["eval_dataset"] = texts(DOCS[:4], "completion" in mode)
    return kind(args=args, **{"model": llama(), **usual, **(parts or {})})


class At(transformers.TrainerCallback):
    """Calls `action(control)` after an update. Without one, it stops training."""

    def __init__(self, step, action=None):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            control.should_training_stop = self.action is None
            if self.action:
                self.action(control)


class Tap:
    """Rows from the embedding layer and terms from the loss, of forwards that have gradients.

    Padding is whatever follows the documents that a row is known to be made of. Where rows
    cut or alter them, `docs` is None and only terms are counted.
    """

    def __init__(self, trainer, docs=DOCS):
        self.docs, self.terms, self._known = [], 0, sorted(docs or [], key=len, reverse=True)
        model = trainer.model
        model = model.get_base_model() if hasattr(model, "get_base_model") else model
        if docs is not None:
            model.get_input_embeddings().register_forward_pre_hook(self._embedded)
        model.register_forward_hook(self._fused)
        self._cross_entropy = torch.nn.functional.cross_entropy

    def __enter__(self):
        torch.nn.functional.cross_entropy = self._scored
        return self

    def __exit__(self, *_):
        torch.nn.functional.cross_entropy = self._cross_entropy

    def _embedded(self, module, args):
        for row in args[0].tolist() if torch.is_grad_enabled() else []:
            while doc := next((d for d in self._known if row[: len(d)] == d), None):
                self.docs.append(doc)
                row = row[len(doc) :]
            assert set(row) <= {PAD, EOS}

    def _scored(self, logits, targets, *args, **kwargs):
        self.terms += int((targets != -100).sum()) * logits.requires_grad
        return self._cross_entropy(logits, targets, *args, **kwargs)

    def _fused(self, module, args, output):
        if torch.is_grad_enabled() and getattr(output, "log_probs", None) is not None:
            output.log_probs.register_hook(lambda grad: self._reached(grad, output.label_mask))

    def _reached(self, grad, mask):
        self.terms += int(((grad != 0) & mask).sum())


def expected(docs, terms):
    """D_total, loss_tokens and multiplicity."""
    multiplicity = Counter()
    for doc, times in Counter(map(tuple, docs)).items():
        multiplicity[times] += len(doc)
    return sum(map(len, docs)), terms, dict(multiplicity)


def counts(result):
    return result.D_total, result.loss_tokens, result.multiplicity


def figures(result):
    """An audit, less what tells the launches apart."""
    apart = ("run", "manifest", "rolled_back_tokens")
    kept = {name: value for name, value in dataclasses.asdict(result).items() if name not in apart}
    for found in kept["findings"]:
        found.pop("wasted_share", None)  # of all compute, rolled-back steps included
    return kept


def tapped(trainer, docs=DOCS, **options):
    with Tap(trainer, docs) as tap:
        trainer.train(**options)
    return tap


def stopped_early(folder, mode, **settings):
    """Accumulates, evaluates, and is stopped by EarlyStoppingCallback in its second epoch."""
    stop = transformers.EarlyStoppingCallback(3, early_stopping_threshold=100)
    evaluation = {"eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "loss"}
    settings = {"num_train_epochs": 9, **evaluation, **settings}
    return make(folder, mode, parts={"callbacks": [stop]}, **settings)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return ({"input_ids": doc} for doc in DOCS)


def streamed(folder, **settings):
    """Rank 0 reads this stream and scatters it, which takes rows of one width."""
    collator = transformers.DataCollatorForLanguageModeling(
        tokenizer(), mlm=False, pad_to_multiple_of=16
    )
    return make(folder, parts={"train_dataset": Stream(), "data_collator": collator}, **settings)


def one_rank(root):
    torch.set_num_threads(1)
    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo", f"file://{root}/meet", rank=rank, world_size=2)
    seen = {}

    def run(name, trainer, **options):
        track(trainer, root / name)
        tap = tapped(trainer, **options)
        seen[name] = {"docs": tap.docs, "terms": tap.terms}
        return trainer

    for mode in MODES:
        run(mode, stopped_early(root / "out", mode)).evaluate(metric_key_prefix="test")

    saving = {"save_strategy": "steps", "save_steps": 2, "gradient_accumulation_steps": 2}
    for name, build in (("table", make), ("stream", streamed)):
        run(name, build(root / "out", max_steps=4, **saving))
        first = build(root / f"out-{name}", max_steps=4, **saving)
        first.add_callback(At(3))
        run(f"{name}-resumed", first)
        torch.distributed.barrier()
        second = build(root / f"out-{name}", max_steps=4, **saving)
        run(f"{name}-resumed", second, resume_from_checkpoint=f"{root}/out-{name}/checkpoint-2")

    if rank == 0:
        llama().save_pretrained(root / "model")
    torch.distributed.barrier()
    split = transformers.distributed.DistributedConfig(fsdp_size=2)
    model = transformers.LlamaForCausalLM.from_pretrained(root / "model", distributed_config=split)
    assert model.lm_head.weight.to_local().numel() < model.lm_head.weight.numel()
    run("fsdp", make(root / "out", parts={"model": model}, num_train_epochs=1))

    group, seen["collectives"], seen["weights"] = torch.distributed.group.WORLD, [], []
    for tracked in (False, True):
        trainer = stopped_early(root / "out", "packing", **saving)
        if tracked:
            track(trainer, root / "unchanged")
        before = group._get_sequence_number_for_group()
        trainer.train()
        seen["collectives"].append(group._get_sequence_number_for_group() - before)
        seen["weights"].append(state_of(trainer))
    (root / f"rank{rank}.json").write_text(json.dumps(seen))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def state_of(trainer):
    """The weights and the random generators, exactly."""
    weights = torch.nn.utils.parameters_to_vector(trainer.model.parameters())
    return [weights.tolist(), torch.get_rng_state().tolist(), list(random.getstate()[1])]


if __name__ == "__main__":
    one_rank(Path(sys.argv[1]))
