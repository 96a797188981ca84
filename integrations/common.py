"""What every adapter needs. No framework is imported here."""

import inspect
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from exposure.errors import ExposureError
from exposure.recording.loader import Pass, WrappedIterator
from exposure.recording.recorder import Recorder
from exposure.recording.sampling import sampling


def check_options(options: Mapping[str, Any], found: Iterable[str]) -> None:
    """Refuse a wrong name now, though the Recorder is made only when training starts."""
    known = inspect.signature(Recorder).parameters.keys() - {"path"}
    for name in options:
        if name not in known:
            raise ExposureError(f"There is no option {name}=. docs/recording.md lists them.")
        if name in found:
            raise ExposureError(f"The adapter finds {name} for itself. Leave {name}= out.")


def open_recorder(
    path: str | os.PathLike[str],
    options: Mapping[str, Any],
    cursor: Mapping[str, Any] | None,
    resumed_step: int | None,
) -> Recorder:
    """A cursor came with the weights, so it outranks every count of steps."""
    rec = Recorder(path, **start_options(options, resumed_step if cursor is None else None))
    if cursor is not None:
        try:
            rec.load_state_dict(cursor)
        except ExposureError:
            rec.close()
            raise
    return rec


def with_coordinates(options: Mapping[str, Any], found: Mapping[str, int]) -> dict[str, Any]:
    """The framework's data-parallel position, unless the user gave one."""
    given = any(options.get(name) is not None for name in ("rank", "world_size", "mesh"))
    return dict(options) if given else {**options, **found}


def optimized_parameters(optimizers: Iterable[Any]) -> set[torch.Tensor]:
    return {p for each in optimizers for group in each.param_groups for p in group["params"]}


def loss_name(metric: str, value: Any) -> str | None:
    """The ledger's name for a logged loss, "val" for "val_loss". None for anything else."""
    is_number = value.numel() == 1 if isinstance(value, torch.Tensor) else hasattr(value, "real")
    name, found = re.subn(r"(^|[_/ .-])loss(?![a-z])", "", metric, count=1, flags=re.IGNORECASE)
    return (name.strip("_/ .-") or "val") if found and is_number else None


class Feed:
    """Offers a loader's batches one by one, where the framework owns the iteration.

    It can also listen to a `WrappedLoader`, and then knows the latest batch's dataset indices.
    """

    def __init__(self, world_size: int, loader: Any = None) -> None:
        self.world_size = world_size
        self._sampling = sampling(loader)
        self._begin_pass()

    def offer(self, rec: Recorder, batch: Any) -> None:
        rec.listener.offered(batch, self._source)

    def exhaust(self, rec: Recorder) -> None:
        """The pass's last batch has had its turn."""
        rec.listener.exhausted(self._source.loader_pass)

    def end_pass(self, rec: Recorder) -> None:
        rec.listener.abandoned(self._source.loader_pass)
        self._begin_pass()

    def offered(self, batch: Any, source: WrappedIterator) -> None:
        self._source = source

    def abandoned(self, loader_pass: Pass) -> None:
        pass

    def exhausted(self, loader_pass: Pass, fetched: int = 0) -> None:
        pass

    def _begin_pass(self) -> None:
        self._source = WrappedIterator((), self, None)
        self._source.loader_pass.sampling = self._sampling


def live_metrics(rec: Recorder) -> dict[str, float]:
    """This rank's running figures, named for the framework's logger."""
    return {f"exposure/{name}": value for name, value in rec.live().items()}


def start_options(options: Mapping[str, Any], resumed_step: int | None) -> dict[str, Any]:
    """Recorder options with the start filled in.

    `resumed_step` is the framework's count of updates in the weights: 0 for a fresh start. Pass
    None where that is unknown, and where a cursor is about to be loaded, which says it better.
    """
    filled = dict(options)
    if filled.get("resume_step") is not None or resumed_step is None:
        return filled
    parent = filled.get("parent")
    if parent is None:
        return filled | {"resume_step": resumed_step}
    # A malformed parent is the Recorder's to refuse.
    if isinstance(parent, list | tuple) and resumed_step not in (0, *parent[1:]):
        raise ExposureError(
            f"The checkpoint is at step {resumed_step} and has no ledger cursor, but parent is "
            f"{parent!r}, so that count may or may not include the parent's steps. Load the "
            "parent's checkpoint of that step, or pass resume_step=, the parent's steps included."
        )
    return filled


def accelerator_coordinates(accelerator: Any) -> dict[str, int]:
    """Recorder options for the data-parallel position of an `accelerate.Accelerator`.

    `accelerator.data_parallel_rank` leaves out FSDP's shards, which read different batches too.
    """
    kind = accelerator.distributed_type.value
    if kind == "MEGATRON_LM":
        raise ExposureError(
            "Accelerate does not say which Megatron-LM processes share a batch, so it would count "
            "several times. Use exposure.Recorder with Megatron's data-parallel rank and size."
        )
    mesh = getattr(accelerator.state, "ds_device_mesh", None) if kind == "DEEPSPEED" else None
    config = getattr(accelerator, "parallelism_config", None)
    peers = 1 if config is None else config.non_data_parallel_size
    if peers == 1 and mesh is not None and "tp" in mesh.mesh_dim_names:
        peers = mesh["tp"].size()
    # Peers that share a batch are the mesh's last dimensions, so their indices are neighbours.
    return {
        "rank": accelerator.process_index // peers,
        "world_size": accelerator.num_processes // peers,
    }
