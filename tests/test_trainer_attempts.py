"""The Trainer adapter across checkpoints, restarts and repeated calls."""

import json

import peft
import pytest
import transformers
from helpers import codes, column
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from trainers import (
    DOCS,
    At,
    Tap,
    counts,
    expected,
    figures,
    isolated,  # noqa: F401
    llama,
    make,
    state_of,
    streamed,
    table,
    tapped,
)

from exposure.analysis import audit, sql
from exposure.errors import ExposureWarning
from exposure.integrations.transformers import track

SAVING = {"save_strategy": "steps", "save_steps": 1}
EPOCH = sum(map(len, DOCS))  # in five steps


def evals(run):
    rows = sql(run, "SELECT step, name FROM evals ORDER BY step, name").to_pylist()
    return [(row["step"], row["name"]) for row in rows]


def trained(trainer, path, resume=None, **options):
    if path is not None:
        track(trainer, path, **options)
    trainer.train(
        resume_from_checkpoint=resume and f"{trainer.args.output_dir}/checkpoint-{resume}"
    )
    return trainer


@pytest.mark.parametrize(
    ("build", "steps"),
    [
        (lambda out: make(out, max_steps=7, **SAVING), [1, 5, 6]),  # an epoch is five
        (lambda out: make(out, "packed_completion", max_steps=5, **SAVING), [2]),
        (lambda out: streamed(out, max_steps=4, **SAVING), [2]),
    ],
    ids=["table", "packed", "stream"],
)
def test_a_resumed_run_audits_as_the_uninterrupted_one(run, tmp_path, build, steps):
    weights = state_of(trained(build(tmp_path), run))[0]
    whole = audit(run)
    tokens, lost = column(run, "SELECT tokens FROM steps ORDER BY step"), 0
    for step in steps:
        assert state_of(trained(build(tmp_path), run, resume=step))[0] == weights
        result, lost = audit(run), lost + sum(tokens[step:])
        assert figures(result) == figures(whole)
        assert result.rolled_back_tokens == lost


def test_a_stream_resumed_after_its_first_pass_counts_what_was_replayed(run, tmp_path):
    first = streamed(tmp_path, max_steps=8, **SAVING)
    first.add_callback(At(6))
    track(first, run)
    before = tapped(first)
    second = streamed(tmp_path, max_steps=8, **SAVING)
    track(second, run)
    after = tapped(second, resume_from_checkpoint=True)
    assert counts(audit(run)) == expected(before.docs + after.docs, before.terms + after.terms)


def test_the_cursor_names_the_attempt_of_its_checkpoint(run, tmp_path):
    trained(make(tmp_path / "a", max_steps=3, **SAVING), run)
    first = audit(run)
    trained(make(tmp_path / "b", max_steps=4, seed=1), run)
    rerun = audit(run)
    assert (rerun.steps, rerun.rolled_back_tokens) == (4, first.D_total)

    trained(make(tmp_path / "a", max_steps=3), run, resume=2)
    assert figures(audit(run)) == figures(first)


def test_checkpoints_pass_between_tracked_and_untracked_launches(run, tmp_path):
    def launch(steps, path, resume=None):
        settings = {"restore_callback_states_from_checkpoint": True, **SAVING}
        return trained(make(tmp_path, max_steps=steps, **settings), path, resume)

    launch(2, run)
    assert launch(4, None, resume=2).state.global_step == 4
    launch(5, run, resume=4)
    assert column(run, "SELECT step FROM steps ORDER BY step") == [1, 2, 5]
    assert "ledger_gap" in codes(audit(run))


def test_a_checkpoint_with_no_cursor_resumes_at_its_global_step(run, tmp_path):
    trained(make(tmp_path, max_steps=4, **SAVING), None)
    assert "exposure" not in (tmp_path / "checkpoint-2" / "trainer_state.json").read_text()
    trained(make(tmp_path, max_steps=4), run)
    whole = audit(run)
    trained(make(tmp_path, max_steps=4), run, resume=2)
    result, lost = audit(run), column(run, "SELECT sum(tokens) FROM steps WHERE step > 2")
    assert (figures(result), [result.rolled_back_tokens]) == (figures(whole), lost)


def test_the_users_resume_step_wins_once(run, tmp_path):
    trained(make(tmp_path, max_steps=3, **SAVING), run)
    trainer = trained(make(tmp_path, max_steps=3), run, resume=2, resume_step=1, attempt="mine")
    assert audit(run).steps == 2
    trainer.train()
    assert audit(run).steps == 5


@pytest.mark.parametrize("resume", [None, 3])
def test_a_fork_continues_its_parent(run, tmp_path, resume):
    trained(make(tmp_path, max_steps=4, **SAVING), tmp_path / "parent")
    inherited = audit(tmp_path / "parent", until_step=3)
    trainer = make(tmp_path, max_steps=5 if resume else 2)
    track(trainer, run, parent=(tmp_path / "parent", 3))
    tap = tapped(trainer, resume_from_checkpoint=resume and str(tmp_path / "checkpoint-3"))
    result = audit(run)
    assert (result.steps, result.D_total) == (5, inherited.D_total + sum(map(len, tap.docs)))
    assert "ledger_gap" not in codes(result)


def test_training_the_same_weights_again_adds_to_the_run(run, tmp_path):
    trainer = trained(make(tmp_path, num_train_epochs=1, **SAVING), run, corpus=DOCS)
    trainer.train()
    twice = audit(run)
    assert (twice.steps, twice.D_total, twice.rolled_back_tokens) == (10, 2 * EPOCH, 0)

    trained(make(tmp_path, num_train_epochs=1), run, resume=2, corpus=DOCS)  # the ledger's step 7
    assert figures(audit(run)) == figures(twice)

    trained(make(tmp_path, num_train_epochs=1, parts={"model": trainer.model}), run, corpus=DOCS)
    assert audit(run).D_total == 3 * EPOCH


