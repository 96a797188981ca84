"""A run that begins at a step of another."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..checks import is_url, local_folder, shown, whole_number
from ..errors import ExposureError, warn
from .bucket import Bucket, StoreDown
from .files import replacing
from .inheritance import Inheritance
from .layout import FOLDERS, INHERITED, WriterId, parse_name
from .locks import WriterLock
from .reader import find_ledger
from .store import Store

# Written when the copy is whole. From then on the parent is not needed.
FORK_FILE = "fork.json"


def inherit(
    store: Store, parent: Any, manifest: Mapping[str, Any], writes: bool = True
) -> dict[str, Any]:
    """Every rank calls this before it makes its writer. Returns manifest columns.

    Rank 0 copies. The others need not wait for it, because inherited attempts sort before all
    others, and a launch with no cursor continues the one before it.
    """
    path, step = _read_option(parent)
    origin = {"path": shown(path) if is_url(path) else str(local_folder(path)), "step": step}
    if origin["path"] == store.name:
        raise ExposureError(
            f"{store.name} is given as its own parent. Record a fork into a new folder, or go "
            f"back within this run with resume_step={step}."
        )
    copies = writes and manifest["rank"] == 0
    try:
        done = _read_fork_file(store)
        if done is not None:
            _require_same_origin(store, done, origin, path if copies else None)
        else:
            _require_no_other_run(store, manifest["attempt"], origin)
            if copies:
                _copy(store, path, origin, manifest["attempt"])
    except OSError as error:
        raise ExposureError(
            f"Cannot copy {origin['path']} into {store.local}: {error}. Choose a writable folder."
        ) from error
    return {
        "forked_from": json.dumps(origin),
        "parent_attempt": None,
        "start_step": step,
        # If the fork has trained before, `parent` no longer says which weights were loaded.
        "counted_from": manifest["attempt"],
    }


def _read_option(parent: Any) -> tuple[str | os.PathLike[str], int]:
    match parent:
        case (str() | os.PathLike() as path, step):
            return path, whole_number("The parent's step", step)
    raise ExposureError("parent is not a ledger and a step. Pass a pair such as ('runs/a', 800).")


def _read_fork_file(store: Store) -> dict[str, Any] | None:
    data = store.read(FORK_FILE)
    try:
        return data if data is None else {k: json.loads(data)[k] for k in ("path", "step", "tip")}
    except (ValueError, LookupError, TypeError):
        return None


def _require_same_origin(
    store: Store, done: dict[str, Any], origin: dict[str, Any], path: Any
) -> None:
    is_same = done["step"] == origin["step"]
    if is_same and done["path"] != origin["path"] and done["tip"] and path is not None:
        try:  # The parent may have moved, or this may be another run.
            is_same = any(writer.attempt == done["tip"] for writer in find_ledger(path).writers)
        except ExposureError:
            return
    if not is_same:
        raise _other_origin(store, done, origin)


def _require_no_other_run(store: Store, attempt: str, origin: dict[str, Any]) -> None:
    own = [w for w in store.writers() if w.ordinal != INHERITED and w.attempt != attempt]
    first = store.manifest(own[0]) if own else None
    if first is None:
        return
    if first.row["forked_from"] is None:
        raise ExposureError(
            f"{store.name} already holds a run that is not a fork. Record the fork into a new "
            "folder, or leave `parent` out."
        )
    if (earlier := json.loads(first.row["forked_from"]))["step"] != origin["step"]:
        raise _other_origin(store, earlier, origin)


def _other_origin(store: Store, was: dict[str, Any], now: dict[str, Any]) -> ExposureError:
    return ExposureError(
        f"{store.name} was forked from step {was['step']:,} of {was['path']}, but parent is step "
        f"{now['step']:,} of {now['path']}. Record this fork into a new folder."
    )


def _copy(store: Store, path: Any, origin: dict[str, Any], attempt: str) -> None:
    try:
        # With its own store down, a launch cannot tell whether an earlier one made the copy.
        if store.may_wait:
            inheritance = Inheritance(path, origin["step"], attempt)
            done = json.dumps(origin | {"tip": inheritance.tip}).encode()
            store.local.mkdir(parents=True, exist_ok=True)
            with WriterLock(store.local, WriterId(INHERITED, "fork", 0)) as lock:
                if lock.busy or _read_fork_file(store) is not None:
                    return  # another launch got there first
                if store.bucket is None:
                    _copy_to_folder(store.local, inheritance, done)
                elif store.may_wait:
                    _copy_to_bucket(store, store.bucket, inheritance, done)
        if store.may_wait:
            return
    except StoreDown:
        pass
    warn(
        f"Nothing could be copied from {origin['path']}, because a store does not answer. "
        "Training goes on. The audit reports a gap until a launch with this parent= has copied it."
    )


def _copy_to_folder(root: Path, inheritance: Inheritance, done: bytes) -> None:
    for folder in FOLDERS:  # what a launch that was killed while copying left
        for path in (root / folder).glob(f"*{INHERITED:04d}-*"):
            if path.name.lstrip(".").startswith(f"{INHERITED:04d}-"):
                path.unlink()
    inheritance.write(root, root)
    with replacing(root / FORK_FILE) as file:
        file.write(done)


def _copy_to_bucket(store: Store, bucket: Bucket, inheritance: Inheritance, done: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=store.local, prefix=".inherited-") as folder:
        names = inheritance.write(Path(folder), store.local)
        try:
            for name in (name for table in FOLDERS for name in bucket.names(table)):
                if (found := parse_name(name)) and found[0].ordinal == INHERITED:
                    bucket.delete(name)
            for name in names:
                bucket.upload(Path(folder), name)
            bucket.write(FORK_FILE, [done])
        except OSError as error:
            store.failed_in_set_up(error)
