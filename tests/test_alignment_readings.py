"""Rows that can be read as different documents, and rows too short to be read at all."""

import numpy as np
import pytest
import workloads
from corpora import aligned, chat, prose, tokenized
from helpers import cli, codes
from workloads import cut, inserted, padded, random_windows, reshuffled_packing, traced

from exposure import ExposureWarning
from exposure.analysis import audit


def in_order(documents, width, rng):
    return cut(documents, width)


def tiny_documents(ids):
    rng = np.random.default_rng(ids)
    texts = (tuple(rng.integers(0, ids, rng.integers(1, 21)).tolist()) for _ in range(2000))
    return [list(text) for text in dict.fromkeys(texts)]


@pytest.mark.parametrize("ids", [3, 9, 30, 1000])
def test_tiny_documents_with_no_delimiter_in_order(run, ids):
    documents = tiny_documents(ids)
    result, truth = aligned(run, documents, cut(traced(documents), 256), eos_id=None)
    assert (result.epochs, result.D_unique) == (1.0, truth)


@pytest.mark.filterwarnings("ignore:.*do not match the corpus")
@pytest.mark.parametrize("ids", [3, 9, 30, 1000])
@pytest.mark.parametrize("loader", [reshuffled_packing, random_windows])
def test_tiny_documents_with_no_delimiter_keep_their_bounds(run, ids, loader):
    documents, rng = tiny_documents(ids), np.random.default_rng(0)
    truth = workloads.record(run, loader(traced(documents), 256, rng), corpus=documents)
    assert audit(run).D_unique_low <= truth <= audit(run).D_unique_high
    assert ids < 1000 or audit(run).D_unique_low > 0.8 * truth


@pytest.mark.parametrize("loader", [in_order, reshuffled_packing, random_windows])
def test_a_document_that_is_two_others_joined(run, loader):
    parts = [document[:-1] for document in prose()[:200]]
    documents = parts + [parts[i] + parts[i + 1] for i in range(0, 200, 2)]
    rows = loader(traced(documents), 256, np.random.default_rng(0))
    truth = workloads.record(run, rows, corpus=documents)
    result = audit(run)
    assert result.D_unique_low <= truth <= result.D_unique_high
    assert loader is not in_order or result.epochs == 1.0


@pytest.mark.parametrize("width", [16, 32, 48])
def test_a_document_that_is_another_one_truncated(run, width):
    long = [document[:-1] for document in prose()[:300] if len(document) > 60]
    documents = list(dict.fromkeys(map(tuple, long + [document[:width] for document in long])))
    result, _ = aligned(run, documents, padded(traced(documents), width), eos_id=None)
    assert result.certain_tokens == 0


def test_rows_too_short_to_place_are_named_as_the_cause(run):
    documents = [[token for document in prose()[:200] for token in document[:-1]]]
    rows = random_windows(traced(documents), 8, np.random.default_rng(0))
    with pytest.warns(ExposureWarning, match="under 33 tokens are too short"):
        result, _ = aligned(run, documents, rows, eos_id=None, batch_size=64)
    assert "too short" in result.findings[0]["message"]
    assert result.epochs is None


def test_a_template_in_mid_document_is_no_wrong_corpus(run):
    marks = [inserted(*tokenized(text)) for text in ("You are a manual. " * 6, "<answer>", "<end>")]
    documents = [document[:-1] for document in prose()[:400]]
    examples = [
        np.hstack([marks[0], d[:, :20], marks[1], d[:, 20:], marks[2]]) for d in traced(documents)
    ]
    result, truth = aligned(
        run, documents, padded(examples, 1024), eos_id=None, drawn_from=documents
    )
    assert result.D_unique > 0.95 * truth  # the first batches come before the marks are learned


def test_a_figure_that_is_mostly_guesses_is_given_as_a_range(run):
    rows = padded(20 * traced(chat())[:10], 128)
    result, truth = aligned(run, chat(), rows)
    assert (truth, codes(result, "warning")) == (1280, {"truncation", "unattributed"})
    assert "between 0 and 25,600 unique" in " ".join(cli("audit", run).stdout.split()[:40])
