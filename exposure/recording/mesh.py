"""Which processes of a DeviceMesh train on different batches, and which share one."""

import math
import re
import sys
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ..errors import ExposureError

# By the start of a dimension's name. Experts are spread over ranks that have their own batches.
_KINDS = {
    "data": r"dp|ddp|fsdp|hsdp|edp|efsdp|ep|expert|data|batch|replica|shard",
    "tensor": r"tp|etp|mp|tensor|model",
    "sequence": r"cp|sp|context|seq|ring|ulysses",
    "pipeline": r"pp|pipe|stage",
}


class Position(NamedTuple):
    rank: int
    world_size: int
    leads: bool | None  # among the processes that share its batch; None if the mesh lacks them
    shared: frozenset[str]  # the kinds of parallelism among those


def mesh_position(given: Any, model: torch.nn.Module | None) -> Position | None:
    """From the given mesh, or else from the one that the model's parameters lie on."""
    parameters = [] if model is None else model.parameters()
    spread: list[Any] = [p for p in parameters if hasattr(p, "device_mesh")]
    mesh = given
    if mesh is None and spread:
        mesh = max((p.device_mesh for p in spread), key=lambda found: found.size())
    if mesh is None:
        return None
    if not isinstance(mesh, dist.device_mesh.DeviceMesh):
        raise ExposureError(f"mesh is a {type(mesh).__name__}. Pass a torch DeviceMesh.")
    root = mesh._get_root_mesh() if hasattr(mesh, "_get_root_mesh") else mesh
    if root.mesh_dim_names and all(map(_kind, root.mesh_dim_names)):
        mesh = root
    names = mesh.mesh_dim_names or [None] * mesh.ndim
    kinds = [_kind(name) if name else _unnamed_kind(model, spread) for name in names]
    dims = [
        dim
        for dim in zip(kinds, mesh.shape, mesh.get_coordinate() or (), strict=False)
        if dim[1] > 1
    ]
    shared = {kind for kind, _, _ in dims} - {"data"}
    is_whole = mesh.size() == dist.get_world_size()
    if None in shared or not (is_whole or (given is not None and not shared)):
        raise ExposureError(
            f"Cannot tell which processes share a batch from a mesh of {mesh.size()} with the "
            f"dimensions {mesh.mesh_dim_names}. Pass mesh= with all {dist.get_world_size()}, its "
            "dimensions named dp, tp, cp or pp; or pass the data-parallel rank= and world_size=."
        )
    rank = 0
    for kind, size, place in dims:
        rank = rank * size + place if kind == "data" else rank
    return Position(
        rank,
        math.prod(size for kind, size, _ in dims if kind == "data"),
        not any(place for kind, _, place in dims if kind != "data") if is_whole else None,
        frozenset(filter(None, shared)),
    )


def _kind(name: str) -> str | None:
    """None also for a dimension that was flattened from two kinds, such as dp_shard_cp."""
    first, *rest = (
        next((kind for kind, start in _KINDS.items() if re.match(start, word)), None)
        for word in name.lower().split("_")
    )
    return first if set(rest) <= {first, None} else None


def _unnamed_kind(model: torch.nn.Module | None, spread: list[Any]) -> str | None:
    if model is None or not spread:
        return None
    sharded = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    if any(isinstance(module, sharded) for module in model.modules()):
        return "data"
    return "tensor" if spread[0].device_mesh.ndim == 1 else None
