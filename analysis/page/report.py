"""One page on a run or a forecast, which needs no other file and makes no request."""

import json
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from exposure import __version__
from exposure.checks import is_url, shown
from exposure.errors import ExposureError

from ..audits.audit import audit_opened
from ..audits.database import ResumeSteps, RunPath, Scope, opened
from ..audits.result import Audit
from ..lookup.indexes import GivenCorpus
from .attempts import attempt_tree
from .charts import concentration_chart, growth_chart, loss_chart
from .documents import Documents
from .rendering import render
from .writing import Page, writable, write

if TYPE_CHECKING:
    from ..planning.forecast import Source
    from .forecast import ForecastReport


@dataclass(frozen=True)
class Report(Page):
    audit: Audit
    holds_text: bool  # of training documents

    def to_json(self) -> str:
        facts = {
            "holds_text": self.holds_text,
            "failed": self.audit.failed,
            "audit": json.loads(self.audit.to_json()),
        }
        return json.dumps(self._facts() | facts, indent=2)


def report(
    run: "RunPath | Source",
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
    data_cap: Any = None,
    flops_per_parameter: float | str | None = None,
) -> "Report | ForecastReport":
    """Audit `run`, and make a page of it. With `path`, write it there.

    The page quotes documents where the corpus and its tokenizer are at hand, unless `text` is
    False. `corpus` finds an index that has moved. The other options are those of `audit`.

    `run` may instead be a contract or a fit, or its file. The last two options shape its frontier.
    """
    file = None if path is None else writable(path)
    planning = {"data_cap": data_cap, "flops_per_parameter": flops_per_parameter}
    if not isinstance(run, str | os.PathLike) or _is_forecast_file(run):
        from .forecast import forecast_report

        given: dict[str, Any] = {
            "until_step": until_step,
            "basis": None if basis == "input" else basis,
        }
        given |= {"preset": preset, "r_star": r_star, "resume_step": resume_step, "expect": expect}
        _refuse(given | {"corpus": corpus, "tokenizer": tokenizer}, "a ledger, not a forecast")
        return forecast_report(run, file, **planning)
    _refuse(planning, f"a contract or a fit, which {shown(run)} is not")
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
    write(file, page)
    return Report(file, page, audit, documents.holds_text)


def _is_forecast_file(path: RunPath) -> bool:
    """A ledger is a folder. A missing .json file is refused as what it was meant to be."""
    local = os.path.expanduser(path)
    is_meant = os.path.isfile(local) or local.endswith(".json")
    return is_meant and not is_url(path) and not os.path.isdir(local)


def _refuse(options: dict[str, Any], why: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise ExposureError(f"--{name.replace('_', '-')} is for {why}. Leave it out.")
