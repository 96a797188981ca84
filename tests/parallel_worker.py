"""Run by test_parallel.py on four processes. Each scenario writes a ledger of its own name."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from helpers import VOCABULARY, TinyLM, collate, documents, update
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader, DistributedSampler

from exposure import ExposureError, Recorder

PROCESSES, DOCUMENTS, WIDTH = 4, documents(48), 32


class Wide(TinyLM):
    def __init__(self):
        super().__init__()
        self.drop = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 8))


def loader(rank, world_size):
    sampler = DistributedSampler(DOCUMENTS, world_size, rank)
    return DataLoader(DOCUMENTS, 2, sampler=sampler, collate_fn=lambda r: collate(r, width=WIDTH))


def split(model, mesh):
    return parallelize_module(
        model, mesh, {"drop.0": ColwiseParallel(), "drop.1": RowwiseParallel()}
    )


def train(path, model, batches, call=lambda model, batch: model(**batch), **options):
    """Two micro-batches an update, both fetched first. Every process must end on one cursor."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    with Recorder(path, model=model, optimizer=optimizer, **options) as rec:
        batches = iter(rec.wrap(batches))
        for pair in zip(batches, batches, strict=True):
            for batch in pair:
                call(model, batch).backward()
            update(optimizer)
        cursors = [None] * PROCESSES
        dist.all_gather_object(cursors, rec.state_dict())
    assert len({(cursor["attempt"], cursor["step"]) for cursor in cursors}) == 1


def on_shard(mesh):
    def call(model, batch):
        ids = batch["input_ids"].clone()
        with context_parallel(mesh, buffers=[ids], buffer_seq_dims=[1], no_restore_buffers={ids}):
            assert ids.shape[1] == WIDTH // mesh.size()
            return model(ids).square().mean() / VOCABULARY

    return call


def resume_through_a_sharded_checkpoint(folder, mesh):
    batches = list(loader(mesh["dp"].get_local_rank(), 2))
    for first, stop in ((0, 7), (5, None)):
        model = fully_shard(split(Wide(), mesh["tp"]), mesh=mesh["dp"])
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
        with Recorder(folder / "resumed", model=model, optimizer=optimizer) as rec:
            if first:
                dcp.load({"ledger": rec}, checkpoint_id=folder / "checkpoint")
            for step, batch in enumerate(rec.wrap(batches[first:stop]), first + 1):
                model(**batch).backward()
                update(optimizer)
                if step == 5:
                    dcp.save({"ledger": rec}, checkpoint_id=folder / "checkpoint")
        dist.barrier()


def refusal(action):
    try:
        action()
    except ExposureError as error:
        return str(error)


def main(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=PROCESSES)

    def mesh(*names):
        return init_device_mesh("cpu", (2, 2), mesh_dim_names=names)

    train(folder / "ddp", nn.parallel.DistributedDataParallel(Wide()), loader(rank, 4))
    line = init_device_mesh("cpu", (4,))
    train(folder / "fsdp2", fully_shard(Wide(), mesh=line), loader(rank, 4))
    hybrid = mesh("dp_replicate", "dp_shard")
    train(folder / "hsdp", fully_shard(Wide(), mesh=hybrid), loader(rank, 4))
    train(folder / "tp", split(Wide(), line), loader(0, 1))

    both = mesh("dp", "tp")
    model = fully_shard(split(Wide(), both["tp"]), mesh=both["dp"])
    train(folder / "fsdp2_tp", model, loader(rank // 2, 2))
    train(folder / "tp_first", Wide(), loader(rank % 2, 2), mesh=mesh("tp", "dp"))
    train(folder / "submesh", Wide(), loader(rank // 2, 2), mesh=both["dp"])
    train(folder / "by_hand", Wide(), loader(rank // 2, 2), rank=rank // 2, world_size=2)
    resume_through_a_sharded_checkpoint(folder, both)

    context = mesh("dp", "cp")
    call = on_shard(context["cp"])
    train(folder / "cp", Wide(), loader(rank // 2, 2), call, mesh=context)
    flat = context._flatten(
        "dp_shard_cp"
    )  # FSDP shards over both, but only one has its own batches
    train(folder / "fsdp2_cp", fully_shard(Wide(), mesh=flat), loader(rank // 2, 2), call)
    train(folder / "cp_by_hand", Wide(), loader(rank // 2, 2), call, rank=rank // 2, world_size=2)
    train(folder / "unsharded", nn.parallel.DistributedDataParallel(Wide()), loader(0, 1))

    def unwrapped():
        model = Wide()
        with Recorder(folder / "refused", model=model, mesh=context) as rec:
            call(model, next(iter(loader(0, 2)))).backward()
            rec.step()

    odd = mesh("rows", "columns")
    refusals = [refusal(unwrapped), refusal(lambda: Recorder(folder / "odd", mesh=odd))]
    if rank == 0:
        (folder / "refusals").write_text("\n".join(refusals))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, (Path(sys.argv[1]),), nprocs=PROCESSES)
