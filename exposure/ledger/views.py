"""The SQL that turns raw tables into views of what is in the model."""

from importlib.resources import files

from .schema import TABLES


def shipped_sql(name: str) -> str:
    return (files(__package__) / f"{name}.sql").read_text(encoding="utf-8")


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
