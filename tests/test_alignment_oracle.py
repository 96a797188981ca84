"""Small random corpora, full of repeats, under random loaders, against brute-force search."""

import numpy as np
import pytest
import workloads
from corpora import claims

from exposure import Corpus
from exposure.analysis import audit, sql

EOS, BOS = 1, 2
LOADERS = [
    workloads.random_windows,
    workloads.reshuffled_packing,
    workloads.padded_truncated,
    workloads.shuffled_rows,
    lambda documents, width, rng: workloads.cut(documents, width),
]


def random_corpus(rng):
    """Documents are made of shared phrases and of fresh tokens, from a vocabulary of any size."""
    vocabulary, longest = rng.choice([2, 6, 300, 70_000]), rng.choice([4, 30, 120])

    def phrase():
        return rng.integers(3, 3 + vocabulary, rng.integers(0, longest)).tolist()

    shared, reuse = [phrase() for _ in range(rng.integers(1, 12))], rng.choice([0, 0.3, 0.9])
    opener = [BOS] * (rng.random() < 0.2)

    def document():
        parts = range(rng.integers(1, 5))
        texts = (
            shared[rng.integers(len(shared))] if rng.random() < reuse else phrase() for _ in parts
        )
        return [*opener, *(token for text in texts for token in text), EOS]

    return [document() for _ in range(rng.choice([3, 40, 300]))]


@pytest.mark.parametrize("seed", range(60))
def test_spans_are_true_and_bounds_hold(run, seed):
    rng = np.random.default_rng(seed)
    documents = random_corpus(rng)
    stored = [document[: -1 if rng.random() < 0.5 else None] for document in documents]
    corpus = Corpus.build(stored, run.with_name("corpus"), eos_id=EOS)
    drawn = workloads.traced(documents)[: rng.integers(len(documents) // 2, len(documents)) + 1]
    width = min(rng.choice([90, 200, 700]), sum(document.shape[1] for document in drawn))
    loader = LOADERS[rng.integers(len(LOADERS))]
    epochs = [loader(drawn, width, rng) for _ in range(rng.choice([1, 2, 6]))]
    truth = workloads.record(run, epochs, int(rng.choice([1, 3, 16])), corpus=corpus)

    result, rows = audit(run), workloads.joined(epochs)
    real = rows.origins != workloads.PADDING
    claimed, certain = claims(run, documents)
    placed = claimed >= 0
    assert (np.concatenate(documents)[claimed[placed]] == rows.tokens[real][placed]).all()
    assert (claimed[certain] == rows.origins[real][certain]).all()
    assert result.unexplained_tokens == result.inserted_tokens == 0
    assert result.D_unique == len(np.unique(claimed[placed]))
    assert result.D_unique_low <= truth <= result.D_unique_high

    # No piece that brute force finds at one place only is left in doubt, unless work ran out.
    text = np.concatenate(list(dict.fromkeys(map(tuple, documents)))).astype(">u4").tobytes()
    doubted = (
        "SELECT unit, start, stop FROM pieces WHERE placement = 'guessed' AND stop > start + 90"
    )
    for piece in sql(run, doubted).to_pylist():
        tokens = np.array(documents[piece["unit"]][piece["start"] : piece["stop"]], ">u4").tobytes()
        assert text.find(tokens, text.find(tokens) + 1) > 0


def damaged(document, rng):
    """Cut, shuffled in parts, or with tokens that no corpus has."""
    parts = np.split(document, np.sort(rng.integers(0, document.shape[1] + 1, 2)), 1)
    parts.append(workloads.inserted(*rng.choice([-200, -1, EOS, 3, 2**31 - 1], rng.integers(3))))
    return np.hstack([parts[i] for i in rng.permutation(4)[: rng.integers(1, 5)]])


@pytest.mark.filterwarnings("ignore:.*do not match the corpus")
@pytest.mark.parametrize("seed", range(30))
def test_whatever_the_rows_hold_pieces_fill_them_and_quote_the_corpus(run, seed):
    rng = np.random.default_rng(seed)
    documents = [[3], *(d[: -1 if seed % 2 else None] for d in random_corpus(rng)), []]
    corpus = Corpus.build(documents, run.with_name("corpus"))
    harm = rng.choice([0, 0.1, 1])
    drawn = [damaged(d, rng) if rng.random() < harm else d for d in workloads.traced(documents)]
    width = min(rng.choice([1, 7, 33, 200]), sum(document.shape[1] for document in drawn))
    rows = LOADERS[rng.integers(len(LOADERS))](drawn, max(width, 1), rng)
    workloads.record(run, rows, 64, corpus=corpus)

    tokens, (claimed, _) = rows.tokens[rows.origins != workloads.PADDING], claims(run, documents)
    assert len(claimed) == len(tokens) == audit(run).D_total
    assert (np.concatenate(documents)[claimed[claimed >= 0]] == tokens[claimed >= 0]).all()
