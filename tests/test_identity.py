"""Whole examples get a content hash as their unit. Cuts from a stream never do."""

import random

import pytest
import torch
from helpers import BOS, EOS, PAD, chunks, codes, collate, documents, pad, record, words

from exposure import Recorder
from exposure.analysis import audit

DOCS = documents(200)
TOKENS = sum(map(len, DOCS))


def shuffled_epochs(docs, epochs=3):
    return [random.Random(epoch).sample(docs, len(docs)) for epoch in range(epochs)]


def stream_rows(docs, width):
    rows = [chunks([token for doc in order for token in doc], width) for order in docs]
    return [row for epoch in rows for row in epoch if len(row) == width]


def restarting_positions(row, opens):
    positions = [0]
    for index in range(1, len(row)):
        positions.append(0 if opens(row, index) else positions[-1] + 1)
    return positions


@pytest.mark.parametrize("batch_size", [1, 2, 16])
@pytest.mark.parametrize("lengths", [(20, 20), (5, 60)])
def test_one_pass_over_chats_with_a_shared_system_prompt_is_one_epoch(run, batch_size, lengths):
    rng = random.Random(0)
    prompt = [BOS, *words(rng, 400), EOS]
    chats = [prompt + turn for turn in documents(64, *lengths)]
    batches = [collate(rows) for rows in chunks(chats, batch_size)]
    for batch in batches:
        batch["labels"][:, : len(prompt)] = -100
    result = record(run, batches)
    assert (result.identity, result.epochs) == ("document", 1.0)
    assert result.D_unique_low == result.D_unique_high == result.D_total == sum(map(len, chats))
    assert audit(run, basis="loss").multiplicity == {1: result.D_total - 64 * len(prompt)}


def test_an_example_is_one_unit_however_it_is_batched(run):
    first, second, third = shuffled_epochs(DOCS)
    batches = [collate(rows, "left") for rows in chunks(first, 3)]
    batches += [collate(rows, width=40) for rows in chunks(second, 7)]
    batches += [torch.tensor([row]) for row in third]
    assert record(run, batches).multiplicity == {3: TOKENS}


def test_truncated_examples_among_padded_ones(run):
    batches = [
        collate([doc[:15] for doc in rows], width=15)
        for order in shuffled_epochs(DOCS)
        for rows in chunks(order, 8)
    ]
    result = record(run, batches, eos_id=EOS)
    assert result.multiplicity == {3: sum(min(len(doc), 15) for doc in DOCS)}
    assert result.D_unique_low == result.D_unique_high


@pytest.mark.parametrize("marks", ["position_ids", "attention_mask", "padding_free"])
def test_packed_examples(run, marks):
    batches = []
    for order in shuffled_epochs(DOCS):
        for docs in chunks(order, 5):
            ids = [token for doc in docs for token in doc]
            positions = [p for doc in docs for p in range(len(doc))]
            fill = 0 if marks == "padding_free" else 150 - len(ids)
            batch = {"input_ids": ids + [PAD] * fill, "labels": ids + [-100] * fill}
            if marks == "attention_mask":
                batch[marks] = [n for n, doc in enumerate(docs, 1) for _ in doc] + [0] * fill
            else:
                batch["position_ids"] = positions + list(
                    range(fill)
                )  # padding as one more document
            batches.append({name: torch.tensor([values]) for name, values in batch.items()})
    result = record(run, batches, pad_id=PAD)
    assert (result.multiplicity, result.units) == ({3: TOKENS}, len(DOCS))


@pytest.mark.parametrize("options", [{}, {"eos_id": EOS}, {"eos_id": EOS, "pad_id": EOS}])
@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("marks", [None, "mask", "restart_after_eos", "restart_at_bos", "arange"])
def test_a_stream_cut_into_rows_has_exact_totals_and_no_unique_count(
    run, options, batch_size, marks
):
    docs = [[BOS, *doc[:-1]] for doc in DOCS] if marks == "restart_at_bos" else DOCS
    opens = {
        "restart_after_eos": lambda row, i: row[i - 1] == EOS,
        "restart_at_bos": lambda row, i: row[i] == BOS,
        "arange": lambda row, i: False,
    }
    rows, batches = stream_rows(shuffled_epochs(docs), 64), []
    for group in chunks(rows, batch_size):
        batches.append({"input_ids": pad(group), "labels": pad(group)})
        if marks == "mask":
            batches[-1]["attention_mask"] = torch.ones(len(group), 64)
        elif marks:
            batches[-1]["position_ids"] = pad(
                [restarting_positions(r, opens[marks]) for r in group]
            )
    result = record(run, batches, **options)
    assert (result.identity, result.D_total) == ("passage", 64 * len(rows))
    assert (result.D_unique, result.epochs, result.kish_support) == (None, None, None)
    assert codes(result) == {"no_unique_count"}


def test_a_padded_last_row_does_not_make_a_stream_examples(run):
    batches = [
        collate(rows, width=64)
        for order in shuffled_epochs(DOCS)
        for rows in chunks(chunks([token for doc in order for token in doc], 64), 4)
    ]
    assert record(run, batches).identity == "passage"


def test_a_length_curriculum_does_not_make_a_stream_examples(run):
    stream = torch.tensor([token for doc in DOCS for token in doc])
    batches = [stream[: 4 * width].reshape(4, width) for width in range(16, 64)]
    assert record(run, batches).identity == "passage"


def test_stream_rows_mixed_into_examples_widen_the_bounds(run):
    examples = [collate(rows, width=64) for rows in chunks(DOCS, 4)]
    extra = documents(10, seed=1)
    stream = [collate(rows) for rows in chunks(stream_rows(shuffled_epochs(extra), 64), 4)]
    result = record(run, examples + stream, eos_id=EOS)
    assert result.D_unique_low <= TOKENS + sum(map(len, extra)) <= result.D_unique_high
    assert "unattributed" in codes(result, "warning")


def test_the_identity_option_settles_rows_of_one_length(tmp_path):
    rng = random.Random(0)
    batch = torch.tensor([words(rng, 12) for _ in range(8)])
    assert record(tmp_path / "a", [batch, batch]).D_unique is None
    assert record(tmp_path / "b", [batch, batch], identity="document").multiplicity == {2: 96}
    assert record(tmp_path / "c", [collate(DOCS)], identity="passage").D_unique is None


def test_equal_text_beside_different_images_is_not_a_repeat(run):
    batches = [collate(DOCS[:4]) | {"pixel_values": torch.rand(4, 3, 2, 2)} for _ in range(3)]
    result = record(run, batches)
    assert result.epochs is None
    assert "unhashed_inputs" in codes(result)


def test_batches_without_spans_in_a_declared_run_widen_the_bounds(run):
    with Recorder(run) as rec:
        rec.observe(torch.arange(10)[None], spans=[[("a", 0, 10)]])
        rec.observe(torch.arange(6)[None])
        rec.step()
    result = audit(run)
    assert (result.D_total, result.D_attributed) == (16, 10)
    assert (result.D_unique_low, result.D_unique, result.D_unique_high) == (10, 10, 16)
    assert "unattributed" in codes(result, "warning")
