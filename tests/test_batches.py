"""Batch shapes, padding and loss terms."""

import random

import numpy as np
import pytest
import torch
from helpers import (
    EOS,
    MASK,
    PAD,
    chunks,
    codes,
    collate,
    column,
    documents,
    pad,
    padded_batches,
    real_tokens,
    record,
)

from exposure import Recorder
from exposure.analysis import audit, sql

DOCS = documents(24)
TOKENS = sum(map(len, DOCS))


def totals(result):
    return result.D_total, result.loss_tokens, result.padding_tokens


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("drop", [[], ["attention_mask"], ["labels"], ["attention_mask", "labels"]])
def test_padding_on_either_side(run, side, drop):
    batches = [collate(rows, side, width=32) for rows in chunks(DOCS, 4)]
    batches = [{k: v for k, v in batch.items() if k not in drop} for batch in batches]
    result = record(run, batches, pad_id=PAD)
    # On the left, a labelled first token is predicted from the last pad, and so is a loss term.
    first_tokens = 0 if side == "left" and "labels" not in drop else len(DOCS)
    assert totals(result) == (TOKENS, TOKENS - first_tokens, 32 * len(DOCS) - TOKENS)
    assert (result.identity, result.D_unique) == ("document", TOKENS)
    assert ("next_token_loss" in codes(result)) == ("labels" in drop)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t.numpy(),
        lambda t: t.tolist(),
        lambda t: t.int(),
        lambda t: t.short(),
        lambda t: t.T.contiguous().T,
        lambda t: t.reshape(2, 2, -1),
    ],
)
def test_array_types_give_the_same_units(run, convert):
    batch = collate(DOCS[:4])
    result = record(run, [batch, {name: convert(value) for name, value in batch.items()}])
    assert result.multiplicity == {2: sum(map(len, DOCS[:4]))}


@pytest.mark.parametrize(
    "shape", [lambda t: t, lambda t: [t], lambda t: t.numpy().astype("uint16")]
)
def test_bare_tokens(run, shape):
    assert totals(record(run, [shape(torch.arange(40).reshape(4, 10))])) == (40, 36, 0)


def test_flat_tokens_are_one_row(run):
    stream = torch.arange(100)
    assert totals(record(run, [(stream[:-1], stream[1:])])) == (99, 99, 0)


@pytest.mark.parametrize("key", ["labels", "shift_labels", "targets"])
def test_shifted_labels_are_told_by_their_values(run, key):
    windows = torch.arange(44).reshape(4, 11)
    result = record(run, [{"input_ids": windows[:, :-1], key: windows[:, 1:]}])
    assert totals(result) == (40, 40, 0)


def test_a_pair_may_be_unshifted(run):
    ids = torch.arange(40).reshape(4, 10)
    assert totals(record(run, [(ids, ids)])) == (40, 36, 0)


def test_shifted_rows_of_one_stream_do_not_overlap(run):
    stream = torch.arange(31)
    with Recorder(run) as rec:
        spans = [[("stream", first, first + 10)] for first in (0, 10, 20)]
        rec.observe((stream[:-1].reshape(3, 10), stream[1:].reshape(3, 10)), spans=spans)
        rec.step()
    assert column(run, "SELECT [start, stop, multiplicity] FROM coverage") == [[0, 30, 1]]
    assert column(run, "SELECT [start, stop] FROM coverage", basis="loss") == [[1, 31]]


def test_shifted_examples_that_differ_only_in_their_answer_are_distinct(run):
    rows = [[7, 8, 9, 10], [7, 8, 9, 11], [7, 8, 12]]
    batch = pad([row[:-1] for row in rows]), pad([row[1:] for row in rows], -1)
    assert record(run, [batch], pad_id=PAD).multiplicity == {1: 8}


def test_an_example_is_one_unit_whether_or_not_shifting_cut_its_last_token(run):
    short, middle, long = [5, 6, EOS], [7, 8, 9, 10, EOS], [11, 12, 13, 14, 15, 16, EOS]
    batches = [collate(rows) for rows in ([short, middle], [middle, long])]
    pairs = [(b["input_ids"][:, :-1], b["labels"][:, 1:]) for b in batches]
    result = record(run, pairs, pad_id=PAD)
    assert (result.units, result.multiplicity) == (3, {1: 3 + 1 + 6, 2: 4})


def test_masked_inputs_are_restored_before_hashing(run):
    rng, batches, terms = random.Random(0), [], 0
    for rows in chunks(DOCS * 10, 4):
        batch = collate(rows)
        chosen = torch.tensor(np.random.default_rng(len(batches)).random(batch["labels"].shape))
        chosen = (chosen < 0.15) & batch["attention_mask"].bool()
        batch["labels"][~chosen] = -100
        for row, place in chosen.nonzero().tolist():
            kept, swapped = int(batch["input_ids"][row, place]), rng.randrange(4, 500)
            batch["input_ids"][row, place] = rng.choices([MASK, swapped, kept], [8, 1, 1])[0]
        terms += int(chosen.sum())
        batches.append(batch)
    result = record(run, batches)
    assert (result.multiplicity, result.loss_tokens) == ({10: TOKENS}, terms)


