"""Loaders that test_preflight.py rehearses. Run as a script, a real gloo rank trains on each."""

import os
import random
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from helpers import collate, documents
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info

from exposure import Recorder

DOCUMENTS = documents(48)


def batched(dataset, **options):
    return DataLoader(dataset, 4, collate_fn=collate, **options)


class Stream(IterableDataset):
    def __init__(self, place=lambda: (0, 1), by_worker=False):
        self.place, self.by_worker = place, by_worker

    def __iter__(self):
        rank, world_size = self.place()
        rows, worker = DOCUMENTS[rank::world_size], get_worker_info()
        return iter(rows[worker.id :: worker.num_workers] if self.by_worker else rows)


def place_in_group():
    return dist.get_rank(), dist.get_world_size()


def place_in_spawned_worker():
    assert not dist.is_initialized()
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def sampled():
    return batched(DOCUMENTS, sampler=DistributedSampler(DOCUMENTS))


def forked_workers():
    return batched(Stream(place_in_group, by_worker=True), num_workers=2)


def spawned_worker():
    if dist.get_rank() == 0:  # one is enough, as each imports torch
        return batched(Stream(place_in_group))
    options = {"multiprocessing_context": "spawn", "persistent_workers": True}
    return batched(Stream(place_in_spawned_worker), num_workers=1, **options)


def ids_of(rows):
    return collate([row["ids"] for row in rows])


def hugging_face_stream():
    from datasets import Dataset
    from datasets.distributed import split_dataset_by_node

    stream = Dataset.from_dict({"ids": DOCUMENTS}).to_iterable_dataset(4).shuffle(seed=0)
    return DataLoader(split_dataset_by_node(stream, *place_in_group()), 4, collate_fn=ids_of)


def accelerated():
    from accelerate import Accelerator

    torch.manual_seed(dist.get_rank())  # so the ranks agree on an order only by a broadcast
    return Accelerator().prepare(batched(DOCUMENTS, shuffle=True))


def dispatched():
    from accelerate import Accelerator

    loader = DataLoader(Stream(), 4, collate_fn=lambda rows: collate(rows, width=30))
    return Accelerator().prepare(loader)


def seeded_by_the_script():
    rows = random.sample(DOCUMENTS, 40)
    return batched([rows[i] for i in np.random.permutation(40)[:24]], shuffle=True)


def negotiated():
    """Every result of a collective decides which rows are drawn."""
    rank, everyone = dist.get_rank(), dist.new_group(backend="gloo")
    count, seed, starts = torch.tensor(12 + 4 * rank), [rank + 5], [None, None]
    dist.all_reduce(count, dist.ReduceOp.MIN, group=everyone)
    dist.broadcast_object_list(seed, src=1)
    dist.all_gather_object(starts, 3 + 17 * rank)
    strides = torch.zeros(2, dtype=torch.long)
    dist.all_gather_into_tensor(strides, torch.tensor([rank + 1]))
    dist.barrier(init_device_mesh("cpu", (1, 2)).get_group(1))
    rows = random.Random(seed[0]).sample(DOCUMENTS, 48)
    return batched(rows[starts[1 - rank] :: strides[1 - rank]][:count])


BUILDERS = [sampled, forked_workers, spawned_worker, hugging_face_stream]
BUILDERS += [accelerated, dispatched, seeded_by_the_script, negotiated]


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def train(path, loader):
    with Recorder(path) as rec:
        for epoch in range(2):
            for part in (getattr(loader, "sampler", None), loader.dataset):
                if hasattr(part, "set_epoch"):
                    part.set_epoch(epoch)
            for number, batch in enumerate(rec.wrap(loader), 1):
                rec.observe(batch)
                if number % 4 == 0:
                    rec.step()
            if number % 4:
                rec.step()


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    for build in BUILDERS:
        seed_all(7)
        train(folder / build.__name__, build())
    dist.destroy_process_group()
