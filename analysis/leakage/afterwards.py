"""Looks for a set after the run, through the corpus that the run was aligned to."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from exposure.corpus.corpus import Corpus
from exposure.corpus.formats.discovery import file_inputs
from exposure.corpus.formats.options import ReadOptions
from exposure.corpus.formats.tokenizer import load_tokenizer
from exposure.corpus.stored import DESCRIPTION
from exposure.errors import ExposureError
from exposure.heldout.in_corpus import corpus_matches
from exposure.heldout.items import Items, given_items, read_items, require_same_tokenizer
from exposure.heldout.seeds import plant

from ..audits.corpora import corpora, open_index
from ..audits.database import RunDatabase
from .matches import IN_SPANS
from .report import Leaks, labelled, report, unchecked

_UNPLACED = """
SELECT (SELECT coalesce(sum(tokens), 0) FROM steps) - coalesce(sum(stop - start), 0) AS tokens
FROM spans WHERE source IS NOT NULL OR placement = 'inserted'
"""


def through_corpus(run: RunDatabase, heldout: Any, options: dict[str, Any]) -> Leaks:
    known = corpora(run)
    if len(known) != 1:
        raise ExposureError(
            f"{run.files.root} has {'several corpora' if known else 'no corpus'}, and looking for "
            "a set afterwards needs one. Record with corpus=, or register the set with heldout=."
        )
    if (corpus := open_index(run, known[0], check_files=True)) is None:
        raise ExposureError(f"{known[0]['path']} or its files are gone or changed. Put them back.")
    rows = run.rows("SELECT eos_id, bos_id, pad_id FROM manifest")
    special = [corpus.eos_id, *(token for row in rows for token in row.values())]
    seeds, items = plant(_items(heldout, corpus, special, options))
    found = corpus_matches(corpus, seeds)
    found = found.rename_columns(["unit", *found.column_names[1:]])
    for name in ("hash", "length"):
        found = found.append_column(name, items[name].take(found["item"]))
    run.add_table("in_corpus", found)
    notes = []
    if tokens := run.row(_UNPLACED)["tokens"]:
        message = f"{tokens:,} trained tokens have no place in the corpus, and were not checked."
        fix = "Recorder(heldout=...) checks every token."
        notes.append(unchecked("unplaced_tokens", message, fix, tokens=tokens))
    if options.get("tokenizer") is not None and corpus.tokenizer is None:
        message = "The corpus names no tokenizer, so the one given could not be compared with it."
        notes.append(unchecked("unknown_tokenizer", message, "Make sure that they are the same."))
    result = report(run, items, IN_SPANS, notes)
    whole = {r["hash"] for r in run.rows("SELECT hash FROM in_corpus WHERE stop - start = length")}
    leaked = {item["item"] for item in result.leaks}
    rows = pa.table(items.select(["item", "set_name", "name", "hash", "length"])).to_pylist()
    present = [labelled(row) for row in rows if row["hash"] in whole and row["item"] not in leaked]
    return replace(result, present=present)


def _items(given: Any, corpus: Corpus, special: list[Any], options: dict[str, Any]) -> Items:
    paths = given if isinstance(given, list | tuple) and len(given) else [given]
    are_paths = all(isinstance(path, str | os.PathLike) for path in paths)
    if not are_paths or (len(paths) == 1 and os.path.exists(os.path.join(paths[0], DESCRIPTION))):
        named = [options.get("eos_id"), options.get("bos_id")]
        return given_items(paths[0] if are_paths else given, corpus, [*special, *named])
    defaults: dict[str, Any] = {"eos_id": corpus.eos_id}
    if corpus.tokenizer and options.get("tokenizer") is None:
        with suppress(ExposureError):  # files of tokens need none, and text will ask for it
            load_tokenizer(corpus.tokenizer["name"])
            defaults["tokenizer"] = corpus.tokenizer["name"]
    reading = ReadOptions(**defaults | {k: v for k, v in options.items() if v is not None})
    require_same_tokenizer(reading.tokenizer_record, corpus)
    inputs = file_inputs([os.fspath(path) for path in paths], reading)
    return read_items(inputs, [*special, reading.eos_id, reading.bos_id])
