"""The public grids, read in place from beside the repository, and their published splits."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.csv

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "grids"
VOCABULARY = {"chinchilla": 32_000, "muennighoff": 50_257, "gadre": 50_432}


@cache
def _read(name):
    options = pyarrow.csv.ConvertOptions(column_types={"model": "string"})
    table = pyarrow.csv.read_csv(FOLDER / f"{name}.csv", convert_options=options)
    columns = {key: np.array(table[key].to_pylist()) for key in table.column_names}
    return {k: v.astype(float) if v.dtype.kind == "i" else v for k, v in columns.items()}


def take(rows, chosen):
    return {key: values[chosen] for key, values in rows.items()}


def grid(name, **equal):
    rows = _read(name)
    for key, value in equal.items():
        rows = take(rows, np.isin(rows[key], value))
    return rows


def split(rows, how):
    """The fitted rows and the held-out ones: the top tenth, with its ties, or those above 1B."""
    if how == "far":
        held = rows["N"] > 1e9
    else:
        scale = rows["N"] * rows["D_total"] if how == "high-C" else rows["D_unique"]
        held = scale >= np.sort(scale)[-math.ceil(len(scale) / 10)]
    return take(rows, ~held), take(rows, held)
