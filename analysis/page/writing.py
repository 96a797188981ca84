"""What every report shares: its file, and its frame in a notebook."""

import html
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from exposure.checks import is_url, local_folder, shown
from exposure.errors import ExposureError
from exposure.ledger.files import replacing

_SIGNATURE = b'<meta name="generator" content="exposure '


@dataclass(frozen=True)
class Page:
    path: Path | None
    html: str = field(repr=False)

    def _facts(self) -> dict[str, Any]:
        return {"path": self.path and str(self.path), "bytes": len(self.html.encode())}

    def _repr_html_(self) -> str:
        return (
            '<iframe title="exposure report" sandbox style="width:100%;height:48rem;border:0" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )


def write(file: Path | None, page: str) -> None:
    if file is not None:
        try:
            with replacing(file) as output:
                output.write(page.encode())
        except OSError as error:
            raise _unwritable(file, error) from None


def writable(path: str | os.PathLike[str]) -> Path:
    """Only an earlier report is replaced."""
    if is_url(path):
        raise ExposureError(f"{shown(path)} is a URL. Pass a local file for the report.")
    file = local_folder(path).resolve()
    try:
        if not file.exists():
            return file
        if file.is_file():
            with file.open("rb") as earlier:
                if not (start := earlier.read(512)) or _SIGNATURE in start:
                    return file
    except OSError as error:
        raise _unwritable(file, error) from None
    raise ExposureError(
        f"{shown(path)} exists and is not a report. Name a new file, such as report.html."
    )


def _unwritable(file: Path, error: OSError) -> ExposureError:
    return ExposureError(f"Cannot write {file}: {error.strerror}. Choose another path.")
