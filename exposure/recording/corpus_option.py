"""The Recorder's `corpus`: an index, its path, or documents to index on the spot."""

import json
import os
from pathlib import Path
from typing import Any

from ..corpus.build import build_index
from ..corpus.corpus import Corpus
from ..corpus.formats.in_memory import listed_inputs
from ..corpus.formats.options import ReadOptions

# Beside the ledger and not in it: such an index holds the tokens, and a ledger may be shared.
SPOT_FOLDER = ".exposure-corpora"


def open_corpus(given: Any, ledger: Path, eos_id: int | None) -> Corpus | None:
    if given is None or isinstance(given, Corpus):
        return given
    if isinstance(given, str | os.PathLike):
        return Corpus(given)
    options = ReadOptions(eos_id=eos_id)
    draft = ledger.parent / SPOT_FOLDER / "new"
    inputs = listed_inputs(given, must_last=True)
    return Corpus(build_index(inputs, draft, options, named_by_hash=True))


def corpus_facts(corpus: Corpus | None, ledger: Path) -> dict[str, Any]:
    """Manifest columns. An audit needs nothing else of the corpus."""
    if corpus is None:
        return {}
    summary = corpus.summary() | {"relative_path": os.path.relpath(corpus.path, ledger)}
    facts = {"corpus": json.dumps(summary), "corpus_hash": corpus.hash, "eos_id": corpus.eos_id}
    return facts | {"tokenizer_hash": (corpus.tokenizer or {}).get("hash")}