def test_a_new_adapter_on_the_same_frozen_base_starts_afresh(run, tmp_path):
    base = llama()
    for _ in range(2):
        model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM"))
        trained(make(tmp_path, num_train_epochs=1, parts={"model": model}), run)
        base = model.unload()
    result = audit(run)
    assert (result.D_total, result.rolled_back_tokens) == (EPOCH, EPOCH)


def test_model_init_starts_each_call_afresh(run, tmp_path):
    parts = {"model": None, "model_init": llama}
    trainer = trained(make(tmp_path, num_train_epochs=1, parts=parts), run)
    trainer.train()
    result = audit(run)
    assert (result.steps, result.D_total, result.rolled_back_tokens) == (5, EPOCH, EPOCH)


@pytest.mark.parametrize("resume", [None, 1])
def test_a_smaller_batch_size_keeps_the_updates_already_made(run, tmp_path, resume):
    def build():
        return make(tmp_path, max_steps=3, auto_find_batch_size=True, **SAVING)

    before = []
    if resume:
        first = build()
        first.add_callback(At(1))
        track(first, run)
        before = tapped(first).docs
    trainer, forwards = build(), []

    def run_out_of_memory(*_):
        forwards.append(1)
        if len(forwards) == 5:  # one update, one micro-batch, and then this one
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    trainer.model.lm_head.register_forward_hook(run_out_of_memory)
    track(trainer, run)
    docs = tapped(trainer, resume_from_checkpoint=bool(resume)).docs
    result = audit(run)
    assert (len(docs), result.steps) == (10 + 3 * (3 - bool(resume)), 4)
    assert result.multiplicity == expected(before + docs[:6] + docs[10:], 0)[2]
    assert (result.unstepped_tokens, result.rolled_back_tokens) == (sum(map(len, docs[6:10])), 0)


def test_a_crash_seals_the_ledger(run, tmp_path):
    class Crash(transformers.TrainerCallback):
        def on_substep_end(self, args, state, *_, **__):
            if state.global_step == 2:
                raise KeyboardInterrupt

    trainer = make(tmp_path, parts={"callbacks": [Crash()]})
    tracker = track(trainer, run)
    with Tap(trainer) as tap, pytest.raises(KeyboardInterrupt):
        trainer.train()
    result = audit(run)
    assert (result.steps, result.multiplicity) == (2, expected(tap.docs[:12], 0)[2])
    assert result.unstepped_tokens == sum(map(len, tap.docs[12:])) > 0
    assert (tracker.recorder, column(run, "SELECT closed FROM attempts")) == (None, [True])


def test_evaluations_before_during_and_after_training(run, tmp_path):
    sets = {"eval_dataset": {"code": table(DOCS[:2]), "web": table(DOCS[2:4])}}
    settings = {"eval_on_start": True, "eval_strategy": "epoch", "num_train_epochs": 1}
    trainer = make(tmp_path, parts=sets, **settings)
    track(trainer, run)
    trainer.evaluate(table(DOCS[:2]))
    trainer.train()
    before = audit(run)
    loss = trainer.evaluate(table(DOCS[4:6]), metric_key_prefix="test")["test_loss"]
    trainer.predict(table(DOCS[:2]))
    logged = [(0, "code"), (0, "val"), (0, "web"), (5, "code"), (5, "test"), (5, "web")]
    assert evals(run) == logged
    assert column(run, "SELECT loss FROM evals WHERE name = 'test'") == [loss]

    only_evaluates = make(tmp_path)
    track(only_evaluates, run)
    only_evaluates.evaluate()
    after = audit(run)
    assert (evals(run), figures(after)) == (logged, figures(before))
    assert (after.D_total, after.rolled_back_tokens) == (EPOCH, 0)


def test_going_back_to_the_best_model(run, tmp_path):
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss"}
    worst = {"greater_is_better": True, "eval_strategy": "steps", "eval_steps": 1}
    trainer = make(tmp_path, max_steps=3, **best, **worst, **SAVING)
    with pytest.warns(ExposureWarning, match="--until-step 1"):
        trained(trainer, run)
    trainer.evaluate(metric_key_prefix="test")
    assert evals(run) == [(1, "val"), (2, "val"), (3, "best/test"), (3, "val")]
    [lost] = column(run, "SELECT sum(tokens) FROM steps WHERE step > 1")

    trainer.args.load_best_model_at_end = False
    trainer.train()
    result = audit(run)
    assert (result.steps, result.rolled_back_tokens) == (4, lost)


def test_live_figures_reach_tensorboard(run, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "board"))
    trainer = make(tmp_path, "completion", report_to="tensorboard", logging_steps=2, **SAVING)
    trained(trainer, run)
    board, result = EventAccumulator(str(tmp_path / "board")).Reload(), audit(run)
    tokens, loss_tokens, repetition = (
        board.Scalars(f"train/exposure/{name}") for name in ("tokens", "loss_tokens", "repetition")
    )
    assert [event.step for event in tokens] == [*range(2, result.steps + 1, 2), result.steps]
    assert 0 < tokens[0].value < tokens[1].value
    assert (tokens[-1].value, loss_tokens[-1].value) == (result.D_total, result.loss_tokens)
    assert repetition[0].value < 1.5 < repetition[-1].value  # in the first epoch, and after two
    saved = json.loads((tmp_path / "checkpoint-2" / "trainer_state.json").read_text())
    assert "exposure/tokens" in saved["log_history"][0]
