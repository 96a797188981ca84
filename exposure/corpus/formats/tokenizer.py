"""Tokenizers, for corpora that come as text."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...errors import ExposureError


@dataclass
class Tokenizer:
    encode: Callable[[list[str]], pa.Array]  # to lists of ids, with no special tokens added
    decode_known: Callable[[list[int]], str]  # of ids in its vocabulary
    record: dict[str, Any]  # name, vocabulary size and hash
    eos_id: int | None = None

    def decode(self, ids: Sequence[int]) -> str:
        """Special tokens are kept, and an id outside the vocabulary is written <|id|>."""
        size = self.record["vocabulary"]
        return "".join(
            self.decode_known(list(run)) if known else "".join(f"<|{token}|>" for token in run)
            for known, run in groupby(map(int, ids), lambda token: 0 <= token < size)
        )


def load_tokenizer(given: Any, offline: bool = False) -> Tokenizer:
    """`given` is "bytes", a tokenizer.json, a Hugging Face name or folder, or a loaded one."""
    if given == "bytes":
        return Tokenizer(_utf8, _from_utf8, {"name": "bytes", "vocabulary": 256, "hash": None})
    named = isinstance(given, str | os.PathLike)
    name = os.fspath(given) if named else getattr(given, "name_or_path", "")
    try:
        loaded = _load(name, offline) if named else given
        backend = getattr(loaded, "backend_tokenizer", loaded)
        # A saved tokenizer may pad and truncate, and the caller's own must go on doing so.
        backend = backend if named else type(backend).from_str(backend.to_str())
        backend.no_padding()
        backend.no_truncation()
    except ImportError as error:
        raise ExposureError(
            f"--tokenizer needs {error.name}. Install it: pip install 'exposure-ledger[text]'."
        ) from None
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ExposureError(
            f"Cannot load the tokenizer {name or given}: {cause} Pass a Hugging Face name or "
            "folder, a tokenizer.json, or 'bytes'."
        ) from None

    def encode(texts: list[str]) -> pa.Array:
        encoded = backend.encode_batch_fast(texts, add_special_tokens=False)
        return pa.array([text.ids for text in encoded], pa.large_list(pa.int32()))

    vocabulary = backend.get_vocab()
    record = {"name": name, "vocabulary": max(vocabulary.values()) + 1, "hash": _hash(vocabulary)}
    decode = partial(backend.decode, skip_special_tokens=False)
    return Tokenizer(encode, decode, record, getattr(loaded, "eos_token_id", None))


def local_tokenizer(name: str, index: Path, vocabulary_hash: str | None) -> Tokenizer | None:
    """For an index's tokens, if this machine has it. Nothing is downloaded."""
    if not name or name == "bytes":
        return load_tokenizer(name) if name else None
    # A relative path was relative to where the index was built, which is most often beside it.
    places = [path for path in (name, os.path.join(index.parent, name)) if os.path.exists(path)]
    with suppress(ImportError, ValueError):  # the latter if it is no name of a repository
        from huggingface_hub import try_to_load_from_cache

        for file in ("tokenizer.json", "tokenizer_config.json"):
            if isinstance(cached := try_to_load_from_cache(name, file), str):
                places.append(os.path.dirname(cached))
    # A tokenizer.json loads in a tenth of the time that it takes to import transformers.
    files = [os.path.join(place, "tokenizer.json") for place in places]
    for place in dict.fromkeys([*filter(os.path.isfile, files), *places]):
        with suppress(ExposureError):
            found = load_tokenizer(place, offline=True)
            if vocabulary_hash in (None, found.record["hash"]):
                return found
    return None


def _load(name: str, offline: bool) -> Any:
    if name.endswith(".json"):
        import tokenizers

        return tokenizers.Tokenizer.from_file(name)
    import transformers

    return transformers.AutoTokenizer.from_pretrained(
        name, trust_remote_code=False, local_files_only=offline
    )


def _hash(vocabulary: Mapping[str, int]) -> str:
    return hashlib.sha256(json.dumps(vocabulary, sort_keys=True).encode()).hexdigest()[:16]


def _utf8(texts: list[str]) -> pa.Array:
    _, offsets, data = pa.array(texts, pa.large_string()).buffers()
    values = pa.Array.from_buffers(pa.uint8(), data.size, [None, data])
    ends = pa.Array.from_buffers(pa.int64(), len(texts) + 1, [None, offsets])
    return pa.LargeListArray.from_arrays(ends, values)


def _from_utf8(ids: list[int]) -> str:
    return bytes(ids).decode(errors="replace")
