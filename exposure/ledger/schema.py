"""The tables of a ledger. docs/ledger.md explains each column."""

from enum import Enum

import pyarrow as pa

from ..errors import ExposureError
from .heldout_columns import ITEM_COLUMNS, MATCH_COLUMNS

FORMAT_VERSION = 2


class Placement(str, Enum):
    """How a span came by its unit. Those from INSERTED on have none."""

    DECLARED = "declared"
    MATCHED = "matched"
    INFERRED = "inferred"
    GUESSED = "guessed"
    PARTIAL = "partial"
    INSERTED = "inserted"
    UNPLACED = "unplaced"
    UNEXPLAINED = "unexplained"


PLACEMENT_CODES = {placement: code for code, placement in enumerate(Placement)}

_WRITER = [("attempt", pa.string()), ("rank", pa.int32())]
_STEP = [*_WRITER, ("step", pa.int64())]
_ROW = [*_STEP, ("applied", pa.bool_()), ("micro_batch", pa.int32()), ("row", pa.int32())]
_PIECE = [*_ROW, ("row_offset", pa.int32())]
_SAMPLED = [*_STEP, ("hash", pa.uint64()), ("threshold", pa.uint64())]
_TARGETS = [("target_starts", pa.list_(pa.int32())), ("target_stops", pa.list_(pa.int32()))]

MANIFEST = pa.schema(
    [
        ("format_version", pa.int32()),
        *_WRITER,
        ("world_size", pa.int32()),
        ("ordinal", pa.int32()),
        ("parent_attempt", pa.string()),
        ("start_step", pa.int64()),
        ("counted_from", pa.string()),
        ("forked_from", pa.string()),
        ("started", pa.timestamp("us")),
        ("ended", pa.timestamp("us")),
        ("last_step", pa.int64()),
        ("exposure_version", pa.string()),
        ("model", pa.string()),
        ("n_params", pa.int64()),
        ("active_params", pa.int64()),
        ("flops_per_token", pa.float64()),
        ("eos_id", pa.int64()),
        ("bos_id", pa.int64()),
        ("pad_id", pa.int64()),
        ("canonicalisation_hash", pa.string()),
        ("tokenizer_hash", pa.string()),
        ("corpus_hash", pa.string()),
        ("corpus", pa.string()),
        ("mixture_hash", pa.string()),
        ("heldout_hash", pa.string()),
        ("config", pa.string()),
        ("identity", pa.string()),
        ("suspected_eos_id", pa.int64()),
        ("intent", pa.string()),
        ("vocab_size", pa.int64()),
    ]
)

# The columns of `steps` that add up over micro-batches.
STEP_COUNTS = (
    "micro_batches",
    "sequences",
    "tokens",
    "loss_tokens",
    "padding_tokens",
    "padding_loss_tokens",
    "declared_rows",
    "aligned_rows",
    "example_rows",
    "whole_rows",
    "cut_rows",
    "unread_batches",
)

# Those of `label_counts`, which holds applied steps with a next-token loss.
LABEL_COUNTS = ("eos_rows", "eos_targets", "examples", "untargeted", "untargeted_tokens")

# The journal numbers tables by this order: add new ones at the end.
TABLES = {
    "steps": pa.schema(
        [
            *_STEP,
            ("status", pa.string()),
            ("time", pa.timestamp("us")),
            ("seconds", pa.float64()),
            ("wait_seconds", pa.float64()),
            ("lr", pa.float64()),
            ("loss", pa.float64()),
            ("pass_index", pa.int64()),
            *[(name, pa.int64()) for name in STEP_COUNTS],
            ("notes", pa.list_(pa.string())),
        ]
    ),
    "spans": pa.schema(
        [
            *_PIECE,
            ("unit", pa.int64()),
            ("name", pa.string()),
            ("start", pa.int64()),
            ("stop", pa.int64()),
            ("certain", pa.bool_()),
            *_TARGETS,
            ("source", pa.string()),
            ("placement", pa.string()),
            ("echo", pa.int64()),
            ("places", pa.int64()),
            ("settles", pa.int64()),
        ]
    ),
    "segments": pa.schema(
        [*_PIECE, ("hash", pa.int64()), ("length", pa.int64()), ("certain", pa.bool_()), *_TARGETS]
    ),
    "passages": pa.schema(
        [
            *_SAMPLED,
            ("sample", pa.string()),
            ("row_offset", pa.int32()),
            ("weight", pa.int32()),
            ("odds", pa.float32()),
            ("times", pa.int64()),
        ]
    ),
    "evals": pa.schema(
        [*_STEP, ("time", pa.timestamp("us")), ("name", pa.string()), ("loss", pa.float64())]
    ),
    "sampled_rows": pa.schema(
        [
            *_SAMPLED,
            ("window_size", pa.int32()),
            ("length", pa.int32()),
            ("cut", pa.bool_()),
            ("boundaries", pa.int32()),
            ("lost", pa.int32()),
            ("expected_lost", pa.float32()),
        ]
    ),
    "heldout_items": pa.schema([*_WRITER, *ITEM_COLUMNS]),
    "heldout_matches": pa.schema([*_ROW, *MATCH_COLUMNS]),
    "passes": pa.schema(
        [
            *_STEP,
            ("pass_index", pa.int64()),
            ("ended", pa.bool_()),
            ("dataset_size", pa.int64()),
            ("sequential", pa.bool_()),
        ]
    ),
    "label_counts": pa.schema([*_STEP, *[(name, pa.int64()) for name in LABEL_COUNTS]]),
}


def require_readable(version: int, ledger: object) -> None:
    if version > FORMAT_VERSION:
        raise ExposureError(
            f"{ledger} has ledger format {version}, but this version of exposure knows only "
            f"formats up to {FORMAT_VERSION}. Upgrade exposure-ledger."
        )
