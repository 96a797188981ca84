"""Run tables from ledgers. Each step trains on ten tokens of one unit, so counts are known."""

import itertools
import json
import re
import shutil
import warnings

import pyarrow.parquet as pq
import pytest
import torch
from helpers import (
    EOS,
    REPOSITORY,
    cli,
    collate,
    documents,
    padded_batches,
    real_tokens,
    trainable,
    update,
)

from exposure import Corpus, ExposureError, Recorder, analysis
from exposure.analysis.tables import settings
from exposure.analysis.tables.pooling import KINDS
from exposure.analysis.tables.reading import read_table
from exposure.analysis.tables.stored import SCHEMA
from exposure.cli.indexing import run_index

JOINT = ("N", "D_unique", "D_total", "loss")


def train(path, units, evals=None, close=True, **options):
    """`evals` maps a count of this launch's steps to the held-out loss after them."""
    rec = Recorder(path, **{"n_params": 1000} | options)
    for count, unit in enumerate(units, 1):
        rec.observe(torch.arange(10)[None], spans=[[(unit, 0, 10)]])
        rec.step(loss=1 / count)
        if loss := ({len(units): 3.0} if evals is None else evals).get(count):
            rec.log_eval(loss)
    rec.state_dict()
    if close:
        rec.close()
    return path if close else rec


