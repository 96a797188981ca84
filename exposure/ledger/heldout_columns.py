"""The columns of the two held-out tables. docs/heldout.md explains each."""

import pyarrow as pa

# Begins the manifest's `heldout_hash` where a set was watched for, and not only named in `config`.
WATCHED = "items-"

_RANGES = pa.list_(pa.int32())

# After attempt and rank.
ITEM_COLUMNS = [
    ("item", pa.int64()),
    ("set_name", pa.string()),
    ("name", pa.string()),
    ("hash", pa.int64()),
    ("length", pa.int64()),
    ("gram", pa.int32()),
    ("first_seed", pa.int32()),
    ("last_seed", pa.int32()),
    ("shared_edges", _RANGES),
    ("template_edges", _RANGES),
]
# After attempt, rank, step, applied, micro_batch and row.
MATCH_COLUMNS = [
    ("row_offset", pa.int32()),
    ("item", pa.int64()),
    ("start", pa.int64()),
    ("stop", pa.int64()),
    ("room_before", pa.int32()),
    ("room_after", pa.int32()),
    ("cut_before", pa.bool_()),
    ("cut_after", pa.bool_()),
    ("text_before", pa.int32()),
    ("text_after", pa.int32()),
    ("earlier", pa.int64()),
]