def test_tags_are_not_taken_for_masked_tokens(run):
    batches = [collate(rows) for rows in chunks(DOCS * 2, 4)]
    for number, batch in enumerate(batches):
        batch["labels"] = torch.where(batch["labels"] < 0, -100, number % 5 + 600)
    result = record(run, batches)
    assert result.multiplicity == {2: TOKENS}
    assert "unrelated_labels" in codes(result, "warning")


def test_one_label_for_each_row(run):
    batch = collate(DOCS[:4]) | {"labels": torch.tensor([1, 0, -100, 2])}
    result = record(run, [batch])
    assert (result.D_total, result.loss_tokens) == (sum(map(len, DOCS[:4])), 3)


def test_pad_equal_to_eos_keeps_the_labelled_eos(run):
    batch = {"input_ids": pad(DOCS, EOS, width=32), "labels": pad(DOCS, -100, width=32)}
    assert record(run, [batch], pad_id=EOS, eos_id=EOS).D_total == TOKENS


def test_pad_equal_to_eos_without_labels(run):
    result = record(run, [pad(DOCS, EOS, width=32)], pad_id=EOS, eos_id=EOS)
    assert result.D_total == TOKENS
    assert "pad_is_delimiter" in codes(result)


def test_eos_at_the_edge_of_a_stream_row_is_not_padding(run):
    batch = torch.tensor([[5, 6, 7, EOS], [EOS, 8, 9, 10]])
    assert totals(record(run, [batch], pad_id=EOS, eos_id=EOS)) == (8, 6, 0)


def test_labels_left_on_padding_are_counted_and_reported(run):
    batch = collate(DOCS, width=32)
    batch["labels"] = batch["input_ids"]
    result = record(run, [batch])
    assert result.loss_tokens == 31 * len(DOCS)
    assert [f["tokens"] for f in result.findings] == [32 * len(DOCS) - TOKENS]
    on_loss = audit(run, basis="loss")
    assert on_loss.D_unique == on_loss.D_unique_high == TOKENS - len(DOCS)


def test_padding_that_nothing_marks_is_reported_and_options_settle_it(tmp_path):
    ids = pad(DOCS, width=50)
    batch = ids[:, :-1], ids[:, 1:]
    assert "unmarked_padding" in codes(record(tmp_path / "a", [batch]), "warning")
    assert "unmarked_padding" in codes(record(tmp_path / "b", [batch], pad_id=PAD), "warning")
    result = record(tmp_path / "c", [batch], pad_id=PAD, ignore_index=PAD)
    assert (result.D_total, result.loss_tokens, result.findings) == (TOKENS, TOKENS - 24, [])


def test_read_batch_adapts_any_layout(run):
    batch = {"tokens": torch.arange(10)[None], "weights": torch.tensor([[0, 0, 0] + [1] * 7])}
    result = record(
        run, [batch], read_batch=lambda b: {"input_ids": b["tokens"], "loss_mask": b["weights"]}
    )
    assert totals(result) == (10, 7, 0)


def test_a_reused_buffer_is_recorded_as_it_was(run):
    buffer, spans = torch.zeros(1, 8, dtype=torch.long), [[["doc", 0, 8]]]
    with Recorder(run) as rec:
        for step in range(100):
            buffer.numpy()[:] = step
            spans[0][0][1:] = 8 * step, 8 * step + 8
            rec.observe(buffer, spans=spans)
            rec.step()
    assert column(run, "SELECT count(DISTINCT hash) FROM segments") == [100]
    assert audit(run).multiplicity == {1: 800}


def test_empty_rows_and_batches(run):
    empty = {"input_ids": torch.zeros(0, 5, dtype=torch.long)}
    result = record(run, [collate([[5, 6, 7], []]), empty, torch.zeros(2, 0, dtype=torch.long)])
    assert totals(result) == (3, 2, 3)


def test_a_long_run_reads_every_kind_of_tensor_alike(run):
    """After set-up the usual batch takes a shorter way, which must hand back all the others."""
    batches = padded_batches(120)
    changes = [
        lambda tensor: tensor,
        lambda tensor: tensor.int(),
        lambda tensor: tensor.T.contiguous().T,
        lambda tensor: torch.cat([tensor, tensor])[len(tensor) :],
        lambda tensor: tensor.tolist(),
        lambda tensor: tensor.numpy(),
    ]
    with Recorder(run) as rec:
        for number, batch in enumerate(batches):
            given = {name: tensor.clone() for name, tensor in batch.items()}
            name = list(batch)[number // len(changes) % 3]
            rec.observe(given | {name: changes[number % len(changes)](given[name])})
            for tensor in given.values():
                tensor.zero_()  # loaders reuse their buffers
            rec.step()
    record(run.parent / "plain", [{k: v.tolist() for k, v in b.items()} for b in batches])
    query = "SELECT step, row, hash, length, target_starts, target_stops FROM segments ORDER BY ALL"
    assert sql(run, query) == sql(run.parent / "plain", query)
    assert audit(run).D_total == real_tokens(batches)


def test_delimiters_at_the_ends_of_a_packed_row_are_not_padding(run):
    ids = torch.tensor([[1, 5, 6, 1, 1, 7, 8, 1], [1, 5, 1, 1, 9, 1, 1, 1]])
    positions = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3], [0, 1, 2, 0, 1, 2, 0, 1]])
    batch = {"input_ids": ids, "labels": ids.masked_fill(ids == 1, -100), "position_ids": positions}
    assert record(run, [batch], eos_id=1, bos_id=1, pad_id=1).D_total == 8 + 6
