"""Real text for the benchmarks, as GPT-2 tokens. It is tokenized once and kept in build/."""

import gzip
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import numpy as np

EOS = 50256
CACHE = Path(__file__).parents[1] / "build" / "texts"
GCIDE = Path("/usr/share/dictd/gcide.dict.dz")


def code() -> Iterator[str]:
    """Long and repetitive: the Python files of torch.nn, torch.distributed and transformers."""
    site = Path(sysconfig.get_path("purelib"))
    for package, step in (("torch/nn", 1), ("torch/distributed", 1), ("transformers", 3)):
        for path in sorted((site / package).rglob("*.py"))[::step]:
            yield path.read_text(encoding="utf-8")


def prose() -> Iterator[str]:
    """Short: the entries of the GNU Collaborative International Dictionary of English."""
    if not GCIDE.exists():
        raise SystemExit(f"{GCIDE} is missing. Install the Debian package dict-gcide.")
    text = gzip.decompress(GCIDE.read_bytes()).decode(errors="replace")
    for entry in re.split(r"\n\n(?=\S)", text):
        yield " ".join(entry.replace("[1913 Webster]", "").split())


def documents(name: str) -> list[np.ndarray]:
    """Each ends in EOS."""
    path = CACHE / f"{name}.npy"
    if not path.exists():
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2").backend_tokenizer
        texts = [text for text in {"code": code, "prose": prose}[name]() if text]
        encoded = (text.ids for text in tokenizer.encode_batch_fast(texts))
        tokens = [np.array([*filter(EOS.__ne__, ids), EOS], np.uint16) for ids in encoded]
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, np.concatenate(tokens))
    stream = np.load(path)
    return np.split(stream, np.flatnonzero(stream == EOS)[:-1] + 1)
