"""Tokenizers, for corpora that come as text."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ...errors import ExposureError


@dataclass
class Tokenizer:
    encode: Callable[[list[str]], pa.Array]  # to lists of ids, with no special tokens added
    record: dict[str, Any]  # name, vocabulary size and hash
    eos_id: int | None = None


def load_tokenizer(given: Any) -> Tokenizer:
    """`given` is "bytes", a tokenizer.json, a Hugging Face name or folder, or a loaded one."""
    if given == "bytes":
        return Tokenizer(_utf8, {"name": "bytes", "vocabulary": 256, "hash": None})
    named = isinstance(given, str | os.PathLike)
    name = os.fspath(given) if named else getattr(given, "name_or_path", "")
    try:
        loaded = _load(name) if named else given
        backend = getattr(loaded, "backend_tokenizer", loaded)
        # A copy, because a saved tokenizer may pad and truncate.
        backend = type(backend).from_str(backend.to_str())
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
    return Tokenizer(encode, record, getattr(loaded, "eos_token_id", None))


def _load(name: str) -> Any:
    if name.endswith(".json"):
        import tokenizers

        return tokenizers.Tokenizer.from_file(name)
    import transformers

    return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def _hash(vocabulary: Mapping[str, int]) -> str:
    return hashlib.sha256(json.dumps(vocabulary, sort_keys=True).encode()).hexdigest()[:16]


def _utf8(texts: list[str]) -> pa.Array:
    _, offsets, data = pa.array(texts, pa.large_string()).buffers()
    values = pa.Array.from_buffers(pa.uint8(), data.size, [None, data])
    ends = pa.Array.from_buffers(pa.int64(), len(texts) + 1, [None, offsets])
    return pa.LargeListArray.from_arrays(ends, values)
