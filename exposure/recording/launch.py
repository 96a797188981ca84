"""Which rank of which attempt this process is."""

import os
import re
import secrets
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ..errors import ExposureError
from ..ledger.layout import ATTEMPT_ID, WriterId
from .mesh import mesh_position

_recorders_made: Counter[str] = Counter()


@dataclass(frozen=True)
class Launch:
    attempt: str
    rank: int
    world_size: int
    writes: bool  # of the processes that share a batch, one does
    shared: frozenset[str]  # the kinds of parallelism among those; "unknown" without a mesh

    def columns(self) -> dict[str, Any]:
        return {"attempt": self.attempt, "rank": self.rank, "world_size": self.world_size}


def find_launch(
    root: Path,
    rank: int | None,
    world_size: int | None,
    attempt: str | int | None,
    mesh: Any,
    model: torch.nn.Module | None,
) -> Launch:
    by_hand = rank is not None or world_size is not None
    if mesh is not None and by_hand:
        raise ExposureError("Both mesh and rank or world_size are given. Pass one or the other.")
    position = None if by_hand else mesh_position(mesh, model)
    rank, world_size = position[:2] if position else _data_parallel(rank, world_size)
    attempt = _attempt(root, attempt, world_size)
    if position is not None and position.leads is not None:
        return Launch(attempt, rank, world_size, position.leads, position.shared)
    if not _distributed() or world_size >= dist.get_world_size():
        return Launch(attempt, rank, world_size, True, frozenset())
    me = str(dist.get_rank())
    writes = _first_to_say(f"writer/{root}/{attempt}/{rank}", me) == me
    return Launch(attempt, rank, world_size, writes, frozenset(["unknown"]))


class SilentWriter:
    """Stands in on a process whose batches another one records. It keeps only the cursor."""

    def __init__(self, manifest: Mapping[str, Any]) -> None:
        self.id = WriterId(0, manifest["attempt"], manifest["rank"])
        self.manifest = dict(manifest)
        if manifest["start_step"] is None:
            self.manifest |= {"start_step": 0, "counted_from": self.id.attempt}

    def amend_manifest(self, **columns: Any) -> None:
        self.manifest.update(columns)

    def commit(self, batches: Mapping[str, Any], *, durable: bool = False) -> None:
        pass

    def close(self, last_step: int) -> None:
        pass


def _distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def _data_parallel(rank: int | None, world_size: int | None) -> tuple[int, int]:
    distributed = _distributed()
    if world_size is None:
        world_size = dist.get_world_size() if distributed else 1
    if rank is None:
        if world_size > 1 and not (distributed and world_size == dist.get_world_size()):
            raise ExposureError(f"world_size is {world_size}, but rank is not given. Pass both.")
        rank = dist.get_rank() if world_size > 1 else 0
    if not 0 <= rank < world_size:
        raise ExposureError(
            f"rank is {rank}, but world_size is {world_size}. Pass both; ranks count from 0."
        )
    return rank, world_size


def _attempt(root: Path, attempt: str | int | None, world_size: int) -> str:
    if attempt is None:
        if world_size > 1 and not _distributed():
            raise ExposureError(
                "torch.distributed is not initialised, so the ranks cannot agree on an attempt id. "
                "Create the Recorder after init_process_group, or give all ranks one attempt=."
            )
        attempt = _agree_on_id(root) if _distributed() else _new_id()
    if not re.fullmatch(ATTEMPT_ID, str(attempt)):
        raise ExposureError(
            f"attempt is {attempt!r}, but it becomes part of file names. "
            "Use up to 100 letters, digits, dots, dashes and underscores."
        )
    return str(attempt)


def _new_id() -> str:
    # `secrets` leaves the seeded generators of the run alone.
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}.{secrets.token_hex(3)}"


def _agree_on_id(root: Path) -> str:
    """The first rank to ask names the attempt. None waits for another."""
    _recorders_made[root.name] += 1
    return _first_to_say(f"{root.name}/{_recorders_made[root.name]}", _new_id())


def _first_to_say(key: str, value: str) -> str:
    key = f"exposure/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{key}"
    return str(dist.distributed_c10d._get_default_store().compare_set(key, "", value).decode())
