"""The documents that the samples hold, and what an index of any documents must say of them."""

import hashlib
import json
import struct
from pathlib import Path

import numpy as np

SAMPLES = Path(__file__).parent
TOKENIZER = SAMPLES / "tokenizer.json"
EOS = 50256

_IDS = json.loads(TOKENIZER.read_bytes())["model"]["vocab"]
RECORDS = [json.loads(line) for line in (SAMPLES / "documents.jsonl").read_bytes().splitlines()]
NAMES = [record["id"] for record in RECORDS]
TEXTS = [record["text"] for record in RECORDS]
BODIES = [[_IDS[word] for word in text.split()] for text in TEXTS]
DOCUMENTS = [[*body, EOS] for body in BODIES]


def splitmix64(value):
    value = (value + 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def content_hash(tokens):
    return sum(splitmix64(token | place << 32) for place, token in enumerate(tokens)) % 2**64


def assert_holds(corpus, documents):
    hashes = [content_hash(document) for document in documents]
    distinct = {tuple(document) for document in documents if len(document)}
    assert [value % 2**64 for value in listed(corpus, "hash")] == hashes, "other documents"
    assert corpus.tokens == sum(map(len, documents))
    assert (corpus.units, corpus.unique_tokens) == (len(distinct), sum(map(len, distinct)))
    assert corpus.hash == hashlib.sha256(struct.pack(f"<{len(hashes)}Q", *hashes)).hexdigest()[:16]


def listed(corpus, column):
    return corpus.documents()[column].to_pylist()


def write_bare(path, documents=DOCUMENTS, dtype="uint16", header=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + np.concatenate(documents).astype(dtype).tobytes())
    return path


def write_llmc(path, documents, llama=False):
    header = np.zeros(256, np.int32)
    header[:3] = *((20240801, 7) if llama else (20240520, 1)), sum(map(len, documents))
    return write_bare(path, documents, "uint32" if llama else "uint16", header.tobytes())
