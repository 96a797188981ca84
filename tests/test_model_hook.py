"""With `model=`, what counts is what a backward pass reached."""

import copy
import io

import pytest
import torch
from helpers import (
    MASK,
    TinyLM,
    codes,
    collate,
    column,
    documents,
    padded_batches,
    real_tokens,
    record,
    trainable,
    update,
)
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from exposure import ExposureWarning, Recorder
from exposure.analysis import audit

BATCHES = padded_batches(8)
HELD_OUT = padded_batches(3, seed=1)
SEGMENTS = "SELECT [step, hash, length] FROM segments ORDER BY step, micro_batch, row"


def moved(batch):
    """Like .to(device): equal values in other memory."""
    return {name: value.clone() for name, value in batch.items()}


def call_with_labels(model, batch):
    return model(**batch)


def call_on_copy(model, batch):
    return model(**moved(batch))


def call_without_labels(model, batch):
    return model(batch["input_ids"].clone()).square().mean()


CALLS = [call_with_labels, call_on_copy, call_without_labels]


def assert_trained_on(run, batches):
    reference = run.parent / "reference"
    expected, result = record(reference, batches), audit(run)
    assert column(run, SEGMENTS) == column(reference, SEGMENTS)
    assert (result.D_total, result.loss_tokens) == (real_tokens(batches), expected.loss_tokens)
    assert (result.unstepped_tokens, result.findings) == (0, [])


@pytest.mark.parametrize("call", CALLS)
def test_batches_fetched_and_skipped_are_not_counted(run, call):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for number, batch in enumerate(rec.wrap(BATCHES)):
            if number == 7:
                break
            if number not in (0, 1, 4):
                call(model, batch).backward()
                update(optimizer)
    assert_trained_on(run, [BATCHES[n] for n in (2, 3, 5, 6)])


@pytest.mark.parametrize("call", CALLS)
def test_a_loop_that_fetches_one_ahead(run, call):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        batches = iter(rec.wrap(BATCHES))
        upcoming = next(batches)
        for _ in range(5):
            batch, upcoming = upcoming, next(batches)
            call(model, batch).backward()
            update(optimizer)
    assert_trained_on(run, BATCHES[:5])


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("how", ["no_grad", "inference_mode", "eval_with_gradients"])
def test_evaluation_is_not_counted_even_on_training_batches(run, call, how):
    model, optimizer = trainable()
    context = getattr(torch, how, torch.enable_grad)
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for batch in rec.wrap(BATCHES):
            loss = call(model.train(), batch)
            with context():
                for other in rec.wrap([*HELD_OUT, BATCHES[0]]):
                    call(model.eval(), other)
            loss.backward()
            update(optimizer)
    assert_trained_on(run, BATCHES)


def test_training_in_eval_mode_counts_and_wrap_is_not_needed(run):
    model, optimizer = trainable()
    with Recorder(run, model=model.eval(), optimizer=optimizer):
        for batch in BATCHES:
            model(batch["input_ids"], batch["attention_mask"], batch["labels"]).backward()
            update(optimizer)
    assert_trained_on(run, BATCHES)


@pytest.mark.parametrize("wrapped", [True, False])
def test_two_forwards_over_one_batch_count_once(run, wrapped):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for batch in rec.wrap(BATCHES) if wrapped else BATCHES:
            second = moved(batch) if wrapped else batch
            (model(**batch) + model(**second)).backward()
            update(optimizer)
    assert_trained_on(run, BATCHES)


@pytest.mark.parametrize("call", CALLS)
def test_a_batch_that_the_loader_repeats_counts_each_time(run, call):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for batch in list(rec.wrap([BATCHES[0]] * 3)):
            call(model, batch).backward()
        update(optimizer)
    assert audit(run).multiplicity == {3: real_tokens(BATCHES[:1])}


