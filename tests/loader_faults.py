"""Faulty loaders of torch and Accelerate, each with its cure. As a script, those on two processes.

A scenario trains, records into `run`, and returns what reached the loss of the final model.
"""

import json
import os
import random
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from helpers import EOS, FIRST_WORD, TinyLM, chunks, collate, documents, trainable, update
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info

from exposure import Corpus, Recorder
from exposure.integrations.accelerate import track

# In the vocabulary of trainers.llama.
DOCS = [[FIRST_WORD + t % 60 for t in doc[:-1]] + [EOS] for doc in documents(1050, 12, 24)]
SOURCES = {"large": DOCS[:1000], "small": DOCS[1000:]}
HALVES = {"web": DOCS[:500], "code": DOCS[500:1000]}
VARIANTS = [(cured, indexed) for cured in (False, True) for indexed in (False, True)]


@dataclass
class Seen:
    rows: list = field(default_factory=list)
    terms: int = 0


class TappedLM(TinyLM):
    def __init__(self):
        super().__init__()
        self.seen = Seen()

    def forward(self, input_ids, attention_mask, labels):
        pairs = zip(input_ids, attention_mask, strict=True)
        self.seen.rows += [row[mask == 1].tolist() for row, mask in pairs]
        self.seen.terms += int((labels[:, 1:] != -100).sum())
        return super().forward(input_ids, attention_mask, labels)


def joined(*parts):
    return Seen([row for part in parts for row in part.rows], sum(part.terms for part in parts))


def reading(corpus):
    """Names what a scenario's loader reads, for the variants that index it."""

    def mark(scenario):
        scenario.corpus = corpus
        return scenario

    return mark


def ledger(root, scenario, cured, indexed):
    name = f"{'cured' if cured else 'faulty'}-{'corpus' if indexed else 'bare'}"
    return root / scenario.__name__ / name


def index(root, scenario):
    Corpus.build(scenario.corpus, root / scenario.__name__ / "corpus", eos_id=EOS)


def play(root, scenario, cured, indexed):
    torch.manual_seed(0)
    run = ledger(root, scenario, cured, indexed)
    return scenario(run, cured, **({"corpus": run.parent / "corpus"} if indexed else {}))


def train(run, loader, options, epochs=1, set_epoch=None):
    tapped, optimizer = trainable(TappedLM())
    model = torch.nn.parallel.DistributedDataParallel(tapped) if dist.is_initialized() else tapped
    with Recorder(run, model=model, optimizer=optimizer, **options) as rec:
        for epoch in range(epochs):
            if set_epoch:
                set_epoch(epoch)
            for batch in rec.wrap(loader):
                model(**batch).backward()
                update(optimizer)
    return tapped.seen


class Stream(IterableDataset):
    def __init__(self, docs, sharded=False):
        self.docs, self.sharded = docs, sharded

    def __iter__(self):
        worker = get_worker_info()
        return iter(self.docs[worker.id :: worker.num_workers] if self.sharded else self.docs)


@reading(DOCS[:20])
def stream_with_two_workers(run, cured, **options):
    stream = Stream(DOCS[:20], sharded=cured)
    return train(run, DataLoader(stream, 2, num_workers=2, collate_fn=collate), options)


class RandomRows:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return 20

    def __getitem__(self, _):
        return DOCS[self.rng.integers(1000)]


def reseed(_):
    worker = get_worker_info()
    worker.dataset.rng = np.random.default_rng(worker.seed)


@reading(DOCS[:1000])
def generator_copied_to_workers(run, cured, **options):
    workers = {"num_workers": 2, "worker_init_fn": reseed if cured else None}
    return train(run, DataLoader(RandomRows(), 2, collate_fn=collate, **workers), options, 2)


class ShuffledStream(IterableDataset):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(Stream(random.Random(self.epoch).sample(DOCS[:64], 64), sharded=True))


