"""`show`, `spikes` and `diff`, and reading documents back out of an index."""

import json
import math
import random
import shutil
from collections import Counter

import numpy as np
import pytest
import samples
import torch
import workloads
from helpers import EOS, chunks, collate, documents

from exposure import Corpus, ExposureError, Recorder
from exposure.analysis import diff, show, spikes
from exposure.analysis.lookup.decoding import open_decoder
from exposure.analysis.lookup.losses import THRESHOLD, score_losses

DOCUMENTS = documents(48, 40, 90)


def indexed(run, given=DOCUMENTS, name="corpus"):
    named = [{"input_ids": ids, "id": f"doc {DOCUMENTS.index(ids)}"} for ids in given]
    return Corpus.build({"web": named}, run.with_name(name), eos_id=EOS)


def train(run, rows, *, ranks=1, micro=1, losses=None, skipped=(), size=4, **options):
    """Steps of `size` rows, dealt out to ranks and micro-batches."""
    options = {"attempt": "a", "eos_id": EOS, "world_size": ranks} | options
    for rank in range(ranks):
        with Recorder(run, rank=rank, **options) as rec:
            for step, batch in enumerate(chunks(rows, size), 1):
                for part in range(micro):
                    rec.observe(collate(batch[rank::ranks][part::micro]))
                rec.step(loss=losses and losses(step, rank), skipped=step in skipped)
    return run


def marked(piece):
    return [(token, run["target"]) for run in piece["runs"] for token in run["ids"]]


@pytest.mark.parametrize("lacking", [(), (1, 4), range(6)])
@pytest.mark.parametrize("check_files", [True, False])
def test_documents_read_back_with_or_without_their_eos(tmp_path, lacking, check_files):
    whole = DOCUMENTS[:6]
    Corpus.build(
        [d[: -1 if n in lacking else None] for n, d in enumerate(whole)], tmp_path / "c", eos_id=EOS
    )
    corpus = Corpus(tmp_path / "c", check_files=check_files)
    assert corpus.lengths().tolist() == [len(document) for document in whole]
    assert corpus.lengths([4, 0]).tolist() == [len(whole[4]), len(whole[0])]
    assert [corpus.read(number).tolist() for number in range(6)] == whole
    for start, stop in ((3, 9), (30, 999), (9, 3), (999, 1000)):
        assert corpus.read(4, start, stop).tolist() == whole[4][start:stop]
    with pytest.raises(ExposureError, match="no document 6"):
        corpus.read(6)


def test_documents_read_back_from_files_in_place(tmp_path):
    files = [
        samples.write_bare(tmp_path / "a.bin"),
        samples.SAMPLES / "megatron" / "modes_no_eos.idx",
        samples.write_bare(tmp_path / "b.bin", dtype="uint32"),
    ]
    Corpus.from_files(files, tmp_path / "c", eos_id=samples.EOS)
    corpus, expected = Corpus(tmp_path / "c", check_files=False), samples.DOCUMENTS * 3
    assert corpus.lengths().tolist() == [len(document) for document in expected]
    assert [corpus.read(number).tolist() for number in range(len(corpus))] == expected
    names = corpus.labels()["name"].to_pylist()
    assert [corpus.named(name).tolist() for name in names] == [[n] for n in range(len(corpus))]
    assert not corpus.named(names[0].replace("#0", "#7")).size


def test_names_among_unnamed_documents(tmp_path):
    names = {"a": ["x", "y"], "b": [None] * 3, "c": ["z", "x"], "d": [None]}
    rows = {s: [{"input_ids": [9]} | ({"id": n} if n else {}) for n in names[s]] for s in names}
    corpus = Corpus.build(rows, tmp_path / "c")
    listed = corpus.labels()["name"].to_pylist()
    assert [name if "#" not in name else None for name in listed] == sum(names.values(), [])  # noqa: RUF017
    for numbers in ([6, 5], [7], [3], []):
        assert corpus.labels(numbers)["name"].to_pylist() == [listed[n] for n in numbers]
    assert corpus.named("x").tolist() == [0, 6]


