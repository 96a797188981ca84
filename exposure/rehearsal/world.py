"""Makes a fork of the caller look like one freshly launched rank of a job."""

import os
import stat
import sys
from contextlib import suppress

import torch

from .collectives import join_group
from .plan import Plan
from .ranks import Link

_SLURM = {"SLURM_PROCID": "RANK", "SLURM_NTASKS": "WORLD_SIZE", "SLURM_LOCALID": "LOCAL_RANK"}


def become_rank(plan: Plan, link: Link) -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    _own_file_positions()
    _set_environment(link.rank, plan.world_size, plan.ranks_per_node)
    # Nor does a GPU's context. Told of none, loaders do not pin memory.
    for module in (torch.cuda, torch.backends.mps, getattr(torch, "accelerator", torch.cuda)):
        vars(module)["is_available"] = lambda: False
    join_group(link, plan.world_size)
    _tell_accelerate()
    plan.seeds.begin_process()


def _set_environment(rank: int, world_size: int, ranks_per_node: int) -> None:
    node, local_rank = divmod(rank, ranks_per_node)
    values = {
        "RANK": rank,
        "WORLD_SIZE": world_size,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": min(ranks_per_node, world_size - node * ranks_per_node),
        "GROUP_RANK": node,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 29500,
        "OMP_NUM_THREADS": 1,
        "ACCELERATE_USE_CPU": "true",  # or with no GPU it ignores the ranks
    }
    values |= {name: values[ours] for name, ours in _SLURM.items() if name in os.environ}
    os.environ.update({name: str(value) for name, value in values.items()})


def _tell_accelerate() -> None:
    """It looks for its rank once, and the caller's may have done so already."""
    if state := sys.modules.get("accelerate.state"):
        state.PartialState._reset_state()
        state.PartialState(cpu=True)
        if state.AcceleratorState._shared_state:
            state.AcceleratorState._shared_state.update(state.PartialState._shared_state)


def _own_file_positions() -> None:
    """A fork shares its position in each open file with the caller and with the other ranks."""
    import fcntl

    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            shared = int(name)
            reads = fcntl.fcntl(shared, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if reads and stat.S_ISREG(os.fstat(shared).st_mode):
                with open(f"/proc/self/fd/{shared}", "rb", buffering=0) as own:
                    own.seek(os.lseek(shared, 0, os.SEEK_CUR))
                    os.dup2(own.fileno(), shared, os.get_inheritable(shared))
