"""The SQL that turns raw tables into views of what is in the model."""

import glob
from importlib.resources import files
from typing import TYPE_CHECKING

from .schema import TABLES

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from .reader import LedgerFiles


def shipped_sql(name: str) -> str:
    return (files(__package__) / f"{name}.sql").read_text(encoding="utf-8")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def add_attempts(db: "DuckDBPyConnection", ledger: "LedgerFiles", schema: str) -> None:
    """The raw tables and the tree of attempts, in a new schema that becomes the current one."""
    db.execute(f"CREATE SCHEMA {schema}; USE {schema}")
    for table, rows in ledger.in_memory.items():
        db.register(f"{schema}_unsealed_{table}", rows)
        sources = [f"FROM {schema}_unsealed_{table}"]
        if paths := ledger.sealed.get(table):
            # Folders are often named like globs, or like partitions: "lr=[0.1]".
            listed = ", ".join(literal(glob.escape(str(path))) for path in paths)
            sealed = f"FROM read_parquet([{listed}], hive_partitioning = false)"
            sources = [sealed, *sources] if len(rows) else [sealed]
        db.execute(f"CREATE VIEW raw_{table} AS {' UNION ALL '.join(sources)}")
    db.execute("CREATE TABLE supplied_starts(attempt VARCHAR, step BIGINT)")
    # The package's SQL is run, never the copy in the folder: a ledger is data.
    db.execute(shipped_sql("attempts"))


def portable_sql() -> str:
    """The script that a ledger carries, so that DuckDB alone can read it."""
    raw = "".join(
        f"CREATE VIEW raw_{table} AS FROM read_parquet('{table}/*.parquet', union_by_name=true);\n"
        for table in ("manifest", *TABLES)
    )
    return (
        "-- Run in this folder: duckdb -init views.sql\n"
        "-- It reads sealed files only; `exposure sql` also reads the journal of a live job.\n"
        f"{raw}\n"
        "-- Fill in to look at a checkpoint, or to say where an attempt without a cursor began.\n"
        "CREATE VIEW cutoff AS SELECT NULL::BIGINT AS until_step;\n"
        "CREATE VIEW supplied_starts AS SELECT NULL::VARCHAR AS attempt, NULL::BIGINT AS step;\n\n"
    ) + "\n".join(map(shipped_sql, ("attempts", "live_path", "coverage")))