def test_the_recorded_tokenizer_is_used_only_if_it_is_here_and_the_same(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(samples.TOKENIZER, "tokenizer.json")
    file = samples.SAMPLES / "documents.jsonl"
    corpus = Corpus.from_files(file, "c", tokenizer="tokenizer.json", eos_id=samples.EOS)
    monkeypatch.chdir(tmp_path.parent)
    text = " ".join(samples.TEXTS[0].split())
    assert open_decoder(corpus)(samples.BODIES[0]) == text
    assert open_decoder(None, "bytes")([104, 105, 256, 195]) == "hi<|256|>\ufffd"
    changed = json.loads(samples.TOKENIZER.read_bytes())
    changed["model"]["vocab"]["another word"] = 49_999
    (tmp_path / "tokenizer.json").write_text(json.dumps(changed))
    assert open_decoder(corpus) is None
    assert open_decoder(corpus, samples.TOKENIZER)(samples.BODIES[0]) == text
    assert open_decoder(None) is None


def test_show_gives_back_the_rows_and_their_targets(run):
    rng, corpus, fed = random.Random(0), indexed(run), {}
    rows = iter(workloads.cut(workloads.traced(DOCUMENTS), 150).tokens.tolist())
    for rank in range(2):
        with Recorder(run, corpus=corpus, rank=rank, world_size=2, attempt="a") as rec:
            for step in (1, 2):
                for micro in range(2):
                    batch = collate([next(rows), next(rows)])
                    batch["labels"][:, rng.randrange(70) : rng.randrange(70, 150)] = -100
                    rec.observe(batch)
                    for row, (ids, labels) in enumerate(
                        zip(batch["input_ids"], batch["labels"], strict=True)
                    ):
                        is_target = [False, *(labels[1:] >= 0).tolist()]
                        fed[step, rank, micro, row] = list(
                            zip(ids.tolist(), is_target, strict=True)
                        )
                rec.step(loss=step + rank)
    result = show(run, 2)
    for piece in result.pieces:
        row = fed[2, piece["rank"], piece["micro_batch"], piece["row"]]
        if piece["unit"] is not None:
            assert marked(piece) == row[piece["row_offset"] :][: piece["tokens"]]
            assert (piece["name"], piece["source"]) == (f"doc {piece['unit']}", "web")
    assert sum(piece["tokens"] for piece in result.pieces) == result.tokens == 1200
    terms = [sum(t for key in fed if key[:2] == (2, r) for _, t in fed[key]) for r in range(2)]
    assert result.loss == pytest.approx(np.average([2, 3], weights=terms))
    assert result.to_arrow()["target_tokens"].to_numpy().sum() == result.loss_tokens == sum(terms)
    assert show(run, 2, rank=1).pieces == [p for p in result.pieces if p["rank"] == 1]
    assert show(run, 2, limit=3).left_out == len(result.pieces) - 3
    with pytest.raises(ExposureError, match="from 0 to 1"):
        show(run, 2, rank=2)
    with pytest.raises(ExposureError, match="steps run from 1 to 2"):
        show(run, 3)


def test_runs_of_text_add_up_where_a_target_begins_inside_a_character(run):
    text = "naïve café ☕ ok"
    corpus = Corpus.build([text.encode()], run.with_name("corpus"))
    batch = collate([list(text.encode())])
    batch["labels"][0, :3] = batch["labels"][0, 14:] = -100
    with Recorder(run, corpus=corpus) as rec:
        rec.observe(batch)
        rec.step()
    [piece] = show(run, 1, tokenizer="bytes").pieces
    runs = [(run["text"], run["target"]) for run in piece["runs"]]
    assert runs == [("na", False), ("ïve café ", True), ("☕ ok", False)]


def test_show_skipped_and_rolled_back_steps(run):
    corpus = indexed(run)
    train(run, DOCUMENTS[:16], corpus=corpus, skipped=[2], losses=lambda *_: math.nan)
    train(
        run, DOCUMENTS[20:24], corpus=indexed(run, DOCUMENTS[::-1], "b"), attempt="b", resume_step=2
    )

    def seen(step, **options):
        result = show(run, step, **options)
        return result.status, [int(piece["name"].split()[1]) for piece in result.pieces]

    assert seen(2) == ("skipped", [4, 5, 6, 7])
    assert seen(3) == ("applied", [20, 21, 22, 23])
    assert seen(3, attempt="a") == ("rolled_back", [8, 9, 10, 11])
    assert json.loads(show(run, 2).to_json())["loss"] == "nan"
    with pytest.raises(ExposureError, match=r"rolled back.*--attempt a"):
        show(run, 4)
    with pytest.raises(ExposureError, match="not run by"):
        show(run, 1, attempt="b")


def test_an_attempt_with_no_cursor_is_renumbered(run):
    train(run, DOCUMENTS[:8])
    train(run, DOCUMENTS[8:16], attempt="b", skipped=[2])
    lengths = [piece["tokens"] for piece in show(run, 4, resume_step=2).pieces]
    assert lengths == [len(document) for document in DOCUMENTS[12:16]]
    [spike] = spikes(run, resume_step=2).spikes
    assert (spike["step"], spike["documents"][0]["tokens"]) == (4, max(lengths))
    straight = train(run.with_name("straight"), DOCUMENTS[:16])
    assert diff(run, straight, resume_step_a=2).relation == "same"


def test_show_with_less_at_hand(run):
    train(run, DOCUMENTS[:4], corpus=indexed(run))
    moved = shutil.move(run.with_name("corpus"), run.with_name("moved"))
    result = show(run, 1)
    assert [(p["unit"], p["runs"]) for p in result.pieces] == [(n, None) for n in range(4)]
    assert "is gone" in result.notes[0]
    assert [t for t, _ in marked(show(run, 1, corpus=moved).pieces[2])] == DOCUMENTS[2]
    pieces = show(train(run.with_name("bare"), DOCUMENTS[:4]), 1).pieces
    assert [(p["unit"] % 2**64, p["targets"]) for p in pieces] == [
        (samples.content_hash(document), [[1, len(document)]]) for document in DOCUMENTS[:4]
    ]


def examples(run, order):
    dataset = torch.utils.data.TensorDataset(torch.zeros(9, 3))
    with Recorder(run) as rec:
        for _ in rec.wrap(torch.utils.data.DataLoader(dataset, sampler=order, batch_size=2)):
            rec.step()
    return run


def test_runs_that_are_not_tokens(run):
    a, b = examples(run, [0, 1, 2, 3]), examples(run.with_name("b"), [1, 0, 2, 7])
    assert [piece["name"].rpartition("/")[2] for piece in show(b, 2).pieces] == ["2", "7"]
    result = diff(a, b)
    assert (result.divergence["step"], result.divergence["b"]["first_row"]["row"]) == (2, 1)
    assert (result.overlap["shared"], result.overlap["jaccard"]) == (3, 0.6)
    result = diff(a, train(run.with_name("text"), DOCUMENTS[:8]))
    assert (result.relation, result.overlap) == ("unknown", None)


def wandering(rng, size):
    return np.convolve(rng.normal(0, 0.03, size), 0.95 ** np.arange(100))[:size]


@pytest.mark.parametrize(
    "noisy",
    [
        lambda loss, rng: loss + rng.normal(0, 0.05, len(loss)),
        lambda loss, rng: loss * rng.lognormal(0, 0.5, len(loss)),
        lambda loss, rng: loss + wandering(rng, len(loss)),
        lambda loss, rng: loss * np.exp(-np.arange(len(loss)) / 3) + rng.normal(1, 0.03, len(loss)),
        lambda loss, rng: rng.normal(0, 1, len(loss)),
        lambda loss, rng: loss * 0,
    ],
)
def test_a_falling_or_noisy_loss_has_no_spikes(noisy):
    for seed, size in enumerate([1, 8, 20, 21, 22, 300] * 5 + [1_000_000]):
        losses = noisy(2 + 8 * np.arange(1.0, size + 1) ** -0.4, np.random.default_rng(seed))
        assert not (score_losses(losses)[1] > THRESHOLD).any()


def test_spikes_and_their_documents(run):
    planted = {30: 6.0, 31: 9.0, 32: 5.0, 50: math.nan, 51: math.inf, 70: 6.0}
    rng = random.Random(0)
    rows = rng.choices(DOCUMENTS, k=320)

    def loss(step, rank):
        return planted[step] if rank == 1 and step in planted else rng.gauss(3, 0.02)

    train(run, rows, ranks=2, losses=loss, skipped=[10, 50], corpus=indexed(run))
    result = spikes(run)
    assert [(s["first_step"], s["step"], s["last_step"], s["kind"]) for s in result.spikes] == [
        (10, 10, 10, "skipped"),
        (30, 31, 32, "loss"),
        (50, 50, 51, "not_finite"),
        (70, 70, 70, "loss"),
    ]
    assert [spike["baseline"] for spike in result.spikes] == pytest.approx([3] * 4, abs=0.03)
    applied = Counter(tuple(row) for n, row in enumerate(rows) if n // 4 + 1 not in (10, 50))
    for spike in result.spikes[1:]:
        longest = max(chunks(rows, 4)[spike["step"] - 1][1::2], key=len)
        number = DOCUMENTS.index(longest)
        assert spike["documents"][0] == {
            **{"rank": 1, "unit": number, "name": f"doc {number}", "source": "web"},
            **{"tokens": len(longest), "times_seen": applied[tuple(longest)]},
        }
    assert [spike["step"] for spike in spikes(run, limit=2).spikes] == [31, 50]
    assert spikes(run, until_step=9).to_arrow().num_rows == 0
    assert json.loads(result.to_json())["found"] == 4
    assert "No step has a loss" in spikes(train(run.with_name("b"), rows[:8])).notes[0]


def test_the_same_data_on_other_ranks_and_micro_batches(run):
    config = {"seed": 1, "optimizer": {"name": "adam", "beta": 0.9}, "clip": math.nan}
    a = train(run, DOCUMENTS, corpus=indexed(run), config=config, losses=lambda *_: 0.1)
    config = config | {"optimizer": {"name": "adam", "beta": 0.8}}
    options = {"ranks": 2, "micro": 2, "config": config, "skipped": [7]}
    b = train(run.with_name("b"), DOCUMENTS, losses=lambda s, _: 0.1 + (s > 4), **options)
    result = diff(a, b)
    assert (result.relation, result.divergence) == ("same", None)
    firsts = {name: first and first["step"] for name, first in result.first_differences.items()}
    assert firsts == {"status": 7, "loss": 5, "lr": None, "loss_tokens": None}
    settings = {row["name"]: (row["a"], row["b"]) for row in result.settings}
    assert settings.keys() == {"world_size", "corpus_hash", "config.optimizer.beta"}
    assert settings["config.optimizer.beta"] == (0.9, 0.8)
    assert result.overlap["only_a"] == sum(map(len, DOCUMENTS[24:28]))
    assert result.to_arrow().num_rows == 5
    short = train(run.with_name("short"), DOCUMENTS[:8])
    assert (diff(short, a).relation, diff(a, short).relation) == ("a_is_prefix", "b_is_prefix")
    assert diff(a, short, until_step=2).relation == "same"


def test_divergence_and_overlap_across_indexes(run):
    rows = [*DOCUMENTS[:10], DOCUMENTS[11][:35], DOCUMENTS[10], *DOCUMENTS[16:32]]
    a = train(run, DOCUMENTS[:24], corpus=indexed(run))
    b = train(run.with_name("b"), rows, ranks=2, corpus=indexed(run, DOCUMENTS[::-1], "other"))
    result = diff(a, b)
    assert (result.relation, result.divergence["step"]) == ("diverged", 3)
    for side, (rank, row, tokens) in (("a", (0, 3, len(DOCUMENTS[11]))), ("b", (0, 1, 35))):
        first = result.divergence[side]["first_row"]
        assert (first["rank"], first["row"], first["pieces"][0]["name"]) == (rank, row, "doc 11")
        assert result.divergence[side]["tokens_not_in_other"] == tokens
    one, other = (
        {(*r[:9], i) for r in side for i in range(len(r))} for side in (DOCUMENTS[:24], rows)
    )
    assert result.overlap == {
        **{"identity": "source", "estimated": False, "shared": len(one & other)},
        **{"only_a": len(one - other), "only_b": len(other - one)},
        "jaccard": len(one & other) / len(one | other),
    }
    shutil.rmtree(run.with_name("other"))
    result = diff(a, b)
    assert (result.overlap["identity"], result.overlap["shared"]) == (
        "document",
        len(one & other) - 35,
    )
    assert "is gone" in result.notes[0]


def test_a_step_that_lacks_a_rank_is_no_divergence(run):
    a, b = train(run, DOCUMENTS[:8]), train(run.with_name("b"), DOCUMENTS[:8], ranks=2)
    for path in b.glob("*/*rank1*"):
        path.unlink()
    result = diff(a, b)
    assert (result.relation, result.uncompared_steps) == ("unknown", 2)
    assert result.overlap["estimated"]
    assert not any(result.first_differences.values())
    assert show(b, 1).notes[0] == "Only 1 of 2 ranks recorded this step."


def test_the_overlap_of_streams_is_estimated(run):
    traced, rng = workloads.traced(documents(600, 200, 400)), np.random.default_rng(0)
    sides = [workloads.reshuffled_packing(part, 512, rng) for part in (traced[:400], traced[250:])]
    paths = run, run.with_name("b")
    for path, rows in zip(paths, sides, strict=True):
        workloads.record(path, rows, eos_id=EOS)
    one, other = (set(rows.origins.ravel().tolist()) for rows in sides)
    shared = diff(*paths).overlap
    assert (shared["identity"], shared["estimated"]) == ("passage", True)
    # Some 350 edges, each of which hides 31 passages or none, give a deviation near 1.5%.
    for name, true in (("shared", one & other), ("only_a", one - other), ("only_b", other - one)):
        assert shared[name] == pytest.approx(len(true), rel=0.05)
    assert diff(run, run).overlap["jaccard"] == 1
