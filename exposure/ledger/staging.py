"""The local folders in which the files of a ledger on an object store wait for upload."""

import glob
import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ..checks import local_folder
from .bucket import Bucket


def choose_staging(bucket: Bucket, given: str | os.PathLike[str] | None) -> Path:
    """Several ledgers may share `given`, so each has a subfolder."""
    base = given or os.environ.get("EXPOSURE_STAGING") or _home()
    folder = local_folder(base, "staging") / bucket.folder_name
    if folder.parent != _home():
        # An audit is given only the URL, and finds the folder through this link.
        digest = hashlib.blake2b(os.fsencode(folder), digest_size=6).hexdigest()
        with suppress(OSError):
            _home().mkdir(parents=True, exist_ok=True)
            (_home() / f"{folder.name}.{digest}").symlink_to(folder)
    return folder


def staging_folders(bucket: Bucket) -> list[Path]:
    """Every one that this user has used for this ledger on this machine."""
    found = set(_home().glob(f"{glob.escape(bucket.folder_name)}*"))
    if base := os.environ.get("EXPOSURE_STAGING"):
        found.add(local_folder(base, "staging") / bucket.folder_name)
    return sorted({folder.resolve() for folder in found if os.path.isdir(folder)})


def _home() -> Path:
    # Not the cache folder: what waits here exists nowhere else.
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return local_folder(state, "XDG_STATE_HOME") / "exposure" / "staging"
