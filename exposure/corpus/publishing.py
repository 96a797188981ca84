"""Moves a finished index into its place, at the cost of nothing that a user put there."""

import filecmp
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import ExposureError
from .files import locate
from .stored import CLUSTERS, DESCRIPTION, LABELS, Description, read_description, require_whole


@contextmanager
def draft_beside(folder: Path) -> Iterator[Path]:
    draft = folder.with_name(f".{folder.name}.partial-{secrets.token_hex(4)}")
    try:
        draft.mkdir(parents=True)
        yield draft
    except OSError as error:
        raise ExposureError(
            f"Cannot build {folder}: {error}. Check the path, and the room on its disk."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def require_room(folder: Path, input_names: list[str], overwrite: bool) -> None:
    """Refuses before the work what `publish` would most likely refuse after it."""
    with _turn(folder):
        old = _old_index(folder)
    if old and not overwrite and [was["name"] for was in old["inputs"]] != input_names:
        raise _in_use(folder)


def publish(draft: Path, folder: Path, description: Description, overwrite: bool) -> None:
    with _turn(folder):
        try:
            draft.rename(folder)
            return
        except OSError:
            if (old := _old_index(folder)) is None:
                raise
        # Another rank, or an earlier launch, may have built the same index and be reading it.
        if _is_same(folder, old, draft, description):
            return
        if not overwrite and old["hash"] != description["hash"]:
            raise _in_use(folder)
        for known in description["files"]:
            if Path(known["path"]).resolve().is_relative_to(folder.resolve()):
                raise ExposureError(
                    f"{known['path']} lies in the index that would be replaced. "
                    "Choose a new folder."
                )
        _replace(
            draft, folder, _own_names(old) - ({CLUSTERS} if _alike(old, description) else set())
        )


def add_clusters(file: Path, folder: Path, description: Description) -> None:
    """Moves `file` into the index, unless other documents have taken its place."""
    with open(file, "rb+") as written:
        os.fsync(written.fileno())
    with _turn(Path(os.path.realpath(folder))):
        if not _alike(read_description(folder), description):
            raise replaced_error(folder)
        file.replace(folder / CLUSTERS)


def replaced_error(folder: Path) -> ExposureError:
    return ExposureError(f"{folder} was replaced by another index while in use. Open it again.")


def _alike(one: Description, other: Description) -> bool:
    """Whether the clusters of one index hold for the other."""
    return all(one[key] == other[key] for key in ("hash", "eos_id", "closer"))


def _replace(draft: Path, folder: Path, own: set[str]) -> None:
    replaced = draft.with_name(f"{draft.name}-replaced")
    try:
        folder.rename(replaced)
        draft.rename(folder)
    finally:
        if not folder.exists():
            replaced.rename(folder)
        elif replaced.exists():
            for name in set(os.listdir(replaced)) - own:  # clusters, or such as .gitignore
                if not name.startswith(".nfs"):
                    (replaced / name).rename(folder / name)
            shutil.rmtree(replaced, ignore_errors=True)


def _old_index(folder: Path) -> Description | None:
    if not os.path.exists(folder) or (folder.is_dir() and not any(folder.iterdir())):
        return None
    with suppress(ExposureError):
        old = read_description(folder)
        if all(name in _own_names(old) or name[0] == "." for name in os.listdir(folder)):
            return old
    raise ExposureError(f"{folder} holds something other than an index. Choose a new folder.")


def _own_names(description: Description) -> set[str]:
    return {DESCRIPTION, CLUSTERS, *description["own_files"]}


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Keeps other builders from seeing a replacement half done, where the file system can."""
    with ExitStack() as closing:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(folder.parent, os.O_RDONLY)
            closing.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _in_use(folder: Path) -> ExposureError:
    return ExposureError(
        f"{folder} already holds an index of other documents, which ledgers may refer to. "
        "Choose a new folder, or pass --overwrite (overwrite=True in Python)."
    )


def _is_same(folder: Path, old: Description, draft: Path, new: Description) -> bool:
    try:
        require_whole(folder, old)
        for known in old["files"]:
            locate(known, folder)
    except ExposureError:
        return False
    return old == new and filecmp.cmp(folder / LABELS, draft / LABELS, shallow=False)
