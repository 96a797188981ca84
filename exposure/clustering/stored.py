"""The clusters of an index, as one Parquet file: a row for each unit that joined a cluster."""

import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ExposureError
from ..kernels import Array
from .settings import Settings

if TYPE_CHECKING:
    from .deciding import Decisions

FORMAT_VERSION = 1
_RECORD, _CHECKSUM = b"exposure_clusters", b"exposure_clusters_crc"
_SCHEMA = pa.schema({"unit": pa.int64(), "cluster": pa.int64(), "similarity": pa.float64()})


@dataclass(frozen=True, eq=False)
class Clusters:
    """A cluster has the number of its first unit, which represents it."""

    settings: Settings
    counts: dict[str, int]
    members: pa.Table  # the units that joined another's cluster, ascending

    def __repr__(self) -> str:
        return f"Clusters({self.summary()})"

    def summary(self) -> dict[str, Any]:
        return {**self.counts, "settings": asdict(self.settings)}

    def of(self, units: Array) -> Array:
        """The cluster of each unit."""
        joined, clusters = (self.members[name].to_numpy() for name in ("unit", "cluster"))
        if not len(joined):
            return units
        if len(units) > len(joined):  # a table is then faster than so many searches
            table = np.arange(max(units.max(), joined[-1]) + 1)
            table[joined] = clusters
            return np.asarray(table[units])
        places = np.minimum(np.searchsorted(joined, units), len(joined) - 1)
        return np.where(joined[places] == units, clusters[places], units)


def write_clusters(
    path: Path, corpus_hash: str, settings: Settings, made: "Decisions", sizes: Array, crowded: int
) -> None:
    """`sizes` are by document, and 0 for what is not a unit."""
    joined = np.flatnonzero(made.clusters != np.arange(len(sizes), dtype=np.int32))
    clusters = made.clusters[joined].astype(np.int64)
    longest = sizes.copy()
    np.maximum.at(longest, clusters, sizes[joined])
    longest[joined] = 0
    counts = {
        "units": np.count_nonzero(sizes),
        "clusters": np.count_nonzero(longest),
        "clusters_with_several": np.count_nonzero(made.members > 1),
        "largest_cluster": made.members.max(),
        "unique_tokens": longest.sum(),
        "crowded_units": crowded,
    }
    described = {
        "format": FORMAT_VERSION,
        "corpus_hash": corpus_hash,
        "settings": asdict(settings),
        "counts": {name: int(count) for name, count in counts.items()},
    }
    table = pa.table([joined, clusters, made.similarities[joined]], schema=_SCHEMA)
    record = json.dumps(described).encode()
    table = table.replace_schema_metadata({_RECORD: record, _CHECKSUM: _checksum(record, table)})
    pq.write_table(table, path, compression="zstd")


def read_clusters(data: pa.Buffer, path: Path, corpus_hash: str) -> Clusters:
    """`data` is the content of `path`."""
    fix = "Run `exposure cluster` again, or delete that file."
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        metadata = file.metadata.metadata
        described = json.loads(metadata[_RECORD])
        if (version := described["format"]) <= FORMAT_VERSION:
            table = file.read().replace_schema_metadata().cast(_SCHEMA).combine_chunks()
            if _checksum(metadata[_RECORD], table) != metadata[_CHECKSUM]:
                raise ValueError
            clusters = Clusters(Settings(**described["settings"]), described["counts"], table)
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
        raise ExposureError(f"{path} is damaged. {fix}") from None
    if version > FORMAT_VERSION:
        raise ExposureError(
            f"{path} has cluster format {version}, but this version of exposure knows only "
            f"formats up to {FORMAT_VERSION}. Upgrade exposure-ledger."
        )
    if described["corpus_hash"] != corpus_hash:
        raise ExposureError(
            f"{path} was made for the corpus {described['corpus_hash']}, but lies in the index "
            f"of {corpus_hash}. {fix}"
        )
    return clusters


def _checksum(record: bytes, table: pa.Table) -> bytes:
    crc = zlib.crc32(record)
    for column in table.columns:
        crc = zlib.crc32(column.to_numpy().data, crc)
    return b"%08x" % crc