def table(*arguments, **options):
    """The rows, and the notes."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = analysis.runs(*arguments, **options).to_pylist()
    return rows, " ".join(str(note.message) for note in caught)


def row(*arguments, **options):
    (only,), _ = table(*arguments, **options)
    return only


def picked(found, *names):
    return tuple(found[name] for name in names)


def partition(rows):
    groups = {}
    for found in rows:
        groups.setdefault(found["group"], set()).add(found["run"].rpartition("/")[2])
    return sorted(map(sorted, groups.values()))


@pytest.fixture(scope="module")
def overfitted(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "a"
    config = {"seed": 7, "model": {"vocab_size": 500}}
    return train(path, [0, 1, 2, 0, 1, 0], {2: 3.5, 4: 3.0, 6: 3.25}, config=config)


def test_a_row_holds_the_counts_at_the_step_of_its_loss(overfitted):
    final, best, training = (row(overfitted, loss=kind) for kind in ("final", "best", "train"))
    counts = ("loss", "step", "D_total", "D_unique", "epochs", "C", "multiplicity")
    assert picked(final, *counts) == (3.25, 6, 60, 30, 2, 360_000, [(1, 10), (2, 10), (3, 10)])
    assert picked(best, *counts) == (3.0, 4, 40, 30, 4 / 3, 240_000, [(1, 20), (2, 10)])
    assert picked(training, "loss", "D_total") == (pytest.approx(1 / 6), 60)
    for found in (final, best, training):
        assert picked(found, "best_loss", "best_D_total", "final_loss") == (3.0, 40, 3.25)
        assert picked(found, "N", "seed", "vocab_size", "group") == (1000, 7, 500, final["group"])
    assert final["kish_support"] == pytest.approx(36 / 14)
    assert picked(final, "identity", "D_unique_low", "D_unique_high") == ("source", 30, 30)


def test_a_checkpoint_and_an_early_evaluation_are_flagged(overfitted):
    (found,), notes = table(overfitted, until_step=5)
    assert picked(found, "loss", "step", "last_step", "D_total") == (3.0, 4, 5, 40)
    assert {"mid_schedule", "early_eval"} <= set(found["flags"].split())
    assert "middle of a schedule" in notes


def test_a_run_that_is_going_or_stopped_short_is_flagged(tmp_path):
    with train(tmp_path / "going", [0, 1], close=False):
        assert row(tmp_path / "going")["flags"] == "unfinished"
    assert (
        row(train(tmp_path / "short", [0, 1], config={"max_steps": 3}))["flags"] == "mid_schedule"
    )
    assert row(train(tmp_path / "whole", [0, 1], config={"max_steps": 2}))["flags"] is None


def test_rolled_back_steps_and_their_losses_are_left_out(run):
    train(run, [0, 1, 2, 3], {2: 3.5, 4: 1.0})
    train(run, [0, 4, 5], {3: 3.0}, resume_step=2)
    assert picked(row(run), "D_total", "D_unique", "best_loss", "best_step") == (50, 40, 3.0, 5)


def test_a_diverged_run_has_a_best_loss_but_no_final_one(run):
    train(run, [0, 1], {1: 3.0, 2: float("nan")})
    assert picked(row(run), "loss", "best_loss", "flags") == (None, 3.0, "diverged")


def test_inserted_tokens_do_not_pass_for_repeats(run):
    with Recorder(run, n_params=10, active_params=4) as rec:
        for unit in (0, 1, 0, 1):
            rec.observe(torch.arange(10)[None], spans=[[(None, 0, 2), (unit, 0, 8)]])
            rec.step()
        rec.log_eval(2.0)
    assert picked(row(run), "D_total", "D_unique", "epochs", "C") == (40, 20, 2, 6 * 4 * 40)
    assert read_table(run, need=["multiplicity"]).columns["multiplicity"][0] == {2: 20}


def test_a_real_model(tmp_path):
    model, optimizer = trainable()
    batches = padded_batches(3)
    with Recorder(tmp_path / "a", model=model, optimizer=optimizer, flops_per_token=5.0) as rec:
        for batch in rec.wrap(batches * 2):
            model(**batch).backward()
            update(optimizer)
        rec.log_eval(2.5)
    tokens = real_tokens(batches)
    found = picked(row(tmp_path / "a"), "N", "D_unique", "D_total", "C", "identity", "vocab_size")
    assert found == (8500, tokens, 2 * tokens, 10 * tokens, "document", None)


def test_training_loss_is_never_fitted_unasked(run):
    train(run, [0, 1], {})
    with pytest.raises(ExposureError, match=r"loss is missing.*--loss train"):
        read_table(run, need=JOINT)
    asked = read_table(run, need=JOINT, loss="train")
    assert asked.columns["loss"].tolist() == [0.5]
    assert "training loss" in " ".join(asked.notes)


def test_one_of_several_held_out_losses_must_be_chosen(run):
    for rank in range(2):
        with train(run, [rank], {1: 3.0}, close=False, rank=rank, world_size=2, attempt="a") as rec:
            rec.log_eval(1.0 + rank, "code")
    with pytest.raises(ExposureError, match=r"code, val\. Pass --eval"):
        analysis.runs(run)
    with pytest.raises(ExposureError, match="no held-out loss named 'web'"):
        analysis.runs(run, eval="web")
    assert picked(row(run, eval="code"), "loss", "flags", "D_total") == (1.5, "evals_disagree", 20)


def test_seeds_and_forks_stay_together_and_experiments_apart(tmp_path):
    def config(seed, lr=0.1):
        return {"config": {"seed": seed, "lr": lr, "io": {"output_dir": f"out/{seed}"}}}

    parent = train(tmp_path / "seed1", range(4), **config(1))
    train(tmp_path / "seed2", range(4, 8), **config(2))
    fork = train(tmp_path / "deep" / "fork", [9], parent=(parent, 2), config={"cooldown": 1})
    train(tmp_path / "deep" / "grandchild", [10, 11], parent=(fork, 3), config={"cooldown": 2})
    train(tmp_path / "faster", range(4), **config(1, lr=0.2))
    train(tmp_path / "larger", range(4), n_params=2000, **config(1))
    train(tmp_path / "longer", range(8), {7: 3.0}, **config(1))
    train(tmp_path / "longest", range(12), **config(1))
    train(tmp_path / "repeated", [0, 1] * 2, **config(1))
    rows, _ = table([tmp_path, parent])
    family = ["fork", "grandchild", "seed1", "seed2"]
    assert partition(rows) == [
        ["faster"],
        family,
        ["larger"],
        ["longer"],
        ["longest"],
        ["repeated"],
    ]
    assert [found["D_total"] for found in rows[:2]] == [30, 50]

    table(parent, tmp_path / "parent.csv")
    shutil.rmtree(parent)
    table(fork, tmp_path / "fork.parquet")
    apart = [tmp_path / "parent.csv", tmp_path / "longer", tmp_path / "fork.parquet"]
    assert read_table(apart, need=JOINT).groups.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("keys", "is_shared"),
    [
        *[(key, True) for key in ("per_device_train_batch_size", "output_dim", "train_file")],
        *[(key, False) for key in ("data_seed", "runName", "out", "name", "wandb.project")],
        *[(key, False) for key in ("trainer.output_dir", "cache_dir", "run.id", "local_rank")],
        *[
            (key, True)
            for key in ("lr", "data_dir", "model.name", "run.lr", "lora_rank", "dropout")
        ],
    ],
)
def test_which_settings_seeds_must_share(keys, is_shared):
    config = 1
    for key in reversed(keys.split(".")):
        config = {key: config}
    assert bool(settings.recipe(config)) == is_shared


def with_a_gap(path):
    return train(path, [0], resume_step=3)


def by_document(path):
    with Recorder(path, n_params=10) as rec:
        rec.observe(padded_batches(1)[0])
        rec.step()
        rec.log_eval(3.0)


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (with_a_gap, "gaps"),
        (by_document, "mixed-identity"),
        (lambda path: train(path, [0], config={"tokenizer": "other"}), "mixed-tokenizer"),
        (lambda path: train(path, [0], config={"vocab_size": 9}), "mixed-tokenizer"),
        (lambda path: train(path, [0], config={"heldout": "other"}), "mixed-heldout"),
    ],
)
def test_runs_that_do_not_belong_together_are_not_pooled_silently(tmp_path, make, kind):
    ledgers, saved = tmp_path / "runs", tmp_path / "table.csv"
    train(ledgers / "good", [0], config={"tokenizer": "gpt2", "heldout": "c4", "vocab_size": 7})
    make(ledgers / "odd")
    refusal = rf"odd.*--allow {kind} "
    with pytest.raises(ExposureError, match=refusal):
        analysis.runs(ledgers, saved)
    assert not saved.exists()
    assert "allowed" in table(ledgers, saved, allow=kind)[1]
    for source in (ledgers, saved):
        with pytest.raises(ExposureError, match=refusal):
            read_table(source, need=JOINT)
    assert "allowed" in " ".join(read_table(saved, need=JOINT, allow=[kind]).notes)
    assert len(read_table(saved, need=JOINT, where="run LIKE '%good'")) == 1


def test_estimates_need_the_option_once(tmp_path):
    texts = documents(40, 70, 90)
    stream = torch.tensor([token for text in texts for token in text][:3000]).view(-1, 300)
    corpus = Corpus.build(texts[:36], tmp_path / "corpus", eos_id=EOS)
    for kind, batch, options in (
        ("passage", stream, {"eos_id": EOS}),
        ("unexplained", collate(texts), {"corpus": corpus}),
    ):
        with Recorder(tmp_path / kind, n_params=10, **options) as rec:
            for _ in range(2):
                rec.observe(batch)
                rec.step()
            rec.log_eval(3.0)
        with pytest.raises(ExposureError, match=f"--allow {kind} "):
            read_table(tmp_path / kind, need=JOINT)
        found = row(tmp_path / kind, tmp_path / "table.csv", allow=kind)
        assert found["D_unique"] == pytest.approx(found["D_total"] / 2, rel=0.03)
        assert found["D_unique_low"] <= found["D_unique"] <= found["D_unique_high"]
        again = read_table(tmp_path / "table.csv", need=[*JOINT, "multiplicity"])
        assert "allowed" in " ".join(again.notes)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_table_reads_back_the_same(overfitted, tmp_path, monkeypatch, ending):
    monkeypatch.chdir(tmp_path)
    name = shutil.copytree(overfitted, '=1+1;"x",[y]')
    table(name, saved := f"it's [a] table*.{ending}")
    need = [*JOINT, "C", "multiplicity"]
    direct, again = read_table(name, need=need), read_table(saved, need=need)
    assert {key: column.tolist() for key, column in again.columns.items()} == {
        key: column.tolist() for key, column in direct.columns.items()
    }
    assert (again.names, again.vocab_size) == ([name], 500)
    assert again.columns["multiplicity"][0] == {1: 10, 2: 10, 3: 10}
    assert ending != "csv" or "\"'=1+1" in (tmp_path / saved).read_text()
    with pytest.raises(ExposureError, match="another step than the token counts"):
        read_table(saved, need=JOINT, columns={"loss": "best_loss"})
    with pytest.raises(ExposureError, match="write the table again"):
        read_table(saved, need=JOINT, loss="best")
    assert len(read_table(saved, need=JOINT, loss="final")) == 1


def test_only_an_earlier_table_is_replaced_unasked(overfitted, tmp_path):
    (mine := tmp_path / "mine.csv").write_text("run,N\na,1\n")
    with pytest.raises(ExposureError, match="--overwrite"):
        analysis.runs(overfitted, mine)
    assert mine.read_text() == "run,N\na,1\n"
    table(overfitted, mine, overwrite=True)
    table(overfitted, mine, loss="best")
    assert read_table(mine, need=JOINT).columns["loss"].tolist() == [3.0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "table.xlsx"}, "names no format"),
        ({"loss": "last"}, "final, best or train"),
        ({"allow": "all"}, "Choose from passage"),
        ({"resume_step": {"typo": 3}}, "'typo' is not an attempt"),
        ({"paths": []}, "No ledger"),
        ({"paths": "nowhere"}, "does not exist"),
    ],
)
def test_bad_options(overfitted, options, message):
    with pytest.raises(ExposureError, match=message):
        analysis.runs(**{"paths": overfitted} | options)


def test_a_fit_from_ledgers_recovers_the_law_behind_their_losses(tmp_path):
    for size, steps in itertools.product((1000, 8000, 64000), (1, 4)):
        loss = 1.5 + 20 / size**0.3 + 4 / (10 * steps) ** 0.5
        train(tmp_path / f"{size}-{steps}", range(steps), {steps: loss}, n_params=size)
    fit = analysis.fit(tmp_path, "chinchilla", fix={"beta": 0.5}, bootstrap=0)
    truth = {"E": 1.5, "A": 20, "alpha": 0.3, "B": 4, "beta": 0.5}
    assert fit.params == pytest.approx(truth, rel=1e-4)
    assert fit.source["groups"] == 6


def test_the_vocabulary_comes_from_the_corpus(tmp_path):
    text = "Every byte is a token, so there are 256 of them in all. " * 2
    (tmp_path / "text.txt").write_text(text)
    run_index([str(tmp_path / "text.txt")], tmp_path / "corpus", True, tokenizer="bytes")
    with Recorder(tmp_path / "a", corpus=tmp_path / "corpus") as rec:
        rec.observe(torch.tensor([list(text.encode())]))
        rec.step()
    (found,), _ = table(tmp_path)
    assert picked(found, "vocab_size", "D_unique", "N", "C") == (256, len(text), None, None)


def test_every_column_and_allowance_is_documented():
    text = (REPOSITORY / "docs" / "run-tables.md").read_text(encoding="utf-8")
    assert not {*SCHEMA.names, *KINDS} - set(re.findall(r"`([\w-]+)`", text))


def test_the_command(overfitted, tmp_path):
    done = cli("runs", overfitted.parent, "-o", tmp_path / "t.parquet", "--loss", "best", "--json")
    (found,) = json.loads(done.stdout)
    assert picked(found, "loss", "D_total", "multiplicity") == (3.0, 40, {"1": 20, "2": 10})
    assert pq.read_table(tmp_path / "t.parquet")["loss"].to_pylist() == [3.0]
    header, _, line = cli("runs", overfitted).stdout.splitlines()
    assert dict(zip(header.split(), line.split(), strict=True))["loss"] == "3.25"
