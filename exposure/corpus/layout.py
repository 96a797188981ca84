"""The index as kernels see it: one record of sizes and addresses. docs/corpus.md has the files.

A position counts stored tokens from the start of the corpus. A document's unit is the number of
its first copy.
"""

from typing import Any

import numpy as np


def record_type(*names: str, **nested: Any) -> np.dtype[Any]:
    return np.dtype([*((name, np.int64) for name in names), *nested.items()], align=True)


TABLE_SIZES = ("part_bits", "bucket_bits", "rest_bits", "value_bits", "entry_bytes")
TABLE = record_type("buckets", "entries", *TABLE_SIZES)
TABLES = ("by_content", "by_head", "by_tail", "by_seed")

# What index.json says of the tokens. `closer` ends most documents; it and `eos_id` may be -1.
SETTINGS = ("documents", "positions", "eos_id", "closer", "gram")
# Files of one number each:
ARRAYS = {
    "starts": np.int64,  # by document, and one more: its first position
    "hashes": np.uint64,  # by document: its content hash
    "origins": np.int32,  # by document: its first copy, or on a first copy minus the copies
    "landmarks": np.int32,  # by every 2**LANDMARK_BITS-th position: its document
    "roles": np.uint8,  # by token id, modulo ROLE_SLOTS
}
INDEX = record_type(*SETTINGS, *ARRAYS, "extents", "extent_count", **dict.fromkeys(TABLES, TABLE))

LANDMARK_BITS = 8
ROLE_SLOTS = 1 << 18

# Where a token stands anywhere in the corpus. One that is never followed must end a document.
FOLLOWED, PRECEDED, BEGINS, ENDS = 1, 2, 4, 8

# An extent is a run of documents that lie end to end in one file. Its columns:
FIRST_DOCUMENT, ORIGIN, WIDTH, ADDS_EOS = range(4)  # ORIGIN: the address that position 0 would have

Record = Any  # of one of the types above
