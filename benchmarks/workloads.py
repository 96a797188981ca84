"""Loaders that throw lineage away, each with the true source of every token. Tests use them too."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from exposure import Recorder

NO_SOURCE, PADDING = -1, -2


class Rows(NamedTuple):
    tokens: np.ndarray
    origins: np.ndarray  # a number for each source position, which equal documents share

    @property
    def unique(self) -> int:
        return int(np.count_nonzero(np.bincount(self.origins[self.origins >= 0])))


def traced(documents: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """Each document as two rows: its tokens, and their origins."""
    starts: dict[bytes, int] = {}
    result, size = [], 0
    for document in documents:
        tokens = np.asarray(document, np.int32)
        start = starts.setdefault(tokens.tobytes(), size)
        result.append(np.stack([tokens, np.arange(start, start + len(tokens), dtype=np.int32)]))
        size += len(tokens)
    return result


def inserted(*tokens: int) -> np.ndarray:
    return np.array([tokens, [NO_SOURCE] * len(tokens)], np.int32)


def joined(parts: Sequence[Rows]) -> Rows:
    return Rows(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def cut(documents: Sequence[np.ndarray], width: int) -> Rows:
    """Concatenate and chunk, in the order given."""
    stream = np.concatenate(documents, 1)
    return Rows(*stream[:, : stream.shape[1] // width * width].reshape(2, -1, width))


def shuffled(rows: Rows, rng: np.random.Generator) -> Rows:
    order = rng.permutation(len(rows.tokens))
    return Rows(rows.tokens[order], rows.origins[order])


def fixed_packing(documents: Sequence[np.ndarray], width: int, rng: np.random.Generator) -> Rows:
    return shuffled(cut(documents, width), rng)


def strided(
    documents: Sequence[np.ndarray], width: int, rng: np.random.Generator, stride: int
) -> Rows:
    windows = np.lib.stride_tricks.sliding_window_view(np.concatenate(documents, 1), width, 1)
    return shuffled(Rows(*windows[:, ::stride]), rng)


def random_windows(documents: Sequence[np.ndarray], width: int, rng: np.random.Generator) -> Rows:
    stream = np.concatenate(documents, 1)
    starts = rng.integers(0, stream.shape[1] - width + 1, stream.shape[1] // width)
    return Rows(*(np.lib.stride_tricks.sliding_window_view(s, width)[starts] for s in stream))


def reshuffled_packing(
    documents: Sequence[np.ndarray], width: int, rng: np.random.Generator
) -> Rows:
    return cut([documents[i] for i in rng.permutation(len(documents))], width)


def shuffled_rows(documents: Sequence[np.ndarray], width: int, rng: np.random.Generator) -> Rows:
    """The hardest: neither the corpus's order nor the next row says anything."""
    return shuffled(reshuffled_packing(documents, width, rng), rng)


def padded(documents: Sequence[np.ndarray], width: int) -> Rows:
    rows = np.zeros((2, len(documents), width), np.int32)
    rows[1] = PADDING
    for row, document in enumerate(documents):
        rows[:, row, : document.shape[1]] = document[:, :width]
    return Rows(*rows)


def padded_truncated(documents: Sequence[np.ndarray], width: int, rng: np.random.Generator) -> Rows:
    return padded([documents[i] for i in rng.permutation(len(documents))], width)


def passes(
    loader: Callable[..., Rows],
    documents: Sequence[np.ndarray],
    width: int,
    epochs: float,
    rng: np.random.Generator,
) -> Iterator[Rows]:
    """The last may stop partway."""
    for done in range(math.ceil(epochs)):
        rows = loader(documents, width, rng)
        yield Rows(*(part[: round(len(part) * min(epochs - done, 1))] for part in rows))


def record(path: Path, epochs: Any, batch_size: int = 8, **options: Any) -> int:
    """Train on each of some `Rows`. Returns the true D_unique."""
    seen = np.zeros(0, np.int64)
    with Recorder(path, **options) as rec:
        for rows in [epochs] if isinstance(epochs, Rows) else epochs:
            for first in range(0, len(rows.tokens), batch_size):
                part = slice(first, first + batch_size)
                mask = torch.from_numpy(rows.origins[part] != PADDING)
                ids = torch.from_numpy(rows.tokens[part]).long()
                labels = ids.masked_fill(~mask, -100)
                rec.observe({"input_ids": ids, "attention_mask": mask.long(), "labels": labels})
                rec.step()
            counts = np.bincount(rows.origins[rows.origins >= 0], minlength=len(seen))
            seen = counts + np.pad(seen, (0, len(counts) - len(seen)))
    return int(np.count_nonzero(seen))
