"""What a checkpoint keeps of the ledger: plain numbers and strings, under keys that never vary."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from .. import __version__
from ..alignment.aligner import Aligner
from ..checks import whole_number
from ..errors import ExposureError
from ..ledger.schema import FORMAT_VERSION, require_readable
from ..sketch.sketch import Sketch


def make_cursor(
    manifest: Mapping[str, Any], step: int, sketch: Sketch, aligner: Aligner | None
) -> dict[str, Any]:
    memory = "" if aligner is None else json.dumps(aligner.memory())
    return {
        "format_version": FORMAT_VERSION,
        "attempt": manifest["attempt"],
        "step": step,
        "counted_from": manifest.get("counted_from") or "",
        "passage_window": sketch.window or 0,
        "alignment": f"{_seal(manifest, memory)} {memory}",
    }


def cursor_columns(state: Any) -> dict[str, Any]:
    """The manifest columns of an attempt that resumes from `state`."""
    if not isinstance(state, Mapping) or not {"attempt", "step"} <= state.keys():
        raise ExposureError(
            f"{state!r:.80} is not a cursor. Pass what rec.state_dict() returned, "
            "or give the Recorder resume_step=."
        )
    require_readable(state.get("format_version", FORMAT_VERSION), "This cursor")
    return {
        "parent_attempt": str(state["attempt"]),
        "start_step": whole_number("The cursor's step", state["step"]),
        "counted_from": state.get("counted_from") or None,
    }


def recall(
    state: Mapping[str, Any], manifest: Mapping[str, Any], sketch: Sketch, aligner: Aligner | None
) -> None:
    """Go on reading batches as the earlier attempt would have."""
    sketch.window = sketch.window or int(state.get("passage_window", 0)) or None
    seal, _, memory = state.get("alignment", "").partition(" ")
    # One rank's cursor often serves all, but its last row was not theirs.
    if aligner is not None and seal == _seal(manifest, memory):
        aligner.recall(json.loads(memory))


def _seal(manifest: Mapping[str, Any], memory: str) -> str:
    owner = [manifest.get(name) for name in ("rank", "world_size", "corpus_hash")]
    return f"{zlib.crc32(f'{__version__} {owner} {memory}'.encode()):08x}"
