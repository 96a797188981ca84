"""Gathers a ledger from its bucket, and from staging on this machine, into one local folder."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from ..errors import ExposureError
from .bucket import Bucket
from .journal import Header
from .layout import FOLDERS, parse_name
from .manifests import read_manifest
from .pieces import Piece, parse_pieces
from .staging import staging_folders

_THREADS = 8
_LISTINGS = 10


def mirror(bucket: Bucket, folder: Path) -> None:
    """Follows the way that rows travel, so that one that moves meanwhile is met further on."""
    for name in FOLDERS:
        (folder / name).mkdir()
    try:
        bucket.require_bucket()
        for staging in staging_folders(bucket):
            _take_staged(staging, folder)
        with ThreadPoolExecutor(_THREADS) as pool:
            _fetch_journals(bucket, folder, pool)
            # `steps` is listed first: the files that it commits were uploaded before it.
            names = [name for table in FOLDERS[1:] for name in bucket.names(table)]
            list(pool.map(lambda name: _fetch(bucket, folder, name), filter(parse_name, names)))
    except OSError as error:
        if error.errno is None or "AWS Error" in str(error):
            raise bucket.explain(error) from None
        raise ExposureError(
            f"Cannot copy {bucket.url} into {folder.parent}: {error}. Set TMPDIR to a folder with "
            "room for the ledger."
        ) from None


def _take_staged(staging: Path, folder: Path) -> None:
    for table in FOLDERS:
        for path in sorted((staging / table).glob("[0-9]*"), reverse=True):
            with suppress(FileNotFoundError):  # sealed or uploaded meanwhile
                shutil.copyfile(path, folder / table / path.name)


def _fetch(bucket: Bucket, folder: Path, name: str) -> None:
    if (folder / name).exists():  # what is staged is never older
        return
    for _ in range(2):  # a manifest may be replaced while it is read
        with open(folder / name, "wb") as file, suppress(FileNotFoundError):
            file.writelines(bucket.read(name))
        if not name.startswith("manifest") or read_manifest(folder / name, bucket.url):
            return


def _fetch_journals(bucket: Bucket, folder: Path, pool: ThreadPoolExecutor) -> None:
    staged = {f"journal/{name}" for name in os.listdir(folder / "journal")}

    def fetch(pieces: list[Piece]) -> None:
        writer = pieces[0].writer
        for _ in range(_LISTINGS):
            wanted = [piece for piece in pieces if writer.journal(piece.part) not in staged]
            try:
                for _, journal in groupby(wanted, lambda piece: piece.part):
                    _join(bucket, folder, list(journal))
                return
            except OSError as error:  # perhaps a larger piece or a sealed part has replaced one
                listed = [p for p in parse_pieces(bucket.names("journal")) if p.writer == writer]
                if listed == pieces:
                    raise
                pieces, failure = listed, error
        raise failure

    by_writer = groupby(parse_pieces(bucket.names("journal")), lambda piece: piece.writer)
    list(pool.map(fetch, [list(pieces) for _, pieces in by_writer]))


def _join(bucket: Bucket, folder: Path, pieces: list[Piece]) -> None:
    """The header claims every byte, so a piece that is missing or cut reads as damage."""
    size = max(piece.stop for piece in pieces)
    with open(folder / pieces[0].writer.journal(pieces[0].part), "wb") as file:
        file.write(Header(size, size).encode())
        for piece in pieces:
            file.seek(piece.start)
            file.writelines(bucket.read(piece.name))
