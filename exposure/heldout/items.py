"""Reads held-out sets into one array of tokens, with the corpus's own readers."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..corpus.build import Input
from ..corpus.collector import Documents, checked_largest_id
from ..corpus.corpus import Corpus
from ..corpus.formats.in_memory import listed_inputs
from ..corpus.layout import Record
from ..corpus.texts import text_of, token_of
from ..errors import ExposureError
from ..hashing import content_hash
from ..kernels import Array, kernel

BREAK = -1  # in no vocabulary: it ends a document wherever it stands
_MOST_TOKENS = (1 << 31) - 1


@dataclass
class Items:
    tokens: Array  # end to end, without the special tokens at each item's ends
    edges: Array
    sets: list[str]
    names: list[str]
    hashes: Array
    special_ids: tuple[int, ...]

    @property
    def hash(self) -> str:
        labels = json.dumps([self.sets, self.names]).encode()
        return hashlib.sha256(self.hashes.tobytes() + labels).hexdigest()[:16]


def given_items(given: Any, corpus: Corpus | None, special_ids: Iterable[int | None]) -> Items:
    """`given` is what the Recorder's `corpus` may be. `corpus` is the run's, if it has one."""
    if isinstance(given, str | os.PathLike):
        given = Corpus(given)
    if isinstance(given, Corpus):
        require_same_tokenizer(given.tokenizer, corpus)
        return read_items([_indexed(given)], [*special_ids, given.eos_id])
    is_named = isinstance(given, Mapping) and "input_ids" not in given
    return read_items(listed_inputs(given if is_named else {"heldout": given}), special_ids)


def require_same_tokenizer(used: Mapping[str, Any] | None, corpus: Corpus | None) -> None:
    known = corpus and corpus.tokenizer
    if used and known and used["hash"] != known["hash"]:
        raise ExposureError(
            f"The held-out set is tokenized with {used['name']}, but the corpus with "
            f"{known['name']}, whose vocabulary differs, so no leak could be found. "
            "Use the corpus's tokenizer."
        )


def read_items(inputs: Sequence[Input], special_ids: Iterable[int | None]) -> Items:
    parts, sizes, sets, names = [], [], [], []
    for given in inputs:
        count = 0
        for run in given.runs:
            checked_largest_id(run.tokens, given.name)
            parts.append(run.tokens.astype(np.int32))
            sizes.append(np.diff(run.ends.astype(np.int64), prepend=0))
            for source, name in zip(*map(_labels, (run, run), ("sources", "names")), strict=True):
                sets.append(given.source if source is None else source)
                names.append(f"{given.name}#{count}" if name is None else name)
                count += 1
        if not count:
            raise ExposureError(f"The held-out set {given.name} is empty. Pass one with items.")
    total = sum(map(len, parts))
    if not 0 < total <= _MOST_TOKENS:
        raise ExposureError(
            f"The held-out items hold {total:,} tokens. Pass from 1 to {_MOST_TOKENS:,}."
        )
    special = tuple(sorted({BREAK, *(token for token in special_ids if token is not None)}))
    tokens = np.concatenate(parts)
    kept, edges, hashes = _trimmed(tokens, np.concatenate(sizes), np.isin(tokens, special))
    return Items(kept, edges, sets, names, hashes.view(np.int64), special)


def _labels(run: Documents, kind: str) -> list[str | None]:
    given = getattr(run, kind)
    return [None] * len(run.ends) if given is None else list(given.cast("string").to_pylist())


def _indexed(corpus: Corpus) -> Input:
    def runs() -> Iterator[Documents]:
        labels = corpus.documents()
        tokens, edges = gather(corpus.index.record, np.arange(len(corpus)), False)
        yield Documents(tokens, edges[1:], names=labels["name"], sources=labels["source"])

    return Input(str(corpus.path), "heldout", runs())


@kernel
def gather(index: Record, documents: Array, apart: bool) -> tuple[Array, Array]:
    """The documents' tokens and their edges. With `apart`, each ends in a BREAK."""
    edges = np.zeros(len(documents) + 1, np.int64)
    for i in range(len(documents)):
        edges[i + 1] = edges[i] + text_of(index, documents[i]).size + apart
    tokens = np.empty(edges[-1], np.int32)
    for i in range(len(documents)):
        text = text_of(index, documents[i])
        own = tokens[edges[i] : edges[i + 1]]
        for position in range(text.size):
            own[position] = token_of(text, position)
        if apart:
            own[text.size] = BREAK
    return tokens, edges


@kernel
def _trimmed(tokens: Array, sizes: Array, is_special: Array) -> tuple[Array, Array, Array]:
    edges, hashes = np.zeros(len(sizes) + 1, np.int64), np.empty(len(sizes), np.uint64)
    end = 0
    for item in range(len(sizes)):
        first, stop = end, end + sizes[item]
        end = stop
        while first < stop and is_special[first]:
            first += 1
        while first < stop and is_special[stop - 1]:
            stop -= 1
        hashes[item] = content_hash(tokens[first:stop])
        for i in range(stop - first):
            tokens[edges[item] + i] = tokens[first + i]
        edges[item + 1] = edges[item] + stop - first
    return tokens[: edges[-1]], edges, hashes
