"""The user's own SQL over one ledger or several."""

import os
import re
from collections.abc import Sequence

import duckdb
import pyarrow as pa

from exposure.checks import shown
from exposure.errors import ExposureError, warn
from exposure.ledger.schema import TABLES

from .corpora import corpora, join_corpora, name_units
from .coverage import add_coverage
from .database import ResumeSteps, RunDatabase, RunPath, Scope, connection, literal
from .gaps import find_gaps

_STORED = (*TABLES, "manifest")
VIEWS = (
    *_STORED,
    "all_steps",
    "pieces",
    "targets",
    "attempts",
    *(f"raw_{table}" for table in _STORED),
)
COVERAGE_VIEWS = ("coverage", "units")
# Coverage costs a sort of every span, so it is left out of queries that cannot refer to it.
_MAY_NEED_COVERAGE = re.compile(r"\b(coverage|units|show|information_schema|duckdb_\w+)\b", re.I)


def sql(
    runs: RunPath | Sequence[RunPath],
    query: str,
    *,
    until_step: int | None = None,
    basis: str = "input",
    resume_step: ResumeSteps = None,
) -> pa.Table:
    """Run `query` over the views in docs/ledger.md. Each view has a `run` column."""
    paths = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    if not paths or not query.strip(" \t\n;"):
        raise ExposureError("A ledger and a query are both needed: exposure sql RUN 'FROM steps'.")
    scope = Scope(until_step, basis, resume_step)
    needs_coverage = _MAY_NEED_COVERAGE.search(query)
    try:
        with connection() as db:
            for number, path in enumerate(paths):
                run = RunDatabase(db, path, scope, f"ledger_{number}")
                for gap in find_gaps(run).findings:
                    warn(f"{shown(path)}: {gap['message']}")
                known = corpora(run)
                join_corpora(run, known)
                if needs_coverage:
                    name_units(run, known)
                    add_coverage(run)
            db.execute("USE main")
            for view in VIEWS + COVERAGE_VIEWS * bool(needs_coverage):
                selects = (
                    f"SELECT *, {literal(shown(path))} AS run FROM ledger_{number}.{view}"
                    for number, path in enumerate(paths)
                )
                db.execute(f"CREATE VIEW {view} AS {' UNION ALL '.join(selects)}")
            result = db.sql(query)
            return pa.table({}) if result is None else _plain_integers(pa.table(result))
    except duckdb.Error as error:
        cause = " ".join(str(error).split("\n\nLINE")[0].split())
        views = ", ".join(view for view in VIEWS + COVERAGE_VIEWS if not view.startswith("raw_"))
        raise ExposureError(f"The query failed. {cause} (The views are {views}.)") from None


def _plain_integers(table: pa.Table) -> pa.Table:
    """DuckDB sums are 128-bit, which Arrow would hand to Python as Decimal."""
    for number, column in enumerate(table.columns):
        if column.type == pa.decimal128(38, 0):
            try:
                plain = column.cast(pa.int64())
            except pa.ArrowInvalid:
                continue
            table = table.set_column(number, table.column_names[number], plain)
    return table
