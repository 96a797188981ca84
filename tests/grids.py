"""The public grids, read in place from beside the repository, and the figures listed for them."""

import math
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.csv

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "grids"
ABSENT = f"the public grids are not in {FOLDER}"
VOCABULARY = {"chinchilla": 32_000, "muennighoff": 50_257, "gadre": 50_432}
FORMS = [("chinchilla", False), ("muennighoff", False), ("saturating", False), ("saturating", True)]


class Reference(NamedTuple):
    label: str
    fitted: dict
    held_out: dict
    options: dict
    error: float
    objective: float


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


def log_rmse(fit, rows):
    return float(np.sqrt(np.mean(np.log(fit.predict(rows) / rows["loss"]) ** 2)))


def references(delta):
    """Every cell of the table of four forms for one Huber delta."""
    text = (FOLDER / "SOURCES.md").read_text(encoding="utf-8")
    for line in text.split(f"Huber delta {delta}:\n\n")[1].split("\n\n")[0].splitlines()[2:]:
        where, how, counts, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        name, part = re.split("[, ]+", where)
        if name == "gadre":
            rows = grid(name, corpus=part)
        else:
            rows = grid(name, in_paper_fit=True) if part in ("240", "182") else grid(name)
        fitted, held_out = split(rows, how.split()[0])
        assert counts == f"{len(fitted['N'])}/{len(held_out['N'])}"
        for (law, prior), cell in zip(FORMS, cells, strict=True):
            options = {"law": law, "prior": prior, "vocab_size": VOCABULARY[name]}
            yield Reference(
                f"{where}, {how}, {law}{' + prior' * prior}",
                fitted,
                held_out,
                options | {"huber_delta": delta, "bootstrap": 0},
                *map(float, re.findall(r"[\d.]+", cell)),
            )


def learning_curves():
    """Each curve's domain, its fitted points and its held-out ones."""
    rows = grid("learning_curves")
    for domain, task, model in sorted(
        {*zip(rows["domain"], rows["task"], rows["model"], strict=True)}
    ):
        curve = grid("learning_curves", domain=domain, task=task, model=model)
        points = {"x": curve["x"], "loss": curve["loss"]}
        yield str(domain), take(points, curve["train"]), take(points, ~curve["train"])
