"""Trainers and models other than the usual causal one: each is counted truly, or refused."""

import runpy

import datasets
import peft
import pytest
import torch
import transformers
import trl
from helpers import EOS, PAD, REPOSITORY, codes
from trainers import (
    DOCS,
    VOCABULARY,
    counts,
    expected,
    isolated,  # noqa: F401
    llama,
    make,
    tapped,
    tokenizer,
)

from exposure.analysis import audit
from exposure.errors import ExposureError
from exposure.integrations.transformers import track

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
TOKENS = sum(map(len, DOCS))


def test_a_masked_language_model(run, tmp_path):
    words = tokenizer()
    words.mask_token = "<3>"
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=VOCABULARY, **SIZES))
    collator = transformers.DataCollatorForLanguageModeling(words, mlm_probability=0.4)
    trainer = make(tmp_path, parts={"model": model, "data_collator": collator})
    track(trainer, run)
    terms = tapped(trainer, docs=None).terms
    assert counts(audit(run)) == expected(2 * DOCS, terms)


def test_a_classifier_has_one_term_for_each_row(run, tmp_path):
    config = transformers.BertConfig(vocab_size=VOCABULARY, **SIZES)
    parts = {
        "model": transformers.BertForSequenceClassification(config),
        "data_collator": transformers.DataCollatorWithPadding(tokenizer()),
        "train_dataset": [{"input_ids": doc, "label": doc[0] % 2} for doc in DOCS],
    }
    trainer = make(tmp_path, parts=parts)
    track(trainer, run)
    tap = tapped(trainer)
    assert counts(audit(run)) == expected(tap.docs, tap.terms)


def test_images_are_counted_but_not_identified(run, tmp_path):
    config = transformers.ViTConfig(image_size=4, patch_size=2, **SIZES)
    images = [{"pixel_values": image, "label": 1} for image in torch.rand(7, 3, 4, 4)]
    model = transformers.ViTForImageClassification(config)
    trainer = make(tmp_path, parts={"model": model, "data_collator": None, "train_dataset": images})
    track(trainer, run)
    trainer.train()
    result = audit(run)
    assert (result.D_total, result.D_unique) == (14, None)


def test_an_encoder_decoder_needs_its_rows_joined(run, tmp_path):
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=VOCABULARY, decoder_start_token_id=PAD, **sizes)
    trainer = transformers.Seq2SeqTrainer(
        transformers.T5ForConditionalGeneration(config),
        transformers.Seq2SeqTrainingArguments(
            tmp_path, num_train_epochs=1, use_cpu=True, report_to="none", save_strategy="no"
        ),
        transformers.DataCollatorForSeq2Seq(tokenizer()),
        [{"input_ids": doc[:3], "labels": doc[3:]} for doc in DOCS],
    )
    with pytest.raises(ExposureError, match=r"encoder-decoder.*read_batch"):
        track(trainer, run)

    page = (REPOSITORY / "docs" / "transformers.md").read_text(encoding="utf-8")
    names = {"torch": torch}
    exec(page[page.index("def joined") :].partition("```")[0], names)
    track(trainer, run, read_batch=names["joined"], identity="document")
    terms = tapped(trainer, docs=None).terms
    assert counts(audit(run)) == expected(DOCS, terms)


def test_prefix_tuning_is_counted_and_prompt_tuning_refused(run, tmp_path):
    def tuned(kind):
        config = kind(task_type="CAUSAL_LM", num_virtual_tokens=2)
        return make(tmp_path, parts={"model": peft.get_peft_model(llama(), config)})

    with pytest.raises(ExposureError, match=r"virtual tokens.*read_batch"):
        track(tuned(peft.PromptTuningConfig), run)
    trainer = tuned(peft.PrefixTuningConfig)
    track(trainer, run)
    tap = tapped(trainer)
    assert counts(audit(run)) == expected(tap.docs, tap.terms)


@pytest.mark.parametrize("name", ["DPO", "GRPO"])
def test_other_trl_trainers_are_refused(run, tmp_path, name):
    rows = datasets.Dataset.from_list([{"prompt": "<5> ", "chosen": "<6>", "rejected": "<7>"}])
    own = {"ref_model": llama()} if name == "DPO" else {"reward_funcs": lambda **_: 0}
    args = getattr(trl, f"{name}Config")(str(tmp_path), use_cpu=True, bf16=False, report_to="none")
    trainer = getattr(trl, f"{name}Trainer")(
        llama(), args=args, train_dataset=rows, processing_class=tokenizer(), **own
    )
    with pytest.raises(ExposureError, match=f"{name}Trainer pairs.*rec.observe"):
        track(trainer, run)
    assert not run.exists()


def test_mistakes_in_the_call(run, tmp_path):
    trainer = make(tmp_path)
    with pytest.raises(ExposureError, match=r"LlamaForCausalLM, not a transformers\.Trainer"):
        track(trainer.model, run)
    for option in ("optimizer", "corpos"):
        with pytest.raises(ExposureError, match=f"no option {option}.*corpus"):
            track(trainer, run, **{option: None})
    track(trainer, run)
    with pytest.raises(ExposureError, match="already tracked"):
        track(trainer, run)
    with pytest.raises(ExposureError, match="Each trial"):
        trainer.hyperparameter_search()
    trainer.model.config.distributed_config = transformers.distributed.DistributedConfig(pp_size=2)
    with pytest.raises(ExposureError, match=r"pipeline stages.*mesh="):
        trainer.train()
    trainer.is_deepspeed_enabled = True
    with pytest.raises(ExposureError, match=r"DeepSpeed.*rec\.step"):
        trainer.train()


def test_options_reach_the_recorder(run, tmp_path):
    trainer = make(tmp_path, num_train_epochs=1)
    track(trainer, run, corpus=DOCS, heldout=[DOCS[5]], n_params=7, config={"recipe": "a"})
    trainer.train()
    result = audit(run)
    assert (result.identity, result.coverage, result.D_total) == ("source", 1, TOKENS)
    assert (result.manifest["model"]["n_params"], result.manifest["config"]) == (7, {"recipe": "a"})
    assert result.heldout is not None


def test_a_collator_that_takes_eos_for_padding(run, tmp_path):
    collator = transformers.DataCollatorForLanguageModeling(tokenizer(pad=EOS), mlm=False)
    trainer = make(tmp_path, parts={"data_collator": collator})
    track(trainer, run)
    tap = tapped(trainer)
    assert counts(audit(run)) == expected(tap.docs, tap.terms)
    assert tap.terms == 2 * (TOKENS - 2 * len(DOCS))


@pytest.mark.parametrize(("example", "passes"), [("hf_trainer", 2), ("trl_sft", 3)])
def test_the_examples(run, monkeypatch, example, passes):
    script = str(REPOSITORY / "examples" / f"{example}.py")
    monkeypatch.setattr("sys.argv", [script, str(run)])
    runpy.run_path(script, run_name="__main__")
    result = audit(run)
    assert (result.epochs, codes(result, "warning", "error")) == (passes, set())
