"""Finds a loader's bug before any training, and then shows that its cure works.

    python examples/preflight.py runs/check
    exposure audit runs/check/before

The stream is split among the ranks, but not among each rank's workers.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import exposure
from exposure.analysis import audit

EOS = 0
TEXT = torch.randint(1, 50_000, (2048, 63), generator=torch.Generator().manual_seed(0))
ROWS = torch.nn.functional.pad(TEXT, (0, 1), value=EOS)


class Stream(IterableDataset[dict[str, torch.Tensor]]):
    def __init__(self, cured: bool) -> None:
        self.cured = cured

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        rows, worker = ROWS[dist.get_rank() :: dist.get_world_size()], get_worker_info()
        if self.cured and worker is not None:
            rows = rows[worker.id :: worker.num_workers]
        for row in rows:
            yield {"input_ids": row, "labels": row}


def check(path: Path, cured: bool) -> None:
    loader = DataLoader(Stream(cured), 8, num_workers=2, multiprocessing_context="fork")
    result = audit(exposure.preflight(loader, path, world_size=4, epochs=1, eos_id=EOS))
    print(f"{path.name}: {result.D_total:,} tokens, {result.D_unique:,} unique")
    for finding in result.findings:
        print(f"  {finding['severity']} {finding['code']}: {finding['message']}")


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/check")
    check(folder / "before", cured=False)
    check(folder / "after", cured=True)
