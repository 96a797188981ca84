"""The columns of the table that `exposure runs` makes, and its files."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from exposure.checks import local_folder, shown
from exposure.errors import ExposureError
from exposure.ledger.files import replacing

from ..spreadsheet import write_csv
from .files import from_file

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_AT_A_STEP = {"loss": _REAL, "step": _WHOLE, "D_total": _WHOLE, "D_unique": _REAL}
_HASHES = ("tokenizer", "corpus", "mixture", "heldout", "canonicalisation")
SCHEMA = pa.schema(
    {
        **{"run": _TEXT, "N": _WHOLE, "D_unique": _REAL, "D_total": _WHOLE, "loss": _REAL},
        **{"C": _REAL, "group": _TEXT, "loss_kind": _TEXT, "eval": _TEXT, "flags": _TEXT},
        **{"step": _WHOLE, "last_step": _WHOLE, "active_params": _WHOLE, "identity": _TEXT},
        **dict.fromkeys(("epochs", "D_unique_low", "D_unique_high", "unexplained_share"), _REAL),
        **{"topology": _TEXT, "multiplicity": pa.map_(_WHOLE, _WHOLE)},
        **dict.fromkeys(("kish_support", "entropy_support", "max_unit_share"), _REAL),
        **{f"{at}_{name}": kind for at in ("final", "best") for name, kind in _AT_A_STEP.items()},
        **{"train_loss": _REAL, "seed": _WHOLE, "vocab_size": _WHOLE, "lineage": _TEXT},
        **{f"{name}_hash": _TEXT for name in _HASHES},
    }
)


def output_path(given: str | os.PathLike[str], overwrite: bool) -> Path:
    """An earlier table may be replaced, unless its columns show that someone has edited it."""
    path = local_folder(given, "the place for a table")
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise ExposureError(f"{shown(given)} names no format. End it in .csv or .parquet.")
    if path.exists() and not overwrite and _header(path) != SCHEMA.names:
        raise ExposureError(
            f"{shown(given)} exists, and is not a table as `exposure runs` writes it. Choose "
            "another path, or pass --overwrite."
        )
    return path


def write_table(table: pa.Table, path: Path) -> None:
    try:
        with replacing(path) as file:
            if path.suffix.lower() == ".parquet":
                pq.write_table(table, file)
            else:
                write_csv(with_text_histograms(table), file)
    except OSError as error:
        raise ExposureError(
            f"Cannot write {path}: {error.strerror}. Choose another path."
        ) from None


def with_text_histograms(table: pa.Table) -> pa.Table:
    texts = [pairs and json.dumps(dict(pairs)) for pairs in table["multiplicity"].to_pylist()]
    place = table.column_names.index("multiplicity")
    return table.set_column(place, "multiplicity", pa.array(texts, _TEXT))


def _header(path: Path) -> list[str] | None:
    try:
        return from_file(path, SCHEMA.names.__contains__).header
    except ExposureError:
        return None
