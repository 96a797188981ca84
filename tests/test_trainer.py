"""What the Trainer adapter counts, against a tap on what the loss saw."""

import datasets
import peft
import pytest
import torch
import transformers
from helpers import EOS, PAD, codes, column
from trainers import (
    DOCS,
    MODES,
    counts,
    expected,
    isolated,  # noqa: F401
    llama,
    make,
    state_of,
    stopped_early,
    table,
    tapped,
    tokenizer,
)

from exposure.analysis import audit, sql
from exposure.errors import ExposureWarning
from exposure.integrations.transformers import track

TWO_EPOCHS = expected(2 * DOCS, 2 * sum(len(doc) - 1 for doc in DOCS))


@pytest.mark.parametrize("mode", MODES)
def test_counts_equal_what_the_loss_saw(run, tmp_path, mode):
    trainer = stopped_early(tmp_path, mode, logging_steps=1)
    track(trainer, run)
    tap = tapped(trainer)

    result, history = audit(run), trainer.state.log_history
    assert counts(result) == expected(tap.docs, tap.terms)
    assert len(result.multiplicity) > 1
    assert result.steps == trainer.state.global_step == 8 < trainer.state.max_steps
    assert (result.identity, codes(result, "warning", "error")) == ("document", set())
    model = result.manifest["model"]
    assert (model["n_params"], model["eos_id"]) == (llama().num_parameters(), EOS)
    assert model["pad_id"] == (PAD if mode == "trainer" else EOS)
    for name, key in (("loss", "loss"), ("lr", "learning_rate")):
        logged = [entry[key] for entry in history if key in entry]
        assert column(run, f"SELECT {name} FROM steps ORDER BY step") == pytest.approx(logged)
    assert sql(run, "SELECT step, name, loss FROM evals ORDER BY step").to_pylist() == [
        {"step": entry["step"], "name": "val", "loss": entry["eval_loss"]}
        for entry in history
        if "eval_loss" in entry
    ]


def test_a_packed_stream(run, tmp_path):
    parts = {"train_dataset": table().to_iterable_dataset()}
    trainer = make(tmp_path, "packing", parts=parts, max_steps=5)
    track(trainer, run)
    tap = tapped(trainer)
    assert counts(audit(run)) == expected(tap.docs, tap.terms)


def test_wrapped_packing_is_aligned_to_a_corpus(run, tmp_path):
    trainer = make(tmp_path, "packing", packing_strategy="wrapped")
    track(trainer, run, corpus=DOCS)
    tap = tapped(trainer, docs=None)
    result = audit(run)
    assert counts(result) == expected(2 * DOCS, tap.terms)
    assert result.identity == "source"


def test_a_lone_eos_is_told_from_one_slot_of_padding(run, tmp_path):
    docs = [[*range(10, 16), EOS], [EOS], [*range(20, 26), EOS]]
    rows = datasets.Dataset.from_dict(
        {"input_ids": [docs[0] + docs[1], docs[2]], "seq_lengths": [[7, 1], [7]]}
    )
    settings = {"dataset_kwargs": {"skip_prepare_dataset": True}, "dataloader_num_workers": 1}
    trainer = make(tmp_path, "packing", parts={"train_dataset": rows}, **settings)
    track(trainer, run)
    batch = next(iter(trainer.get_train_dataloader()))
    assert batch.keys() == trainer.data_collator(list(rows)).keys()
    assert all(torch.equal(*batch[name][:, -2:]) for name in ("input_ids", "position_ids"))
    trainer.train()
    result = audit(run)
    assert (counts(result), result.padding_tokens) == (expected(2 * docs, 24), 2)


@pytest.mark.parametrize("mode", ["trainer", "packing"])
def test_documents_that_begin_with_the_pad_id(run, tmp_path, mode):
    docs = [[EOS, *doc] for doc in DOCS]  # GPT-2 has one id for BOS, EOS and padding
    parts = {"train_dataset": table(docs), "processing_class": tokenizer(pad=EOS)}
    if mode == "trainer":
        parts["data_collator"] = transformers.DataCollatorWithFlattening(position_ids_start=2)
    trainer = make(tmp_path, mode, parts=parts)
    track(trainer, run)
    tap = tapped(trainer, docs)
    assert counts(audit(run)) == expected(2 * docs, tap.terms)


def test_flattened_rows_with_no_boundaries_are_not_taken_for_examples(run, tmp_path):
    collator = transformers.DataCollatorWithFlattening(return_position_ids=False)
    trainer = make(tmp_path, parts={"data_collator": collator})
    track(trainer, run)
    trainer.train()
    result = audit(run)
    assert (result.identity, result.D_total) == ("passage", TWO_EPOCHS[0])
    assert result.D_unique_low <= sum(TWO_EPOCHS[2].values()) <= result.D_unique_high


@pytest.mark.parametrize("field", ["shift_labels", "labels"])
def test_labels_that_are_already_shifted(run, tmp_path, field):
    windows = torch.arange(5, 49).reshape(4, 11)
    rows = [{"input_ids": row[:-1], "labels": row[:-1], field: row[1:]} for row in windows]
    parts = {"train_dataset": rows, "data_collator": transformers.default_data_collator}
    trainer = make(tmp_path, parts=parts, remove_unused_columns=False)
    track(trainer, run)
    terms = tapped(trainer, docs=None).terms
    assert audit(run).loss_tokens == terms == 8 * (9 if field == "labels" else 10)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("mode", ["trainer", "packed_completion"])
