"""Runs examples/language_model.py and audits its ledger."""

import contextlib
import itertools
import shlex
import sys
from pathlib import Path

from ..errors import ExposureError
from .text import printable


def run_demo(output: Path | None, as_json: bool) -> None:
    if output is None:
        names = (f"runs/demo-{n}" if n > 1 else "runs/demo" for n in itertools.count(1))
        output = next(path for path in map(Path, names) if not path.exists())
    elif output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise ExposureError(f"{output} is already in use. Give the demo a new or empty folder.")

    from exposure.analysis import audit
    from exposure.examples import language_model

    from .summary import print_audit

    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        language_model.train(output)
        print()
    print_audit(audit(output, preset="muennighoff2023"), as_json)
    if not as_json:
        folder = printable(shlex.quote(str(output)))
        print(f"\nNext: exposure sql {folder} 'FROM units ORDER BY copies DESC LIMIT 5'")
