"""One page on a run, which needs no other file and makes no request."""

import html
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from exposure import __version__
from exposure.checks import is_url, local_folder, shown
from exposure.errors import ExposureError
from exposure.ledger.files import replacing

from ..audits.audit import audit_opened
from ..audits.database import ResumeSteps, RunPath, Scope, opened
from ..audits.result import Audit
from ..lookup.indexes import GivenCorpus
from .attempts import attempt_tree
from .charts import concentration_chart, growth_chart, loss_chart
from .documents import Documents
from .rendering import render

_SIGNATURE = b'<meta name="generator" content="exposure '


@dataclass(frozen=True)
class Report:
    audit: Audit
    path: Path | None
    holds_text: bool  # of training documents
    html: str = field(repr=False)

    def to_json(self) -> str:
        facts = {
            "path": self.path and str(self.path),
            "bytes": len(self.html.encode()),
            "holds_text": self.holds_text,
            "failed": self.audit.failed,
            "audit": json.loads(self.audit.to_json()),
        }
        return json.dumps(facts, indent=2)

    def _repr_html_(self) -> str:
        return (
            '<iframe title="exposure report" sandbox style="width:100%;height:48rem;border:0" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )


def report(
    run: RunPath,
    path: str | os.PathLike[str] | None = None,
    *,
    until_step: int | None = None,
    basis: str = "input",
    preset: str | None = None,
    r_star: float | None = None,
    resume_step: ResumeSteps = None,
    expect: Any = None,
    corpus: GivenCorpus = None,
    tokenizer: Any = None,
    text: bool = True,
) -> Report:
    """Audit `run`, and make a page of it. With `path`, write it there.

    The page quotes documents where the corpus and its tokenizer are at hand, unless `text` is
    False. `corpus` finds an index that has moved. The other options are those of `audit`.
    """
    file = None if path is None else _checked(path)
    with opened(run, Scope(until_step, basis, resume_step)) as ledger:
        audit = audit_opened(ledger, preset=preset, r_star=r_star, expect=expect)
        documents = Documents(ledger, audit, corpus, tokenizer, text)
        sections = {
            "growth": growth_chart(ledger, audit),
            "concentration": concentration_chart(ledger, audit),
            "tree": attempt_tree(ledger),
            "loss": loss_chart(ledger, documents.spikes),
        }
    page = render("report.html", audit, version=__version__, documents=documents, **sections)
    if file is not None:
        try:
            with replacing(file) as output:
                output.write(page.encode())
        except OSError as error:
            raise _unwritable(file, error) from None
    return Report(audit, file, documents.holds_text, page)


def _checked(path: str | os.PathLike[str]) -> Path:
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