def test_label_smoothing_and_the_second_forward(run, tmp_path, mode):
    trainer, terms = make(tmp_path, mode, label_smoothing_factor=0.1), []
    smoother = trainer.label_smoother

    def smoothed(output, labels, **options):
        output.logits.register_hook(lambda grad: terms.append(int(grad.any(-1).sum())))
        return smoother(output, labels, **options)

    trainer.label_smoother = smoothed
    track(trainer, run)
    trainer.train()
    assert counts(audit(run)) == expected(2 * DOCS, sum(terms))


@pytest.mark.parametrize(("mode", "reentrant"), [("trainer", True), ("padding_free", False)])
def test_peft_and_activation_checkpointing_count_nothing_twice(run, tmp_path, mode, reentrant):
    model, calls = peft.get_peft_model(llama(), peft.LoraConfig(task_type="CAUSAL_LM")), []
    model.enable_input_require_grads()
    model.get_base_model().model.layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    checkpointing = {
        "activation_checkpointing": True,
        "activation_checkpointing_kwargs": {"use_reentrant": reentrant},
    }
    trainer = make(tmp_path, mode, parts={"model": model}, **checkpointing)
    track(trainer, run)
    trainer.train()
    result = audit(run)
    assert len(calls) == 2 * len(DOCS)  # twice for each batch of two, in each of two epochs
    assert counts(result) == TWO_EPOCHS
    assert result.manifest["model"]["n_params"] == model.get_nb_trainable_parameters()[1]


class Shortening(transformers.Trainer):
    """Trains on the first five columns, and runs the model on them twice more."""

    def compute_loss(self, model, inputs, **options):
        inputs = {name: value[:, :5] for name, value in inputs.items()}
        with torch.no_grad():
            model(input_ids=inputs["input_ids"] + 0)
        return super().compute_loss(model, inputs, **options) + 0 * model(**inputs).loss


def test_a_subclass_that_alters_the_batch(run, tmp_path, recwarn):
    trainer = make(tmp_path, kind=Shortening)
    track(trainer, run, identity="document")
    trainer.train()
    assert counts(audit(run)) == expected([doc[:5] for doc in 2 * DOCS], 2 * 4 * len(DOCS))
    assert not [w for w in recwarn if w.category is ExposureWarning]


def own_loss(output, labels, **_):
    logits = output.logits[:, 2:-1].flatten(0, 1)
    return torch.nn.functional.cross_entropy(logits, labels[:, 3:].flatten())


class OwnLoss(transformers.Trainer):
    def compute_loss(self, model, inputs, **_):
        labels = inputs.pop("labels")
        return own_loss(model(**inputs), labels)


class OwnForward(transformers.Trainer):
    def compute_loss(self, model, inputs, **_):
        return own_loss(model.forward(inputs["input_ids"]), inputs["labels"])


@pytest.mark.parametrize(
    "how",
    [{"kind": OwnLoss}, {"kind": OwnForward}, {"parts": {"compute_loss_func": own_loss}}],
    ids=["subclass", "unhooked", "function"],
)
def test_a_loss_of_the_users_own_is_called_out(run, tmp_path, how):
    trainer = make(tmp_path, **how)
    track(trainer, run)
    with pytest.warns(ExposureWarning, match="loss of its own.*read_batch"):
        trainer.train()
    assert counts(audit(run)) == TWO_EPOCHS

    def read(batch):
        return batch | {"labels": batch["labels"].index_fill(1, torch.arange(3), -100)}

    trainer = make(tmp_path, **how)
    track(trainer, run, read_batch=read)
    tap = tapped(trainer)
    assert counts(audit(run)) == expected(tap.docs, tap.terms)


@pytest.mark.parametrize("optim", ["adamw_torch", "adamw_torch_fused"])
def test_an_overflow_is_a_skipped_update(run, tmp_path, optim):
    trainer, moved = make(tmp_path, optim=optim, num_train_epochs=1), []
    # Accelerate makes a scaler only for a GPU.
    trainer.accelerator.scaler = torch.amp.GradScaler("cpu")
    weight = trainer.model.lm_head.weight
    weight.register_hook(lambda grad: grad * torch.inf if trainer.state.global_step == 1 else grad)

    class Watch(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__):
            self.before = weight.detach().clone()

        def on_step_end(self, *_, **__):
            moved.append(not torch.equal(self.before, weight))

    trainer.add_callback(Watch())
    track(trainer, run)
    docs, result = tapped(trainer).docs, audit(run)
    assert moved == [True, False, True, True, True]
    assert (result.steps, result.skipped_tokens) == (4, sum(map(len, docs[6:12])))
    assert result.multiplicity == expected(docs[:6] + docs[12:], 0)[2]


@pytest.mark.parametrize("mode", ["trainer", "packing"])
def test_the_run_is_unchanged(run, tmp_path, mode):
    outcomes = []
    for tracked in (False, True):
        trainer = stopped_early(tmp_path, mode, save_strategy="steps", save_steps=4)
        if tracked:
            track(trainer, run)
        metrics = trainer.train().metrics
        outcomes.append((state_of(trainer), list(metrics), metrics["train_loss"]))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("kind", [transformers.Trainer, Shortening])
def test_torch_compile_gains_no_graph(run, tmp_path, kind):
    collator = transformers.DataCollatorForLanguageModeling(
        tokenizer(), mlm=False, pad_to_multiple_of=16
    )
    graphs = []
    for tracked in (False, True):
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        settings = {"torch_compile_backend": "eager", "num_train_epochs": 1}
        trainer = make(tmp_path, kind=kind, parts={"data_collator": collator}, **settings)
        if tracked:
            track(trainer, run)
        trainer.train()
        found = torch._dynamo.utils.counters
        graphs.append((found["stats"]["unique_graphs"], dict(found["graph_break"])))
    assert graphs[0] == graphs[1]
    assert graphs[0][0] > 0
    assert audit(run).sequences == len(DOCS)
