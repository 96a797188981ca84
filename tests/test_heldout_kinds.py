"""Held-out leaks under each kind of batch, set and file."""

import functools
import json
from collections import Counter, defaultdict
from itertools import pairwise

import corpora
import numpy as np
import pytest
import torch
import workloads
from corpora import BOS, EOS, MASK
from helpers import REPOSITORY, TinyLM, cli, codes, collate, column, documents, trainable, update

from exposure import Corpus, ExposureError, Recorder
from exposure.analysis import audit, leaks

RNG = np.random.default_rng(0)
TOKENIZER = REPOSITORY / "tests" / "samples" / "tokenizer.json"


def words(count):
    return RNG.integers(10, 5000, count).tolist()


ITEMS = [words(60) for _ in range(8)]


def train(run, batches, heldout=ITEMS, **options):
    with Recorder(run, heldout=heldout, **{"eos_id": EOS} | options) as rec:
        for batch in batches:
            rec.observe(batch)
            rec.step()


def one_each(texts):
    return [collate([[*text, EOS], [*words(90), EOS]]) for text in texts]


def found(result, *keys):
    return {item["item"]: tuple(item[key] for key in keys) for item in result.leaks}


@functools.cache
def clean_split():
    """No trained document holds half of an item's pairs of tokens."""
    texts, holders = corpora.prose(), defaultdict(list)
    for number, text in enumerate(texts[::2]):
        for pair in set(pairwise(text)):
            holders[pair].append(number)

    def is_clean(text):
        pairs = set(pairwise(text))
        shared = Counter(number for pair in pairs for number in holders[pair])
        return 2 * max(shared.values(), default=0) < len(pairs)

    return texts[::2], list(filter(is_clean, texts[1::2]))


@pytest.mark.parametrize("loader", ["reshuffled_packing", "random_windows", "padded_truncated"])
def test_a_clean_split_of_real_text_raises_nothing(run, loader):
    trained, items = clean_split()
    assert len(items) > 500
    passes = workloads.passes(getattr(workloads, loader), workloads.traced(trained), 256, 2, RNG)
    workloads.record(run, passes, 64, corpus=trained, heldout=items, eos_id=EOS)
    assert leaks(run).leaks == leaks(run, items).leaks == []
    assert "heldout_leak" not in codes(audit(run))


