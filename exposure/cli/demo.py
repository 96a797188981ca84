"""Runs a healthy example and one with a loader bug, and audits and reports on both."""

import contextlib
import itertools
import json
import shlex
import sys
from pathlib import Path
from typing import Any

from ..errors import ExposureError
from .text import printable


def run_demo(output: Path | None, as_json: bool) -> None:
    if output is None:
        names = (f"runs/demo-{n}" if n > 1 else "runs/demo" for n in itertools.count(1))
        output = next(path for path in map(Path, names) if not path.exists())
    elif output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise ExposureError(f"{output} is already in use. Give the demo a new or empty folder.")

    from exposure.analysis.page.report import Report, report
    from exposure.examples import language_model, unsharded_workers

    from .summary import print_audit, print_faults, print_verdict

    def page_of(run: Path, **options: Any) -> Report:
        made = report(run, run / page, tokenizer="bytes", **options)
        assert isinstance(made, Report)
        return made

    bug, page = output / "bug", "report.html"
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        print("1. A healthy run\n")
        language_model.train(output)
        healthy = page_of(output, preset="muennighoff2023")
        print()
        print_audit(healthy.audit, as_json=False)

        print("\n2. A loader with a bug\n")
        unsharded_workers.train(bug)
        faulty = page_of(bug)
        print()
        print_faults(faulty.audit)
        print_verdict(faulty.audit)

        print("\n" + printable(f"Open {output / page} and {bug / page} in a browser."))
        print(f"Next: exposure show {printable(shlex.quote(str(bug)))} --step 2 --tokenizer bytes")
    if as_json:
        more = {"bug": json.loads(faulty.audit.to_json())}
        more["reports"] = [str(output / page), str(bug / page)]
        print(json.dumps(json.loads(healthy.audit.to_json()) | more, indent=2))
