"""Where things lie in a ledger folder, and what their names say."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from .schema import TABLES

FOLDERS = ("journal", *TABLES, "manifest")
VIEWS_FILE = "views.sql"
ATTEMPT_ID = r"[A-Za-z0-9_.-]{1,100}"
_FILE_NAME = re.compile(rf"(\d+)-({ATTEMPT_ID})-rank(\d+)(?:-part(\d+))?\.(?:parquet|journal)")

# The ordinal in the names of the files that a fork copied from its parent.
INHERITED = 0
# Ordinals from here on were read from the clock, so they are not consecutive.
FIRST_TIMED_ORDINAL = 10**8


@dataclass(frozen=True, order=True)
class WriterId:
    """One rank of one attempt. No two writers touch the same file.

    Its files are named relative to the ledger, so that one name serves a folder and a bucket.
    """

    ordinal: int
    attempt: str
    rank: int

    @property
    def stem(self) -> str:
        return f"{self.ordinal:04d}-{self.attempt}-rank{self.rank}"

    @property
    def manifest(self) -> str:
        return f"manifest/{self.stem}.parquet"

    def journal(self, part: int) -> str:
        return f"journal/{self.stem}-part{part:05d}.journal"

    def sealed(self, table: str, part: int) -> str:
        return f"{table}/{self.stem}-part{part:05d}.parquet"

    def part_files(self, part: int) -> list[str]:
        """All that it may have. `steps` commits the others, so it comes last."""
        return [self.sealed(table, part) for table in sorted(TABLES, key="steps".__eq__)]


def parse_name(name: str) -> tuple[WriterId, int] | None:
    """The writer and part of one of the ledger's own files."""
    match = _FILE_NAME.fullmatch(name.rpartition("/")[2])
    return match and (WriterId(int(match[1]), match[2], int(match[3])), int(match[4] or 0))


def list_parts(root: Path, *folders: str) -> dict[WriterId, set[int]]:
    """The writers that have files in these subfolders, oldest first, with their parts."""
    parts = defaultdict(set)
    for folder in folders:
        names = os.listdir(root / folder) if (root / folder).is_dir() else []
        for writer, part in filter(None, map(parse_name, names)):
            parts[writer].add(part)
    return dict(sorted(parts.items()))