@pytest.mark.parametrize("name", ["prose", "code"])
@pytest.mark.parametrize("loader", ["reshuffled_packing", "shuffled_rows"])
def test_every_leak_planted_in_real_text_is_found(run, name, loader):
    rng = np.random.default_rng(1)
    texts = [text for text in getattr(corpora, name)() if 40 <= len(text) <= 8000][:1500]
    texts = [texts[i] for i in rng.permutation(len(texts))]
    items, planted = texts[: len(texts) // 2], len(texts) // 6
    edited = [list(item) for item in items[planted : 2 * planted]]
    for copy in edited:
        for at in sorted(rng.choice(len(copy) - 1, max(len(copy) // 50, 1), False))[::-1]:
            copy[at : at + rng.integers(2)] = [9] * rng.integers(1, 3)
    trained = items[:planted] + edited + texts[len(items) :]
    passes = workloads.passes(getattr(workloads, loader), workloads.traced(trained), 512, 2, rng)
    workloads.record(run, passes, corpus=trained, heldout=items, eos_id=EOS)
    for result in (leaks(run), leaks(run, items)):
        kinds = found(result, "kind")
        assert [i for i in range(2 * planted) if i not in kinds] == []
        # Rows that are shuffled after cutting can leave a few tokens with no place.
        inexact = sum(kinds[i] != ("exact",) for i in range(planted))
        assert inexact <= (0.01 * planted if loader == "shuffled_rows" else 0)


def test_how_much_how_often_and_when(run):
    half = ITEMS[2][:30] + words(30)
    train(run, one_each([ITEMS[0], ITEMS[1], words(60), ITEMS[0], half, ITEMS[0]]))
    keys = "kind", "tokens", "times", "steps"
    assert found(leaks(run), *keys) == {0: ("exact", 60, 3, [1, 4, 6]), 1: ("exact", 60, 1, [2])}
    assert [(i["item"], i["share"], i["steps"]) for i in leaks(run).overlaps] == [(2, 0.5, [5])]
    assert found(leaks(run, until_step=1), *keys) == {0: ("exact", 60, 1, [1])}
    assert "short_run" in codes(leaks(run, until_step=7))
    printed = cli("leaks", run).stdout
    assert "heldout#0: 60 of 60 tokens, 3x, at step 1, 4, 6" in printed
    assert "2 of 8" in " ".join(cli("audit", run).stdout.split())


def test_an_item_with_many_edited_copies_does_not_pass_for_boilerplate(run):
    copies = [
        words(20) + ITEMS[0][:n] + [9] + ITEMS[0][n + 1 :] + words(20) for n in range(5, 55, 5)
    ]
    train(run, one_each(copies))
    assert found(leaks(run), "times", "steps") == {0: (10, list(range(1, 11)))}


def test_a_question_that_is_quoted_everywhere_is_at_least_an_overlap(run):
    train(run, one_each([words(20) + ITEMS[0][:40] + words(20) for _ in range(6)]))
    result = leaks(run)
    assert [(i["item"], i["tokens"], i["times"]) for i in result.leaks + result.overlaps] == [
        (0, 40, 6)
    ]


def test_ranks(run):
    for rank, texts in enumerate(([ITEMS[0], words(60)], [ITEMS[1], ITEMS[0]])):
        train(run, one_each(texts), rank=rank, world_size=2, attempt="a")
    assert found(leaks(run), "times", "steps") == {0: (2, [1, 2]), 1: (1, [1])}
    assert audit(run).heldout["unchecked"] == []


def test_masked_inputs(run):
    [batch] = one_each([ITEMS[3]])
    hidden = torch.tensor(RNG.random(batch["labels"].shape) < 0.15) & (batch["labels"] > 0)
    batch["labels"] = batch["labels"].masked_fill(~hidden, -100)
    batch["input_ids"] = batch["input_ids"].masked_fill(hidden, MASK)
    train(run, [batch])
    assert found(leaks(run), "kind", "tokens") == {3: ("exact", 60)}
    assert found(leaks(run, basis="loss"), "tokens") == {3: (int(hidden[0, :60].sum()),)}


def test_shifted_windows_that_cut_an_item_over_steps(run):
    texts = [[*text, EOS] for text in (words(70), ITEMS[0], words(50), ITEMS[1], words(200))]
    windows = torch.tensor([token for text in texts for token in text]).unfold(0, 101, 100)
    train(run, [(row[None, :-1], row[None, 1:]) for row in windows], corpus=texts)
    for result in (leaks(run), leaks(run, ITEMS)):
        assert found(result, "kind", "tokens", "times", "steps") == {
            0: ("exact", 60, 1, [1, 2]),
            1: ("exact", 60, 1, [2, 3]),
        }


def test_a_prompt_that_is_outside_the_loss(run):
    batches = one_each([ITEMS[0], ITEMS[1] + words(10)])
    batches[0]["labels"][0, :45] = batches[1]["labels"][0, :60] = -100
    train(run, batches)
    assert found(leaks(run), "tokens") == {0: (60,), 1: (60,)}
    assert found(leaks(run, basis="loss"), "tokens") == {0: (15,)}


def test_evaluating_on_the_set_is_no_leak(run):
    model, optimizer = trainable(TinyLM())
    items, others = documents(8, 30, 40, seed=1), documents(8, 30, 40)
    with Recorder(run, model=model, optimizer=optimizer, heldout=items, eos_id=EOS) as rec:
        for batch in rec.wrap([collate(others[:4]), collate(others[4:] + items[:1])]):
            model(**batch).backward()
            update(optimizer)
            with torch.no_grad():
                for held in rec.wrap([collate(items)]):
                    model(**held)
    assert found(leaks(run), "times", "steps") == {0: (1, [2])}


def test_copies_of_an_item_and_delimiters_around_it(run):
    sets = {"a": [[BOS, *ITEMS[0], EOS], ITEMS[0], ITEMS[1]], "b": [[*ITEMS[0], EOS, EOS]]}
    train(run, one_each([ITEMS[0]]), sets, bos_id=BOS)
    assert found(leaks(run), "set", "kind") == {
        0: ("a", "exact"),
        1: ("a", "exact"),
        3: ("b", "exact"),
    }


def test_several_questions_on_one_passage(run):
    passages = [words(150) for _ in range(6)]
    items = [passage + words(15) for passage in passages for _ in range(4)]
    train(run, one_each([items[0], passages[1]]), items)
    result = leaks(run)
    assert found(result, "kind")[0] == ("exact",)
    assert {item["item"] for item in result.leaks + result.overlaps} == set(range(8))
    assert [item["item"] for item in result.leaks if item["kind"] == "exact"] == [0]


def test_items_that_are_nearly_all_template_are_not_passed_as_clean(run):
    header, footer = words(100), words(100)
    train(run, one_each([words(50)]), [header + words(3) + footer for _ in range(20)])
    assert audit(run).heldout["sets"]["heldout"]["too_short"] == 20
    assert audit(run).heldout["unchecked"] == ["too_short"]


def test_bytes(run):
    texts = [list(text.encode()) for text in corpora.prose_texts()[:400:2]]
    items = [list(text.encode()) for text in corpora.prose_texts()[1000:1400:8]]
    trained = [[*text, 256] for text in texts + items[:5] + texts[:3]]
    rows = workloads.cut(workloads.traced(trained), 256)
    workloads.record(run, rows, corpus=trained, heldout=items, eos_id=256)
    for result in (leaks(run), leaks(run, items)):
        assert found(result, "kind") == dict.fromkeys(range(5), ("exact",))


def test_a_set_that_changes_on_resume(run):
    train(run, one_each([ITEMS[0], ITEMS[5]]), ITEMS[:4])
    train(run, one_each([ITEMS[6]]), ITEMS[2:], resume_step=2)
    assert sorted(item["steps"] for item in leaks(run).leaks) == [[1], [3]]
    assert audit(run).heldout["unchecked"] == ["set_changed"]


def test_repetitive_text_leaves_few_rows(run):
    items = [[7, 8] * 40 + words(20), [7] * 80 + words(20), [7, 8, 9] * 30]
    rows = [
        torch.tensor(pattern * (6000 // len(pattern))).view(6, -1)
        for pattern in ([7, 8], [7], [7, 8, 9])
    ]
    train(run, rows, items)
    assert column(run, "SELECT count(*) FROM heldout_matches")[0] < 18_000 / 20
    assert found(leaks(run), "kind")[2] == ("exact",)


def test_text_files_and_an_index_as_the_set(run, tmp_path):
    texts = corpora.prose_texts()[:60]
    for name, chosen in (("train", texts[:50]), ("test", texts[48:])):
        lines = (json.dumps({"id": f"\x1b[2J{i}", "text": text}) for i, text in enumerate(chosen))
        (tmp_path / f"{name}.jsonl").write_text("\ufeff" + "\r\n".join(lines), encoding="utf-8")
    options = {"tokenizer": "bytes", "eos_id": 256}
    corpus = Corpus.from_files(tmp_path / "train.jsonl", tmp_path / "corpus", **options)
    Corpus.from_files(tmp_path / "test.jsonl", tmp_path / "test", **options)
    rows = workloads.padded(workloads.traced([[*t.encode(), 256] for t in texts[:50]]), 4096)
    workloads.record(run, rows, corpus=corpus, heldout=tmp_path / "test")
    for given in (None, tmp_path / "test.jsonl", tmp_path / "test"):
        assert {0, 1} == {
            i for i, kind in found(leaks(run, given), "kind").items() if kind == ("exact",)
        }
    printed = cli("leaks", run, tmp_path / "test.jsonl").stdout
    assert "\\x1b[2J0" in printed
    assert "\x1b" not in printed
    with pytest.raises(ExposureError, match="vocabulary differs"):
        leaks(run, tmp_path / "test.jsonl", tokenizer=TOKENIZER)


def test_bad_input(run, tmp_path):
    for given, message in (
        ([], "is empty"),
        (iter(ITEMS), "iterator"),
        (["text"], "tokenize"),
        ({"test": "test.jsonl"}, "is a path"),
    ):
        with pytest.raises(ExposureError, match=message):
            Recorder(run, heldout=given)
    train(run, one_each([ITEMS[0]]), None)
    with pytest.raises(ExposureError, match="without a held-out set"):
        leaks(run)
    with pytest.raises(ExposureError, match="Record with corpus="):
        leaks(run, ITEMS)
