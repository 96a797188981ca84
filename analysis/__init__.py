"""Reads ledgers. Nothing here imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "Audit",
    "Contract",
    "Fit",
    "audit",
    "diff",
    "find",
    "fit",
    "leaks",
    "pilot",
    "plan",
    "predict",
    "report",
    "runs",
    "select",
    "show",
    "spikes",
    "sql",
]

if TYPE_CHECKING:
    from .audits.audit import audit
    from .audits.leaks import leaks
    from .audits.query import sql
    from .audits.result import Audit
    from .fitting.fit import fit
    from .fitting.predict import predict
    from .fitting.result import Fit
    from .lookup.diff import diff
    from .lookup.find import find
    from .lookup.show import show
    from .lookup.spikes import spikes
    from .page.report import report
    from .planning.plan import plan
    from .selection.contract import Contract
    from .selection.pilot import pilot
    from .selection.select import select
    from .tables.from_ledgers import runs

# Loaded on first use, so that an audit never pays for scipy or matplotlib.
_HOMES = {
    "Audit": ".audits.result",
    "audit": ".audits.audit",
    "leaks": ".audits.leaks",
    "sql": ".audits.query",
    "show": ".lookup.show",
    "find": ".lookup.find",
    "diff": ".lookup.diff",
    "spikes": ".lookup.spikes",
    "report": ".page.report",
    "runs": ".tables.from_ledgers",
    "Fit": ".fitting.result",
    "fit": ".fitting.fit",
    "predict": ".fitting.predict",
    "Contract": ".selection.contract",
    "select": ".selection.select",
    "pilot": ".selection.pilot",
    "plan": ".planning.plan",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
