"""Mistakes get a cause and a fix, and cost nothing that was recorded."""

import pytest
import torch
from helpers import codes, padded_batches, real_tokens, record, trainable, update

from exposure import ExposureError, ExposureWarning, Recorder
from exposure.analysis import audit
from exposure.recording.intake import SET_UP_BATCHES

IDS = torch.arange(10, 20)[None]
WHOLE = [[("doc", 0, 10)]]


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        (IDS, {"spans": [[("doc", 0, 9)]]}, "row 0 cover 9 tokens, but the row has 10.*must fill"),
        (IDS, {"spans": [[("doc", 0, 11)]]}, "cover 11 tokens, but the row has 10"),
        (IDS, {"spans": WHOLE * 2}, "has 1 rows, but spans or ids were given for 2"),
        (IDS, {"spans": [("doc", 0, 10)]}, "one list for each row"),
        (IDS, {"spans": [[("doc", 15, 5)]]}, "0 <= start <= stop"),
        (IDS, {"spans": [[("doc", -1, 9)]]}, "0 <= start <= stop"),
        (IDS, {"spans": [[("doc", 2**48, 2**48 + 10)]]}, "stop <= 2"),
        (IDS, {"spans": [[(1.5, 0, 10)]]}, "int, a string or None"),
        (IDS, {"spans": [[("doc", 10)]]}, r"A span is \(unit, start, stop\)"),
        (IDS, {"ids": [4]}, "Give spans instead"),
        (torch.rand(2, 3), {"ids": [4]}, "2 examples, but 1 ids"),
        ("text", {}, "batch that is a str.*read_batch="),
        (None, {}, "read_batch="),
        (["some", "text"], {}, "list of 2 items.*read_batch="),
        ((IDS, IDS, IDS), {}, "tuple of 3 items.*read_batch="),
        ({"tokens": IDS, "loss_mask": IDS.float()}, {}, "keys .'tokens', 'loss_mask'.*read_batch="),
        ({"loss_mask": IDS.float(), "tokens": IDS}, {}, "keys .*read_batch="),
        ({"x": torch.rand(2, 3)}, {}, "identity='example'"),
        ({"input_ids": IDS.float()}, {}, "rows of integers"),
        ({"input_ids": [[1, 2], [3]]}, {}, "Pad its rows"),
        ({"input_ids": list(IDS.T)}, {}, "rows or columns"),
        ({"input_ids": IDS, "labels": IDS[:, 1:]}, {}, r"\(1, 10\) but labels has shape \(1, 9\)"),
        ({"input_ids": IDS, "attention_mask": torch.ones(1, 1, 10, 10)}, {}, "one value per token"),
        ({"input_ids": IDS, "attention_mask": -1e9 * (IDS > 15)}, {}, "additive"),
    ],
)
def test_a_mistake_early_on_raises_and_loses_nothing(run, batch, options, message):
    with Recorder(run) as rec:
        with pytest.raises(ExposureError, match=message):
            rec.observe(batch, **options)
        rec.observe(IDS, spans=WHOLE)
        rec.step()
        with pytest.raises(ExposureError, match=message):
            rec.observe(batch, **options)
        rec.observe(IDS, spans=WHOLE)
        rec.step()
    result = audit(run)
    assert (result.multiplicity, result.D_total, codes(result, "error")) == ({2: 10}, 20, set())


@pytest.mark.parametrize(
    ("batch", "spans", "total", "code"),
    [(IDS, [[("doc", 0, 3)]], 10, "bad_spans"), ("text", None, 0, "ledger_gap")],
)
def test_a_mistake_later_warns_and_is_reported(run, batch, spans, total, code):
    def train():
        with Recorder(run) as rec:
            for number in range(SET_UP_BATCHES + 2):
                late = number == SET_UP_BATCHES
                rec.observe(batch if late else IDS, spans=spans if late else WHOLE)
                rec.step()

    with pytest.warns(ExposureWarning, match=f"step {SET_UP_BATCHES + 1} is not fully recorded"):
        train()
    result = audit(run)
    assert result.D_total == 10 * (SET_UP_BATCHES + 1) + total
    assert (result.D_unique, result.D_unique_high, codes(result, "error")) == (10, 20, {code})


@pytest.mark.filterwarnings("ignore::exposure.errors.ExposureWarning")
@pytest.mark.parametrize("steps", [True, False])
def test_an_unknown_batch_from_a_wrapped_loader_raises(run, steps):
    def train():
        with Recorder(run) as rec:
            for _ in rec.wrap([{"text": ["hello"]}]):
                if steps:
                    rec.step()

    with pytest.raises(ExposureError, match=r"keys .'text'.*read_batch="):
        train()


def test_raw_text_in_the_loader_is_fine_when_the_model_shows_the_tokens(run):
    model, optimizer = trainable()
    batches = padded_batches(2)
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for text in rec.wrap(["0", "1"]):
            model(**batches[int(text)]).backward()
            update(optimizer)
    assert audit(run).multiplicity == {1: real_tokens(batches)}


def test_an_exception_in_the_loop_seals_what_was_recorded(run):
    def train():
        with Recorder(run) as rec:
            rec.observe(IDS)
            rec.step()
            rec.observe(IDS)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train()
    result = audit(run)
    assert (result.D_total, result.unstepped_tokens) == (10, 10)
    assert not list((run / "journal").iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": len}, "not a torch.nn.Module"),
        ({"optimizer": "adam"}, "not a torch.optim.Optimizer"),
        ({"scaler": object()}, "without optimizer"),
        ({"pad_id": "<pad>"}, "whole number"),
        ({"n_params": -1}, "whole number"),
        ({"flops_per_token": 0}, "positive"),
        ({"identity": "rows"}, "'document', 'passage', 'example'"),
        ({"label_layout": "hf"}, "'unshifted', 'shifted', 'masked'"),
        ({"rank": 2, "world_size": 2}, "rank is 2, but world_size is 2"),
        ({"rank": 0, "world_size": 2}, "attempt="),
        ({"attempt": "../up"}, "file names"),
        ({"config": 5}, "mapping"),
        ({"read_batch": "input_ids"}, "function"),
    ],
)
def test_bad_options_raise_before_anything_is_written(run, options, message):
    with pytest.raises(ExposureError, match=message):
        Recorder(run, **options)
    assert not run.exists()


def test_paths_that_cannot_hold_a_ledger(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(ExposureError, match="Choose a writable folder"):
        Recorder(tmp_path / "file")
    with pytest.raises(ExposureError, match="local path"):
        Recorder("s3://bucket/run")
    assert (tmp_path / "file").read_text() == "mine"


def test_a_closed_recorder_refuses_batches(run):
    rec = Recorder(run)
    rec.close()
    rec.close()
    with pytest.raises(ExposureError, match="closed"):
        rec.observe(IDS)


def test_an_empty_run_audits_as_empty(run):
    result = record(run, [])
    assert (result.steps, result.D_total, result.D_unique, result.D_unique_high) == (0, 0, 0, 0)
    assert (result.identity, result.epochs, result.kish_support) == (None, None, None)
    assert (result.multiplicity, result.findings) == ({}, [])


def test_batches_with_no_step_are_pointed_out(run):
    with Recorder(run) as rec:
        rec.observe(IDS)
    result = audit(run)
    assert (result.D_total, result.unstepped_tokens, codes(result)) == (0, 10, {"no_steps"})
