"""Which rank of which attempt this process is."""

import os
import re
import secrets
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch.distributed as dist

from ..errors import ExposureError
from ..ledger.layout import ATTEMPT_ID

_recorders_made: Counter[str] = Counter()


def coordinates(
    root: Path, rank: int | None, world_size: int | None, attempt: str | int | None
) -> dict[str, Any]:
    """Manifest columns."""
    distributed = dist.is_available() and dist.is_initialized()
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
    if attempt is None:
        if world_size > 1 and not distributed:
            raise ExposureError(
                "torch.distributed is not initialised, so the ranks cannot agree on an attempt id. "
                "Create the Recorder after init_process_group, or give all ranks one attempt=."
            )
        attempt = _agree_on_id(root) if world_size > 1 else _new_id()
    if not re.fullmatch(ATTEMPT_ID, str(attempt)):
        raise ExposureError(
            f"attempt is {attempt!r}, but it becomes part of file names. "
            "Use up to 100 letters, digits, dots, dashes and underscores."
        )
    return {"attempt": str(attempt), "rank": rank, "world_size": world_size}


def _new_id() -> str:
    # `secrets` leaves the seeded generators of the run alone.
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}.{secrets.token_hex(3)}"


def _agree_on_id(root: Path) -> str:
    """The first rank to ask names the attempt. None waits for another."""
    _recorders_made[root.name] += 1
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    key = f"exposure/{restart}/{root.name}/{_recorders_made[root.name]}"
    return str(dist.distributed_c10d._get_default_store().compare_set(key, "", _new_id()).decode())
