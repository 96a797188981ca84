"""Faults of Trainer, TRL, datasets and Lightning, as scenarios like those in loader_faults.py."""

from contextlib import suppress
from itertools import islice

import datasets
import lightning
import torch
import trainers
import transformers
from helpers import EOS, PAD, chunks, collate
from lightning.pytorch.callbacks import ModelCheckpoint
from loader_faults import DOCS, SOURCES, Seen, Stream, TappedLM, joined, reading, train
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from exposure.integrations.lightning import ExposureCallback
from exposure.integrations.transformers import track


def texts(*lengths):
    words = (token for doc in DOCS for token in doc[:-1])
    return [[*islice(words, length - 1), EOS] for length in lengths]


UNEVEN = texts(100, 10, 5)
LONG = texts(*range(40, 424, 16))
# Each ends in an answer of 4 tokens. Of 16 that are too long for 48, it is cut off.
QUESTIONS = texts(*range(33, 49), *range(52, 68))


def fit(run, options, known, mode="trainer", resume=None, **settings):
    """`known` has the texts that rows are made of."""
    settings = {"gradient_accumulation_steps": 1, "num_train_epochs": 1, **settings}
    trainer = trainers.make(run.with_suffix(".out"), mode, **settings)
    track(trainer, run, **options)
    tap = trainers.tapped(trainer, known, resume_from_checkpoint=resume)
    return Seen(tap.docs, tap.terms)


@reading(DOCS[:20])
def trainer_resumes_a_stream(run, cured, **options):
    rows = [{"input_ids": doc} for doc in DOCS[:20]]

    def launch(*callbacks, resume=None):
        parts = {"train_dataset": rows if cured else Stream(rows), "callbacks": list(callbacks)}
        saving = {"save_strategy": "steps", "save_steps": 14, "max_steps": 20}
        return fit(run, options, DOCS[:20], resume=resume, parts=parts, **saving)

    return joined(launch(trainers.At(14)), launch(resume=True))


@reading(DOCS[:32])
def pad_is_eos(run, cured, **options):
    tokenizer = trainers.tokenizer(pad=PAD if cured else EOS)
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    parts = {"train_dataset": trainers.table(DOCS[:32]), "data_collator": collator}
    return fit(run, options, DOCS[:32], parts=parts, per_device_train_batch_size=4)


@reading(QUESTIONS)
def truncation_removes_the_answer(run, cured, **options):
    """TRL 1.21 drops such examples where it pads them, and keeps them where it packs."""
    words = [[f"<{token}> " for token in doc[:-1]] for doc in QUESTIONS]
    rows = [{"prompt": "".join(text[:-3]), "completion": "".join(text[-3:])} for text in words]
    limit = 96 if cured else 48
    parts = {"train_dataset": datasets.Dataset.from_list(rows)}
    known = [doc[:limit] for doc in QUESTIONS]
    return fit(run, options, known, "packed_completion", parts=parts, max_length=limit)


def packed(run, options, docs, limit, **settings):
    parts = {"train_dataset": trainers.texts(docs, completions=False)}
    known = [piece for doc in docs for piece in chunks(doc, limit)]
    return fit(run, options, known, "packing", parts=parts, max_length=limit, **settings)


@reading(UNEVEN)
def bfd_packing(run, cured, **options):
    return packed(run, options, UNEVEN, 128 if cured else 16)


@reading(LONG)
def bfd_packing_of_long_texts(run, cured, **options):
    return packed(run, options, LONG, 64, packing_strategy="bfd_split" if cured else "bfd")


@reading(SOURCES)
def interleaved_until_all_are_exhausted(run, cured, **options):
    strategy = "all_exhausted_without_replacement" if cured else "all_exhausted"
    sources = [trainers.table(docs) for docs in SOURCES.values()]
    mixed = datasets.interleave_datasets(sources, [0.5, 0.5], seed=0, stopping_strategy=strategy)
    loader = DataLoader(mixed, 16, collate_fn=lambda rows: collate([r["input_ids"] for r in rows]))
    return train(run, loader, options)


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = TappedLM()

    def training_step(self, batch):
        return self.model(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Preemption(lightning.Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 4:
            raise InterruptedError


@reading(DOCS[:20])
def lightning_resumed_with_a_plain_loader(run, cured, **options):
    folder, modules = run.with_suffix(".out"), [Module(), Module()]

    def launch(module, *callbacks, checkpoint=None):
        saving = ModelCheckpoint(folder, "{step}", every_n_train_steps=4, save_top_k=-1)
        callbacks = [ExposureCallback(run, **options), saving, *callbacks]
        quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, callbacks=callbacks, **quiet)
        loader = (StatefulDataLoader if cured else DataLoader)(DOCS[:20], 2, collate_fn=collate)
        trainer.fit(module, loader, ckpt_path=checkpoint)

    with suppress(InterruptedError):
        launch(modules[0], Preemption())
    launch(modules[1], checkpoint=folder / "step=4.ckpt")
    return joined(*(module.model.seen for module in modules))
