"""What a preflight costs in CPU time, beside the loader alone and for each further rank."""

import os
import tempfile
from collections.abc import Callable
from functools import partial

import torch
from torch.utils.data import DataLoader, DistributedSampler

from exposure import preflight

ROWS = torch.randint(1, 50_000, (32_768, 1024), generator=torch.Generator().manual_seed(0))


def build(rows: int, rank: int = 0, world_size: int = 1) -> DataLoader:
    return DataLoader(ROWS[:rows], 16, sampler=DistributedSampler(ROWS[:rows], world_size, rank))


def cpu_seconds(work: Callable[[], object]) -> float:
    before = sum(os.times()[:4])  # with the ranks' processes
    work()
    return sum(os.times()[:4]) - before


def rehearse(rows: int, world_size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        preflight(partial(build, rows), folder, world_size=world_size, epochs=1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    rehearse(16, 1)  # loads the kernels
    alone = cpu_seconds(lambda: sum(1 for _ in build(len(ROWS))))
    print(f"{ROWS.numel():,} tokens from memory; the loader alone takes {alone:.2f} s")
    for world_size in (1, 8, 64, 512):
        spent = cpu_seconds(partial(rehearse, len(ROWS), world_size))
        print(f"{world_size} ranks: {spent:.1f} s, {ROWS.numel() / spent / 1e6:.1f}M tokens/s")
