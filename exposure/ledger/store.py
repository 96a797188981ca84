"""Where a ledger lies, and which place a new launch takes in it."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from ..checks import is_url, local_folder
from ..errors import ExposureError, warn
from .bucket import Bucket, StoreDown
from .layout import FIRST_TIMED_ORDINAL, INHERITED, WriterId, list_parts, parse_name
from .manifests import Manifest, parse_manifest
from .staging import choose_staging

_CLOCK_ZERO = 1_577_836_800  # 2020, so that an ordinal fits 32 bits until 2088


@dataclass
class Store:
    local: Path  # the ledger's folder, or for an object store the folder in which files wait
    bucket: Bucket | None = None
    # Only set-up may wait for the bucket, and only until it has failed to answer.
    may_wait: bool = True
    _known: set[WriterId] = field(default_factory=set)

    @property
    def name(self) -> str:
        return str(self.local) if self.bucket is None else self.bucket.url

    def writers(self) -> list[WriterId]:
        return sorted(self._known.union(list_parts(self.local, "journal", "steps", "manifest")))

    def read(self, name: str) -> bytes | None:
        """A small file. None if it is not there, or if the bucket is down."""
        try:
            return (self.local / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            if self.bucket is None or not self.may_wait:
                return None
        try:
            return b"".join(self.bucket.read(name))
        except FileNotFoundError:
            return None
        except OSError as error:
            self.failed_in_set_up(error)
            return None

    def manifest(self, writer: WriterId) -> Manifest | None:
        return parse_manifest(self.read(writer.manifest) or b"", self.name)

    def claim(self, attempt: str, rank: int) -> tuple[WriterId, bool]:
        """Join the other ranks of this attempt, or come after every earlier attempt.

        Also says whether the attempt is sure to be the ledger's first.
        """
        writers = self.writers()
        if writers:
            self.manifest(writers[-1])  # refuses a newer format; damage must not block a resume
        peers = [writer for writer in writers if writer.attempt == attempt]
        if any(peer.rank == rank or peer.ordinal == INHERITED for peer in peers):
            raise ExposureError(
                f"{self.name} already holds rank {rank} of attempt {attempt!r}. "
                "Give each launch its own attempt id, or leave `attempt` out."
            )
        ordinal = writers[-1].ordinal + 1 if writers else 1
        if self.bucket is not None:
            # A launch that met the store down is not listed yet, and only the clock can tell
            # whether it came before this one.
            ordinal = max(ordinal, int(time.time()) - _CLOCK_ZERO, FIRST_TIMED_ORDINAL)
        claimed = WriterId(peers[0].ordinal if peers else ordinal, attempt, rank)
        if self.bucket is not None:
            self._known.add(claimed)
        return claimed, self.bucket is None and len(peers) == len(writers)

    def failed_in_set_up(self, error: OSError) -> None:
        """A refusal is the user's mistake, and raises. An outage must not stop a job."""
        assert self.bucket is not None
        explained = self.bucket.explain(error)
        if not isinstance(explained, StoreDown):
            raise explained from None
        self.may_wait = False
        warn(
            f"The store of {self.name} does not answer ({self.bucket.cause(error)}). Check its "
            f"endpoint. Training goes on, and the ledger waits in {self.local} for upload."
        )


def open_store(
    path: str | os.PathLike[str], staging: str | os.PathLike[str] | None = None
) -> Store:
    """`staging` is of no use to a local ledger, so that one script can take either kind of path."""
    if not is_url(path):
        return Store(local_folder(path))
    bucket = Bucket(os.fspath(path))
    store = Store(choose_staging(bucket, staging), bucket)
    try:
        bucket.require_bucket()
        store._known = {found[0] for found in map(parse_name, bucket.names("manifest")) if found}
    except OSError as error:
        store.failed_in_set_up(error)
    return store
