"""What every adapter needs. No framework is imported here."""

from collections.abc import Mapping
from typing import Any

from exposure.errors import ExposureError
from exposure.recording.recorder import Recorder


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
