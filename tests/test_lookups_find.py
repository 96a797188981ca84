"""`find`, against the rows that were really trained on."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
import workloads
from corpora import prose_texts
from helpers import BOS, EOS, chunks, collate, documents, words
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from exposure import Corpus, ExposureError, Recorder
from exposure.analysis import find
from exposure.analysis.lookup import places
from exposure.analysis.lookup.sought import from_tokens

DOCUMENTS = documents(60, 80, 200)


def train(run, rows, size=4, **options):
    with Recorder(run, **options) as rec:
        for batch in chunks(rows, size):
            rec.observe(collate(batch))
            rec.step()
    return run


def indexed(run, given=DOCUMENTS, name="corpus"):
    return Corpus.build(given, run.with_name(name), eos_id=EOS)


def occurrences(text, part):
    return [at for at in range(len(text) - len(part) + 1) if text[at : at + len(part)] == part]


def by_token(found, count):
    return [part[count] for part in found.parts for _ in range(part["start"], part["stop"])]


@pytest.mark.parametrize("loader", [workloads.random_windows, workloads.reshuffled_packing])
def test_counts_and_steps_are_those_of_the_rows(run, loader):
    rng, traced = np.random.default_rng(0), workloads.traced(DOCUMENTS)
    rows = workloads.joined(list(workloads.passes(loader, traced, 300, 2.5, rng)))
    workloads.record(run, rows, batch_size=2, corpus=indexed(run))
    verdicts = set()
    for number in range(6):
        start, size = int(rng.integers(0, 20)), (6, 25, 58)[number % 3]
        until = (None, 9)[number % 2]
        tokens, origins = traced[number][:, start : start + size]
        held = rows.origins[: until and 2 * until, :, None] == origins
        inputs = held.sum((0, 1))
        found = find(run, tokens=tokens, until_step=until)
        assert by_token(found, "times_as_input") == inputs.tolist()
        assert by_token(found, "times_as_target") == held[:, 1:].sum((0, 1)).tolist()
        assert found.steps == sorted({row // 2 + 1 for row in np.flatnonzero(held.any((1, 2)))})
        assert (found.times, found.times_unbroken) == (inputs.min(), held.any(1).all(1).sum())
        assert (found.verdict == "seen") == inputs.all()
        assert (found.verdict == "partly") == (inputs.any() and not inputs.all())
        sightings = found.to_arrow().to_pylist()
        assert sum(s["stop"] - s["start"] for s in sightings if s["role"] == "input") == held.sum()
        verdicts.add(found.verdict)
    assert len(verdicts) > 1


def test_the_search_finds_what_plain_python_finds(run):
    rng = random.Random(1)
    phrases = [words(rng, size) for size in (3, 9, 20, 45, 70)] + [[7] * 50, [8, 9] * 30]
    texts = [[t for p in rng.choices(phrases, k=3) for t in p + words(rng, 2)] for _ in range(25)]
    corpus = indexed(run, texts + texts[:3])
    for trial in range(40):
        text = rng.choice(texts)
        start = rng.randrange(len(text))
        part = text[start : start + rng.choice((1, 2, 5, 13, 31, 32, 33, 40, 90))]
        shortest = (None, 6, 40)[trial % 3]
        found = places.search(corpus, from_tokens(part, []), shortest, 1 << 30)
        whole = {(p.unit, p.start) for p in found.places if p.stop - p.start == len(part)}
        assert whole == {(n, at) for n, own in enumerate(texts) for at in occurrences(own, part)}
        covered = {(p.unit, at) for p in found.places for at in range(p.start, p.stop)}
        assert covered == {
            (n, at + i)
            for gram in {
                tuple(part[i:][: found.shortest]) for i in range(len(part) - found.shortest + 1)
            }
            for n, own in enumerate(texts)
            for at in occurrences(own, list(gram))
            for i in range(found.shortest)
        }
        assert not found.doubts


def test_a_text_that_an_edge_cuts_is_seen_but_not_unbroken(run):
    first = DOCUMENTS[0]
    train(run, [first[:50], first[50:]], size=1, corpus=indexed(run))
    found = find(run, tokens=first[30:70])
    assert (found.verdict, found.times, found.times_unbroken) == ("seen", 1, 0)
    assert (found.first_step, found.last_step, found.target_tokens) == (1, 2, 39)
    assert find(run, tokens=first[30:70], until_step=1).trained_tokens == 20


def test_shifted_labels_make_the_last_token_a_target_only(run):
    with Recorder(run, corpus=indexed(run)) as rec:
        row = torch.tensor([DOCUMENTS[0][:61]])
        rec.observe((row[:, :-1], row[:, 1:]))
        rec.step()
    found = find(run, tokens=DOCUMENTS[0][:61])
    assert (found.verdict, found.times) == ("seen", 1)
    assert by_token(found, "times_as_input") == [1] * 60 + [0]
    assert by_token(found, "times_as_target") == [0] + [1] * 60


def test_every_copy_counts_and_parts_of_two_make_no_whole(run):
    rng = random.Random(2)
    quote, halves = words(rng, 40), words(rng, 80)
    texts = [[*words(rng, 40), *part, *words(rng, 9), EOS] for part in (quote, quote, quote)]
    texts += [[*halves[:40], EOS], [*halves[40:], EOS], texts[0]]
    train(run, texts[:2] + texts[3:], corpus=indexed(run, texts))
    found = find(run, tokens=quote)
    assert found.times == 3
    listed = [(p["unit"], p["start"], p["copies"], p["times"]) for p in found.places]
    assert listed == [(0, 40, 2, 2), (1, 40, 1, 1), (2, 40, 1, 0)]
    found = find(run, tokens=texts[1])
    assert (found.times, found.steps, found.other_steps) == (1, [1], [2])
    found = find(run, tokens=halves)
    assert (found.verdict, found.trained_tokens, found.times) == ("partly", 80, 0)
    assert [place["whole"] for place in found.places] == [False, False]
    assert [find(run, document=n).times for n in (0, 2, "5")] == [2, 0, 2]


def test_an_edited_text_is_partly_seen(run):
    train(run, DOCUMENTS[:4], corpus=indexed(run))
    edited = [*DOCUMENTS[0][:20], 4, *DOCUMENTS[0][21:40]]
    found = find(run, tokens=edited)
    assert (found.verdict, found.trained_tokens, found.shortest_match) == ("partly", 39, 13)
    found = find(run, tokens=edited, scan_limit=0)
    assert (found.verdict, found.shortest_match) == ("not seen", 32)
    edited[8] = edited[30] = 4
    assert find(run, tokens=edited).verdict == "not seen"
    assert find(run, tokens=edited, shortest_match=9).trained_tokens == 11 + 9 + 9


def test_not_seen_needs_a_ledger_that_would_know(run, monkeypatch):
    corpus, foreign = indexed(run), documents(1, 90, 90, seed=9)[0]
    train(run, DOCUMENTS[:8], corpus=corpus)
    for sought in ({"tokens": foreign}, {"tokens": DOCUMENTS[9]}, {"document": 9}):
        assert find(run, **sought).verdict == "not seen"
    assert find(run, tokens=foreign[:9], scan_limit=500).verdict == "cannot tell"

    mixed = train(run.with_name("mixed"), [*DOCUMENTS[:7], foreign], corpus=corpus)
    found = find(mixed, tokens=foreign[5:70])
    assert found.verdict == "cannot tell"
    assert "trained tokens are not in the corpus" in found.doubts[0]

    half = train(
        run.with_name("half"), DOCUMENTS[:4], corpus=corpus, rank=0, world_size=2, attempt="a"
    )
    assert find(half, document=9).verdict == "cannot tell"

    monkeypatch.setattr(places, "MOST_PLACES", 1)
    assert "too many places" in find(run, tokens=DOCUMENTS[20][:1]).doubts[0]


def test_an_inserted_template_may_hold_it(run):
    template = list(range(600, 620))
    rows = [template + document for document in DOCUMENTS[:40]]
    assert find(train(run, rows, corpus=indexed(run)), tokens=template).verdict == "cannot tell"


def test_a_guess_does_not_show_that_a_document_was_seen(run):
    rng = random.Random(3)
    shared = words(rng, 100)
    corpus = indexed(run, [[*words(rng, 50), *shared, *words(rng, 50), EOS] for _ in range(2)])
    train(run, [shared[10:90]], corpus=corpus)
    assert [find(run, document=n).verdict for n in (0, 1)] == ["cannot tell"] * 2
    assert (found := find(run, tokens=shared[20:80])).verdict == "seen"
    assert found.times == 1


def test_ambiguous_pieces_cast_doubt_only_on_what_they_could_be(run):
    rng = random.Random(4)
    shared = words(rng, 60)
    alike = [[*shared, *words(rng, 50), EOS] for _ in range(2)]
    rows = [*DOCUMENTS[:20], shared[5:], [*DOCUMENTS[20], *shared[:25]]]
    train(run, rows, size=1, corpus=indexed(run, DOCUMENTS + alike))
    assert [find(run, document=n).verdict for n in (30, 60, 61)] == [
        "not seen",
        *["cannot tell"] * 2,
    ]
    assert find(run, tokens=DOCUMENTS[30][:15]).verdict == "not seen"
    found = find(run, tokens=shared[:15])  # all of it is in the last row, which has no place
    assert found.verdict != "not seen"
    assert "fit too many places" in found.doubts[0]


def test_skipped_and_rolled_back_steps_are_not_in_the_model(run):
    corpus = indexed(run)
    for start, numbers in ((0, [0, 1, 2]), (2, [3])):
        with Recorder(run, corpus=corpus, resume_step=start) as rec:
            for number in numbers:
                rec.observe(collate([DOCUMENTS[number]]))
                rec.step(skipped=number == 1)
    assert [find(run, document=n).steps for n in range(4)] == [[1], [], [], [3]]


def test_several_corpora_are_related_by_content(run):
    train(run, DOCUMENTS[:4], corpus=indexed(run))
    train(run, DOCUMENTS[3:7], corpus=indexed(run, DOCUMENTS[::-1], "other"), resume_step=1)
    assert find(run, tokens=DOCUMENTS[3]).steps == find(run, document=56).steps == [1, 2]
    assert find(run, document=3).verdict == "not seen"  # of the newest corpus


def test_a_moved_index(run):
    train(run, DOCUMENTS[:4], corpus=indexed(run))
    moved = shutil.move(run.with_name("corpus"), run.with_name("moved"))
    assert find(run, document=1, corpus=moved).verdict == "seen"
    assert find(run, tokens=DOCUMENTS[1]).method == "hash"
    assert find(run, tokens=DOCUMENTS[9]).verdict == "cannot tell"
    with pytest.raises(ExposureError, match="is gone"):
        find(run, document=1)
    with pytest.raises(ExposureError, match="another corpus"):
        find(run, document=1, corpus=indexed(run, DOCUMENTS[:9], "other"))


def trained_tokenizer(path, texts):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    options = {"special_tokens": ["<pad>", "<eos>"], "initial_alphabet": alphabet}
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=1200, **options))
    tokenizer.save(str(path))
    return tokenizer


def test_text_is_found_however_its_edges_are_tokenized(tmp_path):
    texts, rng = prose_texts()[:80], random.Random(0)
    tokenizer = trained_tokenizer(path := tmp_path / "tokenizer.json", texts)
    (tmp_path / "a.txt").write_text("\n".join(texts), encoding="utf-8")
    options = {"tokenizer": path, "eos_id": EOS, "split": "line"}
    corpus = Corpus.from_files(tmp_path / "a.txt", tmp_path / "corpus", **options)
    rows = [[*tokenizer.encode(text).ids, EOS] for text in texts]
    run = train(tmp_path / "run", rows, corpus=corpus)
    for trial in range(12):
        text = rng.choice(texts)
        start = rng.randrange(len(text) - 60)
        part = text[start : start + (50, 300)[trial % 2]].strip()  # begins and ends inside words
        if trial % 3 == 0:
            part = " ".join(part.split()[1:-1][: rng.choice((3, 4))])
        found = find(run, f" {part}\n")
        assert found.times == sum(len(occurrences(other, part)) for other in texts), part
        assert found.steps == sorted({n // 4 + 1 for n, t in enumerate(texts) if part in t})
    word = texts[0].split()[0]  # it has a space before it elsewhere
    assert find(run, word).times >= sum(text.split().count(word) for text in texts) > 1
    assert find(run, texts[5][:70] + "qq").verdict != "seen"

    trained_tokenizer(other := tmp_path / "other.json", prose_texts()[-80:])
    with pytest.raises(ExposureError, match="differs"):
        find(run, texts[0], tokenizer=other)
    unnamed = train(tmp_path / "unnamed", rows, corpus=indexed(tmp_path / "x", rows, "bare"))
    assert find(unnamed, texts[0], tokenizer=path).verdict == "seen"
    assert find(unnamed, texts[0], tokenizer=other).verdict == "cannot tell"
    with pytest.raises(ExposureError, match="pass --tokenizer"):
        find(unnamed, texts[0])


def test_whole_examples_with_no_corpus(run):
    rows = [DOCUMENTS[0], [BOS, *DOCUMENTS[1]], DOCUMENTS[2][:-1], DOCUMENTS[0]]
    train(run, [*rows, *documents(8, 5, 9), DOCUMENTS[3][:20]], size=2, eos_id=EOS, bos_id=BOS)
    for number, steps in enumerate([[1, 2], [1], [2]]):
        for tokens in (DOCUMENTS[number], DOCUMENTS[number][:-1]):
            found = find(run, tokens=tokens)
            assert (found.verdict, found.method, found.steps) == ("seen", "hash", steps)
    found = find(run, tokens=DOCUMENTS[3])
    assert (found.verdict, found.trained_tokens) == ("partly", 20)
    assert find(run, tokens=DOCUMENTS[0][5:15]).verdict == "cannot tell"
    assert find(run, tokens=DOCUMENTS[0][5:60]).verdict == "seen"
    unit = find(run, tokens=DOCUMENTS[0]).places[0]["unit"]
    assert find(run, document=unit).times == 2
    assert find(run, document="a name").verdict == find(run, document=3).verdict == "cannot tell"


def test_the_sketch_of_a_stream(run):
    traced = workloads.traced(DOCUMENTS[:30])
    workloads.record(run, rows := workloads.cut(traced, 256), batch_size=1, eos_id=EOS)
    for tokens, origins in traced[:4]:
        found = find(run, tokens=tokens)
        held = np.isin(rows.origins, origins)
        assert found.verdict in ("seen", "partly")
        assert set(found.steps) <= set(np.flatnonzero(held.any(1)) + 1)
        assert found.verdict == "seen" or held.any(1).sum() > 1
        assert (found.method, found.target_tokens) == ("sketch", None)
        assert found.doubts
    assert find(run, tokens=DOCUMENTS[40]).verdict == "not seen"
    assert find(run, tokens=DOCUMENTS[40][:40]).verdict == "cannot tell"
    assert find(run, document=0).verdict == "cannot tell"


def test_a_sampled_sketch_never_rules_text_out(run):
    many = documents(600, 300, 400)
    workloads.record(run, workloads.cut(workloads.traced(many), 1024), eos_id=EOS)
    assert find(run, tokens=many[500]).verdict in ("seen", "partly")
    assert find(run, tokens=documents(1, 300, 300, seed=1)[0]).verdict == "cannot tell"


def test_declared_units(run):
    with Recorder(run) as rec:
        for spans in ([("it's", 0, 4), (7, 0, 4)], [("it's", 4, 8), ("holed", 4, 8)]):
            rec.observe(torch.arange(8)[None] + 9, spans=[spans])
            rec.step()
    found = find(run, document="it's")
    assert (found.verdict, found.tokens, found.steps) == ("seen", 8, [1, 2])
    verdicts = [find(run, document=name).verdict for name in (7, "7", "holed", "other", 8)]
    assert verdicts == ["seen", "seen", "partly", "not seen", "not seen"]


def test_examples_by_their_index(run):
    dataset = torch.utils.data.TensorDataset(torch.rand(6, 3))
    with Recorder(run) as rec:
        for _ in rec.wrap(torch.utils.data.DataLoader(dataset, sampler=[0, 4, 4], batch_size=2)):
            rec.step()
    found = find(run, document=4)
    assert (found.verdict, found.steps) == ("seen", [1, 2])
    assert find(run, document=found.places[0]["name"]).times == 2
    assert find(run, document=5).verdict == "not seen"
    assert json.loads(find(run, "text").to_json())["verdict"] == "cannot tell"


@pytest.mark.parametrize(
    ("sought", "cause"),
    [
        ({}, "one thing"),
        ({"text": "a", "document": 1}, "one thing"),
        ({"text": " \n", "tokenizer": "bytes"}, "empty"),
        ({"text": "\udc80"}, "Unicode"),
        ({"text": [1, 2]}, "tokens="),
        ({"tokens": []}, "token ids"),
        ({"tokens": [1.5]}, "token ids"),
        ({"tokens": [-100]}, "token ids"),
        ({"document": 60}, "from 0 to 59"),
        ({"document": -1}, "from 0 to 59"),
        ({"document": 1.0}, "name or its number"),
    ],
)
def test_bad_input(run, sought, cause):
    train(run, DOCUMENTS[:2], corpus=indexed(run))
    with pytest.raises(ExposureError, match=cause):
        find(run, **sought)
