"""Where things lie in a ledger folder, and what their names say."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

ATTEMPT_ID = r"[A-Za-z0-9_.-]{1,100}"
_FILE_NAME = re.compile(rf"(\d+)-({ATTEMPT_ID})-rank(\d+)(?:-part(\d+))?\.(?:parquet|journal)")


@dataclass(frozen=True)
class WriterId:
    """One rank of one attempt. No two writers touch the same file."""

    ordinal: int
    attempt: str
    rank: int

    @property
    def _stem(self) -> str:
        return f"{self.ordinal:04d}-{self.attempt}-rank{self.rank}"

    def manifest(self, root: Path) -> Path:
        return root / "manifest" / f"{self._stem}.parquet"

    def journal(self, root: Path, part: int) -> Path:
        return root / "journal" / f"{self._stem}-part{part:05d}.journal"

    def sealed(self, root: Path, table: str, part: int) -> Path:
        return root / table / f"{self._stem}-part{part:05d}.parquet"


def list_files(folder: Path) -> dict[tuple[WriterId, int], Path]:
    """The ledger's own files in one subfolder, by writer and part."""
    matches = map(_FILE_NAME.fullmatch, sorted(os.listdir(folder)) if folder.is_dir() else [])
    return {
        (WriterId(int(match[1]), match[2], int(match[3])), int(match[4] or 0)): folder / match[0]
        for match in matches
        if match
    }
