"""What an update is, and what each one keeps."""

import time

import pytest
import torch
from helpers import TinyLM, column, padded_batches, real_tokens, trainable, update

from exposure import Recorder
from exposure.analysis import audit, sql
from exposure.recording import channel

BATCHES = padded_batches(6)


def test_each_step_keeps_its_rate_loss_time_and_counts(run):
    model, optimizer = trainable()
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    losses, began = [], time.time()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for number, batch in enumerate(rec.wrap(BATCHES)):
            loss = model(**batch)
            losses.append(loss.item())
            loss /= 2
            loss.backward()
            if number % 2:
                update(optimizer)
                schedule.step()
    steps = sql(run, "SELECT *, epoch(time) AS unix FROM steps ORDER BY step").to_pylist()
    assert [step["step"] for step in steps] == [1, 2, 3]
    assert began <= steps[0]["unix"] <= steps[2]["unix"] <= time.time()
    assert steps[2]["seconds"] == pytest.approx(steps[2]["unix"] - steps[1]["unix"], abs=1e-5)
    for number, step in enumerate(steps):
        pair = BATCHES[2 * number : 2 * number + 2]
        assert step["lr"] == 0.1 * 0.5**number
        assert step["loss"] == pytest.approx(sum(losses[2 * number : 2 * number + 2]) / 2)
        assert (step["micro_batches"], step["sequences"]) == (2, 8)
        assert (step["tokens"], step["loss_tokens"]) == (real_tokens(pair), real_tokens(pair) - 8)
        assert step["padding_tokens"] == sum(int((b["attention_mask"] == 0).sum()) for b in pair)


@pytest.mark.parametrize("before", [True, False])
def test_step_beside_the_optimizer_adds_the_loss_and_is_no_second_step(run, before):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for number, batch in enumerate(rec.wrap(BATCHES)):
            model(**batch).backward()
            if before:
                rec.step(loss=torch.tensor(float(number)))
            update(optimizer)
            if not before:
                time.sleep(1.0 if number == 1 else 0)  # longer than the worker sleeps
                rec.step(loss=number)
    assert column(run, "SELECT [loss, lr] FROM steps ORDER BY step") == [[n, 0.1] for n in range(6)]


def test_two_optimizers_and_a_subclass_make_one_step(run):
    class Wrapping(torch.optim.SGD):
        def step(self):
            return super().step()

    model, _ = trainable()
    optimizers = [Wrapping(model.embed.parameters()), torch.optim.AdamW(model.head.parameters())]
    with Recorder(run, model=model, optimizer=optimizers) as rec:
        for batch in rec.wrap(BATCHES):
            model(**batch).backward()
            for optimizer in optimizers:
                update(optimizer)
    result = audit(run)
    assert (result.steps, result.D_total, result.findings) == (6, real_tokens(BATCHES), [])


def test_a_closure_run_many_times_counts_its_batch_once(run):
    model = TinyLM()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for batch in rec.wrap(BATCHES):

            def closure(batch=batch):
                optimizer.zero_grad()
                loss = model(**batch)
                loss.backward()
                return loss

            optimizer.step(closure)
    assert audit(run).multiplicity == {1: real_tokens(BATCHES)}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("told", [False, True])
def test_an_overflow_keeps_its_batch_out_of_the_model(run, fused, told):
    model = TinyLM()
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu")
    with Recorder(run, model=model, optimizer=optimizer, scaler=scaler if told else None) as rec:
        for number, batch in enumerate(rec.wrap(BATCHES)):
            scaler.scale(model(**batch) * (torch.inf if number == 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    result, lost = audit(run), real_tokens(BATCHES[2:3])
    assert (result.steps, result.D_total) == (5, real_tokens(BATCHES) - lost)
    seen_as_skip = fused or told
    assert (result.skipped_tokens, result.unstepped_tokens) == (
        (lost, 0) if seen_as_skip else (0, lost)
    )


def test_a_step_skipped_by_hand_takes_its_number(run):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for number, batch in enumerate(rec.wrap(BATCHES[:3])):
            model(**batch).backward()
            if number == 1:
                optimizer.zero_grad()
                rec.step(skipped=True)
            else:
                update(optimizer)
    assert column(run, "SELECT step FROM steps ORDER BY step") == [1, 3]
    assert audit(run).skipped_tokens == real_tokens(BATCHES[1:2])


def test_evals_and_passes(run):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        rec.log_eval(9.0)
        for _ in range(2):
            for batch in rec.wrap(BATCHES[:2]):
                model(**batch).backward()
                update(optimizer)
            list(rec.wrap(BATCHES[2:]))
            rec.log_eval(torch.tensor(2.5), name="code")
    evals = sql(run, "SELECT step, name, loss FROM evals ORDER BY step").to_pydict()
    assert evals == {"step": [0, 2, 4], "name": ["val", "code", "code"], "loss": [9, 2.5, 2.5]}
    assert column(run, "SELECT pass_index FROM steps ORDER BY step") == [0, 0, 1, 1]


def test_a_full_queue_blocks_drops_nothing_and_is_reported(run, monkeypatch):
    monkeypatch.setattr(channel, "BLOCK_VALUES", 64)
    with Recorder(run, identity="document") as rec:
        for number in range(200):
            if number == 5:
                rec._intake.channel.send(time.sleep, 0.2)
            rec.observe(torch.arange(48).reshape(2, 24) + 48 * number)
            rec.step()
    result = audit(run)
    assert result.multiplicity == {1: 200 * 48}
    assert [f["code"] for f in result.findings if f.get("seconds")] == ["recorder_wait"]