def test_one_fetch_used_for_several_updates_counts_in_each(run):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        batch = next(iter(rec.wrap(BATCHES)))
        for _ in range(4):
            call_without_labels(model, batch).backward()
            update(optimizer)
    assert_trained_on(run, [BATCHES[0]] * 4)


def test_a_batch_split_into_micro_batches(run):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for batch in rec.wrap(BATCHES):
            for ids in batch["input_ids"].chunk(2):
                model(ids.clone()).mean().backward()
            update(optimizer)
    assert_trained_on(run, BATCHES)


def test_windows_shifted_in_the_loop_count_their_inputs(run):
    model, optimizer = trainable()
    windows = torch.arange(4, 37).unfold(0, 9, 8)
    batch = {"input_ids": windows, "spans": [[("text", 8 * n, 8 * n + 9)] for n in range(4)]}
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for item in rec.wrap([batch]):
            model(item["input_ids"][:, :-1]).mean().backward()
            update(optimizer)
    result = audit(run)
    assert (result.D_total, result.loss_tokens, result.multiplicity) == (32, 32, {1: 32})
    assert column(run, "SELECT [start, stop] FROM coverage", basis="loss") == [[1, 33]]


def test_rows_truncated_in_the_loop_lose_their_labels_too(run):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for batch in rec.wrap(BATCHES):
            model(batch["input_ids"][:, :8]).square().mean().backward()
            update(optimizer)
    result = audit(run)
    assert result.loss_tokens == sum(int((b["labels"][:, 1:8] >= 0).sum()) for b in BATCHES)
    assert "labels_truncated" in codes(result, "info")


def test_labels_made_in_the_loop_override_the_loaders(run):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for batch in rec.wrap(BATCHES):
            labels = batch["labels"].clone()
            labels[:, :3] = -100
            model(batch["input_ids"], labels=labels).backward()
            update(optimizer)
    assert audit(run).loss_tokens == real_tokens(BATCHES) - 3 * 4 * len(BATCHES)


def test_tokens_altered_in_the_loop_are_not_passed_off_as_unique(run):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for epoch in range(4):
            for batch in rec.wrap(BATCHES):
                ids = batch["input_ids"].clone()
                ids[:, epoch] = MASK
                model(ids, batch["attention_mask"]).mean().backward()
                update(optimizer)
    result = audit(run)
    assert result.D_unique_low <= real_tokens(BATCHES) <= result.D_unique_high
    assert "unmatched_forward" in codes(result, "warning")


def test_a_forward_over_embeddings_takes_its_tokens_from_the_loader(run):
    model, optimizer = trainable()
    with Recorder(run, model=model.head, optimizer=optimizer) as rec:
        for batch in rec.wrap(BATCHES):
            model.head(model.embed(batch["input_ids"])).mean().backward()
            update(optimizer)
    assert_trained_on(run, BATCHES)


@pytest.mark.parametrize("owner", ["optimizer", "model"])
def test_gradients_thrown_away_are_not_in_the_model(run, owner):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for number, batch in enumerate(rec.wrap(BATCHES)):
            loss = model(**batch)
            if number == 1:
                continue
            {"optimizer": optimizer, "model": model}[owner].zero_grad()
            loss.backward()
            if number != 4:
                optimizer.step()
    result = audit(run)
    lost = real_tokens([BATCHES[1], BATCHES[4]])
    assert (result.D_total, result.unstepped_tokens) == (real_tokens(BATCHES) - lost, lost)


@pytest.mark.parametrize("with_model", [True, False])
@pytest.mark.parametrize("observe_first", [True, False])
def test_calling_observe_turns_automatic_observation_off(run, with_model, observe_first):
    model, optimizer = trainable()
    with Recorder(run, model=model if with_model else None, optimizer=optimizer) as rec:
        for batch in rec.wrap(BATCHES):
            if observe_first:
                rec.observe(batch)
            model(**batch).backward()
            if not observe_first:
                rec.observe(batch)
            update(optimizer)
    assert_trained_on(run, BATCHES)


