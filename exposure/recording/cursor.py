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
from ..lineage.digest import Digester


def make_cursor(
    manifest: Mapping[str, Any], step: int, digester: Digester, aligner: Aligner | None
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "attempt": manifest["attempt"],
        "step": step,
        "counted_from": manifest.get("counted_from") or "",
        "reading": _sealed(digester.memory(), []),
        "alignment": _sealed(aligner and aligner.memory(), _owner(manifest)),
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
    state: Mapping[str, Any],
    manifest: Mapping[str, Any],
    digester: Digester,
    aligner: Aligner | None,
) -> None:
    """Go on reading batches as the earlier attempt would have."""
    if memory := _unsealed(state.get("reading", ""), []):
        digester.recall(memory)
    if aligner and (memory := _unsealed(state.get("alignment", ""), _owner(manifest))):
        aligner.recall(memory)


def _owner(manifest: Mapping[str, Any]) -> list[Any]:
    """One rank's cursor often serves all, but its last row was not theirs."""
    return [manifest.get(name) for name in ("rank", "world_size", "corpus_hash")]


def _sealed(memory: Any, owner: list[Any]) -> str:
    text = json.dumps(memory)
    return f"{_seal(text, owner)} {text}"


def _unsealed(sealed: str, owner: list[Any]) -> Any:
    """None if another version or owner wrote it. Kernels trust what it holds."""
    seal, _, text = sealed.partition(" ")
    return json.loads(text) if seal == _seal(text, owner) else None


def _seal(text: str, owner: list[Any]) -> str:
    return f"{zlib.crc32(f'{__version__} {owner} {text}'.encode()):08x}"
