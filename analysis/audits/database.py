"""Opens a ledger as DuckDB views."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from exposure.checks import shown, whole_number
from exposure.errors import ExposureError
from exposure.ledger.reader import LedgerFiles, find_ledger
from exposure.ledger.views import add_attempts, shipped_sql
from exposure.ledger.views import literal as literal

RunPath = str | os.PathLike[str]
ResumeSteps = int | Mapping[str, int] | None

# The view whose ranges are counted under each basis.
BASES = {"input": "spans", "loss": "targets"}
_READ_BY: dict[duckdb.DuckDBPyConnection, list[LedgerFiles]] = {}


@dataclass(frozen=True)
class Scope:
    """Which part of a run to count."""

    until_step: int | None = None
    basis: str = "input"
    resume_step: ResumeSteps = None

    def __post_init__(self) -> None:
        if self.basis not in BASES:
            raise ExposureError(f"The basis is {self.basis!r}. Choose 'input' or 'loss'.")
        if self.until_step is not None:
            whole_number("The step to count up to", self.until_step)
        starts = self.resume_step
        for step in starts.values() if isinstance(starts, Mapping) else [starts or 0]:
            whole_number("The resume step", step)


@contextmanager
def connection() -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        try:
            yield db
        finally:
            _READ_BY.pop(db, None)


@contextmanager
def opened(run: RunPath, scope: Scope) -> Iterator["RunDatabase"]:
    try:
        with connection() as db:
            yield RunDatabase(db, run, scope)
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        cause = str(error).splitlines()[0]
        raise ExposureError(
            f"Cannot read {shown(run)}: {cause}. Restore that file from a copy."
        ) from error


class RunDatabase:
    """One ledger's views, in a schema of its own, which becomes the current one."""

    def __init__(
        self, db: duckdb.DuckDBPyConnection, run: RunPath, scope: Scope, schema: str = "ledger"
    ) -> None:
        self.db, self.scope, self.schema, self.name = db, scope, schema, shown(run)
        self.files: LedgerFiles = find_ledger(run)
        # Views may read temporary files, which must last as long as the connection.
        _READ_BY.setdefault(db, []).append(self.files)
        add_attempts(db, self.files, schema)
        db.execute("CREATE TABLE cutoff(until_step BIGINT)")
        db.execute(f"INSERT INTO cutoff VALUES ({_integer(scope.until_step)})")
        self._supply_starts()
        # Nearly every query joins this, and it would scan all steps each time.
        db.execute("CREATE TABLE settled_attempts AS FROM attempts")
        db.execute("CREATE OR REPLACE VIEW attempts AS FROM settled_attempts")
        db.execute(shipped_sql("live_path"))

    def add_table(self, name: str, table: pa.Table) -> None:
        self.db.register(f"{self.schema}_{name}", table)
        self.db.execute(f"CREATE OR REPLACE VIEW {name} AS FROM {self.schema}_{name}")

    def rows(self, query: str) -> list[dict[str, Any]]:
        result = self.db.execute(query)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def row(self, query: str) -> dict[str, Any]:
        return self.rows(query)[0]

    def _supply_starts(self) -> None:
        given = self.scope.resume_step
        unknown = self.rows("FROM attempts WHERE shift IS NULL AND counted_from = attempt")
        names = [attempt["attempt"] for attempt in unknown]
        if given is not None and not isinstance(given, Mapping):
            # The newest is the one that the live path needs first.
            given = {max(unknown, key=lambda a: a["number"])["attempt"]: given} if unknown else {}
        for attempt, step in (given or {}).items():
            if attempt not in names:
                raise ExposureError(
                    f"{attempt!r} is not an attempt of {self.files.root} that lacks a cursor. "
                    f"Those are: {', '.join(names) or 'none'}."
                )
            self.db.execute(f"INSERT INTO supplied_starts VALUES ({literal(attempt)}, {int(step)})")
        for lost in self.rows("SELECT counted_from FROM ancestry WHERE shift IS NULL"):
            attempt = lost["counted_from"]
            raise ExposureError(
                f"Attempt {attempt} was recorded into {self.files.root} after an earlier one, and "
                "did not say which step it began from. Pass "
                f"--resume-step {attempt + '=' if given else ''}N (resume_step= in Python), where "
                "N is the step of the checkpoint it loaded, or 0 if it started afresh."
            )


def _integer(value: int | None) -> str:
    return "NULL" if value is None else str(int(value))