@reading(DOCS[:64])
def persistent_workers_miss_the_epoch(run, cured, **options):
    stream = ShuffledStream()
    loader = DataLoader(stream, 4, num_workers=2, persistent_workers=not cured, collate_fn=collate)
    return train(run, loader, options, 3, stream.set_epoch)


@reading(DOCS[:64])
def ddp_without_sharding(run, cured, **options):
    order = {"sampler": DistributedSampler(DOCS[:64])} if cured else {"shuffle": True}
    return train(run, DataLoader(DOCS[:64], 4, collate_fn=collate, **order), options)


@reading(DOCS[:64])
def sampler_without_set_epoch(run, cured, **options):
    sampler = DistributedSampler(DOCS[:64])
    loader = DataLoader(DOCS[:64], 4, sampler=sampler, collate_fn=collate)
    return train(run, loader, options, 3, sampler.set_epoch if cured else None)


def accelerated(run, loader, options, *, save_at=None, skip=None, **settings):
    """One launch of one epoch. It stops where it saves, and resumes if it has batches to skip."""
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**settings))
    tapped, optimizer = trainable(TappedLM())
    with track(accelerator, run, **options):
        model, optimizer, loader = accelerator.prepare(tapped, optimizer, loader)
        if skip is not None:
            accelerator.load_state(run.with_suffix(".checkpoint"))
            loader = accelerator.skip_first_batches(loader, skip)
        for step, batch in enumerate(loader, 1):
            accelerator.backward(model(**batch))
            update(optimizer)
            if step == save_at:
                accelerator.save_state(run.with_suffix(".checkpoint"))
                break
    return tapped.seen


@reading(DOCS[:64])
def split_by_rank_and_prepared(run, cured, **options):
    order = {"shuffle": True} if cured else {"sampler": DistributedSampler(DOCS[:64])}
    return accelerated(run, DataLoader(DOCS[:64], 4, collate_fn=collate, **order), options)


def resumed(run, options, save_at, skip, **settings):
    def launch(**part):
        torch.manual_seed(0)
        loader = DataLoader(DOCS[:64], 4, shuffle=True, collate_fn=collate)
        return accelerated(run, loader, options, **part, **settings)

    return joined(launch(save_at=save_at), launch(skip=skip))


@reading(DOCS[:64])
def accelerate_resumed_with_defaults(run, cured, **options):
    return resumed(run, options, save_at=6, skip=6, use_seedable_sampler=cured)


@reading(DOCS[:64])
def resume_skips_too_far(run, cured, **options):
    return resumed(run, options, save_at=4, skip=4 if cured else 8, use_seedable_sampler=True)


@reading(HALVES)
def weights_changed_on_resume(run, cured, **options):
    rng, unread = random.Random(0), {name: iter(docs) for name, docs in HALVES.items()}
    declared, cursor = {"web": 0.7, "code": 0.3}, None
    model, optimizer = trainable(TappedLM())
    for weights in (declared, declared if cured else {"web": 0.3, "code": 0.7}):
        names = rng.choices(list(weights), list(weights.values()), k=240)
        config = {"mixture": declared}
        with Recorder(run, model=model, optimizer=optimizer, config=config, **options) as rec:
            if cursor:
                rec.load_state_dict(cursor)
            for rows in chunks([next(unread[name]) for name in names], 8):
                model(**collate(rows)).backward()
                update(optimizer)
            cursor = rec.state_dict()
    return model.seen


ON_TWO_PROCESSES = (ddp_without_sharding, sampler_without_set_epoch, split_by_rank_and_prepared)


def one_rank(rank, root):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank)}
    os.environ |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    dist.init_process_group("gloo", (root / "rendezvous").as_uri(), rank=rank, world_size=2)
    for scenario in ON_TWO_PROCESSES:
        for variant in VARIANTS:
            seen = play(root, scenario, *variant)
            tap = ledger(root, scenario, *variant).with_suffix(f".{rank}.json")
            tap.write_text(json.dumps(asdict(seen)))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    # Forked, which saves importing everything twice.
    torch.multiprocessing.start_processes(one_rank, (Path(sys.argv[1]),), 2, start_method="fork")
