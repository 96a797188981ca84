"""The corpora that a run was aligned to, as its manifest describes them."""

import json
import os
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from exposure.errors import ExposureError, warn

from .database import RunDatabase, literal

if TYPE_CHECKING:
    from exposure import Corpus

Summary = dict[str, Any]


def corpora(run: RunDatabase) -> list[Summary]:
    """Those that the model's steps were aligned to, the newest last."""
    rows = run.rows(
        "SELECT arg_max(corpus, ordinal) AS corpus FROM manifest WHERE corpus IS NOT NULL "
        "AND attempt IN (SELECT attempt FROM steps WHERE aligned_rows > 0) "
        "GROUP BY corpus_hash ORDER BY max(ordinal)"
    )
    return [json.loads(row["corpus"]) for row in rows]


def join_corpora(run: RunDatabase, known: list[Summary]) -> None:
    """Each index numbers its own documents, so across several a unit is its content hash."""
    if len(known) < 2:
        return
    renumbered = []
    for summary in known:
        corpus = open_index(run, summary)
        if corpus is None:
            raise ExposureError(
                f"{run.files.root} was aligned to {len(known)} corpora, which only their indexes "
                f"can relate, and {summary['path']} is gone or has changed. Put it back, or count "
                "an earlier checkpoint with --until-step."
            )
        mine = f"FROM manifest WHERE corpus_hash = {literal(corpus.hash)}"
        units = f"SELECT DISTINCT unit FROM raw_spans SEMI JOIN ({mine}) USING (attempt)"
        numbers = run.db.execute(f"{units} WHERE source IS NOT NULL").fetchnumpy()["unit"]
        documents = corpus.labels(numbers)
        renumbered.append(
            documents.append_column("corpus_hash", pa.repeat(corpus.hash, len(numbers)))
        )
    run.add_table("corpus_units", pa.concat_tables(renumbered))
    run.db.execute(
        """
        CREATE OR REPLACE VIEW numbered_spans AS
        SELECT raw.* REPLACE (coalesce(known.hash, raw.unit) AS unit)
        FROM raw_spans AS raw
        LEFT JOIN (SELECT DISTINCT attempt, corpus_hash FROM manifest) USING (attempt)
        LEFT JOIN corpus_units AS known USING (corpus_hash, unit)
        """
    )


def name_units(run: RunDatabase, known: list[Summary]) -> None:
    """Names and copies stay in the index, so that the ledger need not repeat them in each span."""
    if len(known) > 1:
        labels = "SELECT hash AS unit, any_value(name) AS name, max(copies) AS copies "
        labels += "FROM corpus_units GROUP BY hash"
    elif known and (corpus := open_index(run, known[0])) is not None:
        seen = run.db.execute("SELECT unit FROM unit_sources").fetchnumpy()["unit"]
        run.add_table("corpus_units", corpus.labels(seen))
        labels = "SELECT unit, name, copies FROM corpus_units"
        try:
            if (clusters := corpus.clusters) is not None:
                units = corpus.checked_numbers(seen)
                table = pa.table({"unit": units, "cluster": clusters.of(units)})
                run.add_table("known_clusters", table)
                run.db.execute("CREATE TABLE unit_clusters AS FROM known_clusters")
        except ExposureError as error:
            warn(f"Units have no cluster. {error}")
    else:
        if known:
            warn(f"{known[0]['path']} is gone or has changed, so units have no name or copies.")
        return
    run.db.execute(f"CREATE OR REPLACE VIEW unit_names AS {labels}")


def index_places(run: RunDatabase, summary: Summary) -> tuple[str, str]:
    return os.path.join(run.files.root, summary["relative_path"]), summary["path"]


def open_index(run: RunDatabase, summary: Summary, check_files: bool = False) -> "Corpus | None":
    """None if it is gone or has changed."""
    from exposure import Corpus

    for path in index_places(run, summary):
        try:
            corpus = Corpus(path, check_files=check_files)
        except ExposureError:
            continue
        if corpus.hash == summary["hash"]:
            return corpus
    return None