def test_without_a_model_yielded_means_trained_and_the_audit_says_so(run):
    with Recorder(run) as rec:
        for _ in rec.wrap(BATCHES):
            rec.step()
    result = audit(run)
    assert (result.D_total, codes(result)) == (real_tokens(BATCHES), {"yielded_means_trained"})


def test_updates_with_no_batch_are_reported_loudly(run):
    model, optimizer = trainable()
    rec = Recorder(run, model=model, optimizer=optimizer)
    model.forward(**BATCHES[0]).backward()
    update(optimizer)
    with pytest.warns(ExposureWarning, match="saw no batch"):
        rec.close()
    assert [f["cause"] for f in audit(run).findings] == ["blind_steps"]


@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpointing_counts_once(run, reentrant):
    model, optimizer = trainable()
    anchor = torch.ones((), requires_grad=True)
    with Recorder(run, model=model, optimizer=optimizer):
        for batch in BATCHES:
            checkpoint(
                lambda a, b=batch: a * model(**b), anchor, use_reentrant=reentrant
            ).backward()
            update(optimizer)
    assert_trained_on(run, BATCHES)


def test_copies_of_the_model_record_nothing(run):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer):
        saved = io.BytesIO()
        torch.save(model, saved)
        twin = copy.deepcopy(model)
        for batch in BATCHES:
            model(**batch).backward()
            twin(**HELD_OUT[0]).backward()
            twin.zero_grad()
            assert twin.head.weight.grad is None
            assert model.head.weight.grad is not None
            update(optimizer)
    assert_trained_on(run, BATCHES)


def test_closing_removes_every_hook(run):
    model, optimizer = trainable()
    before = set(vars(model)), set(vars(optimizer))
    Recorder(run, model=model, optimizer=optimizer).close()
    assert (set(vars(model)), set(vars(optimizer))) == before
    assert not model._forward_hooks
    assert not optimizer._optimizer_step_post_hooks


@pytest.mark.parametrize("hooked", ["wrapper", "inner"])
def test_a_compiled_model_is_compiled_once(run, hooked):
    graphs = []
    model, optimizer = trainable()
    compiled = torch.compile(model, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)
    batches = [collate(documents(4, seed=seed), width=32) for seed in range(20)]
    torch.compiler.reset()
    with Recorder(
        run, model=compiled if hooked == "wrapper" else model, optimizer=optimizer
    ) as rec:
        for batch in rec.wrap(batches):
            compiled(**batch).backward()
            update(optimizer)
    assert len(graphs) == 1
    assert_trained_on(run, batches)


def test_an_averaged_copy_counts_nothing(run):
    model, optimizer = trainable()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9))
        for batch in rec.wrap(BATCHES):
            (model(**batch) + average(**batch)).backward()
            update(optimizer)
            average.update_parameters(model)
    assert_trained_on(run, BATCHES)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_weights_and_random_state_are_bit_identical(run, workers, persistent):
    def train(recorded):
        torch.manual_seed(0)
        model = TinyLM(dropout=0.3)
        optimizer = torch.optim.AdamW(model.parameters())
        loader = DataLoader(
            documents(40),
            batch_size=4,
            shuffle=True,
            collate_fn=collate,
            num_workers=workers,
            persistent_workers=persistent,
        )
        rec = Recorder(run, model=model, optimizer=optimizer) if recorded else None
        for _ in range(3):
            for number, batch in enumerate(rec.wrap(loader) if rec else loader):
                model(**batch).backward()
                if number % 2:
                    update(optimizer)
        if rec:
            rec.close()
        return [p.detach().numpy().tobytes() for p in model.parameters()], torch.rand(4).tolist()

    assert train(recorded=True) == train(recorded=False)
    assert audit(run).multiplicity == {3: sum(map(len, documents(40)))}
