"""`track` against Accelerate itself."""

import copy
import json
from types import SimpleNamespace

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import ProjectConfiguration, TorchDynamoPlugin
from accelerate_worker import SCENARIOS, Classifying, Loop, resume, scenario
from adapter_oracle import (
    NET_PARAMETERS,
    Net,
    Pictures,
    assert_matches,
    assert_same_model,
    evals,
    launch,
    loader,
    scalars,
    untouched,
)
from helpers import REPOSITORY, codes, column, real_tokens
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from exposure.analysis import audit
from exposure.errors import ExposureError, ExposureWarning
from exposure.integrations.accelerate import CURSOR_FILE, track

EPOCH = real_tokens(loader())


@pytest.fixture(autouse=True)
def _forget_accelerates_singletons():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.mark.parametrize("name", SCENARIOS)
def test_accumulation_evaluation_and_an_early_stop(run, name):
    loop = scenario(run, name)
    loop.accelerator.end_training()
    result = assert_matches(run, loop.tap.seen())
    assert len(result.multiplicity) > 1
    assert result.unstepped_tokens == 0
    assert not codes(result, "warning", "error") - {"same_order"}
    assert evals(run) == loop.held_out
    assert column(run, "SELECT DISTINCT pass_index FROM steps ORDER BY 1") == [0, 1, 2]
    assert column(run, "SELECT n_params FROM manifest") == [NET_PARAMETERS]
    assert column(run, "SELECT closed FROM attempts") == [True]


def test_two_processes(tmp_path):
    launch(REPOSITORY / "tests" / "accelerate_worker.py", tmp_path)
    for name in [*SCENARIOS, "pictures"]:
        seen = [json.loads((tmp_path / f"{name}.{rank}.json").read_text()) for rank in range(2)]
        assert seen[0]["rows"] != seen[1]["rows"]
        assert_matches(tmp_path / name, *seen)
        assert evals(tmp_path / name) == list(map(tuple, seen[0]["held_out"]))
    for folder in ("stream=False", "stream=True"):
        assert_same_model(tmp_path / folder / "resumed", tmp_path / folder / "straight")


def test_weights_and_random_numbers_are_untouched(run):
    def train(path):
        loop = scenario(path, "sharded")
        loop.accelerator.end_training()
        assert "log" not in vars(loop.accelerator)
        return loop.model

    assert not untouched(train, run)._forward_hooks


@pytest.mark.parametrize("stream", [False, True])
def test_resuming_gives_the_uninterrupted_audit(tmp_path, stream):
    resume(tmp_path, stream)
    assert_same_model(tmp_path / "resumed", tmp_path / "straight")


def test_automatic_checkpoint_names_and_a_rollback_in_one_process(run, tmp_path):
    project = ProjectConfiguration(str(tmp_path / "project"), automatic_checkpoint_naming=True)
    loop = Loop(run, project_config=project).train()
    loop.accelerator.save_state()
    loop.train().accelerator.load_state()
    loop.train().finish()
    assert (audit(run).D_total, audit(run).rolled_back_tokens) == (2 * EPOCH, EPOCH)


def test_checkpoints_pass_between_scripts_with_and_without_the_adapter(run, tmp_path):
    saved = tmp_path / "saved"
    first = Loop(run).train()
    first.accelerator.save_state(saved)
    first.train().finish()
    plain = Loop(None)
    plain.accelerator.load_state(saved)
    plain.train().accelerator.save_state(saved)  # which leaves the old cursor there
    assert (saved / CURSOR_FILE).exists()
    for _ in ("stale", "missing"):
        untold = Loop(run)
        with pytest.warns(ExposureWarning, match="no ledger cursor.*resume_step="):
            untold.accelerator.load_state(saved)
        untold.train().finish()
        with pytest.raises(ExposureError, match="resume-step"):
            audit(run)
        (saved / CURSOR_FILE).unlink(missing_ok=True)


def test_resume_step_stands_in_for_a_cursor(run, tmp_path):
    first = Loop(run).train()
    first.accelerator.save_state(tmp_path / "saved")
    first.train().finish()
    (tmp_path / "saved" / CURSOR_FILE).unlink()
    second = Loop(run, recording={"resume_step": 6})
    second.accelerator.load_state(tmp_path / "saved")
    second.train().finish()
    assert (audit(run).D_total, audit(run).rolled_back_tokens) == (2 * EPOCH, EPOCH)


def test_a_second_launch_that_loads_no_state_is_not_guessed(run):
    Loop(run).train(2).finish()
    Loop(run).train().finish()
    with pytest.raises(ExposureError, match="resume-step"):
        audit(run)
    Loop(run, recording={"resume_step": 0}).train().finish()
    assert audit(run).D_total == EPOCH


@pytest.mark.parametrize("loads_state", [True, False])
def test_a_fork(run, tmp_path, loads_state):
    parent = Loop(run).train()
    parent.accelerator.save_state(tmp_path / "saved")
    parent.train().finish()
    fork = Loop(tmp_path / "fork", recording={"parent": (run, 6)})
    if loads_state:
        fork.accelerator.load_state(tmp_path / "saved")
    fork.train().finish()
    assert audit(tmp_path / "fork").D_total == 2 * EPOCH


@pytest.mark.parametrize("fused", [False, True])
def test_updates_that_the_scaler_skips(run, fused):
    class Overflowing(Loop):
        def make_optimizer(self, model):
            # Accelerate makes a scaler only for a GPU.
            self.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=2.0)
            return torch.optim.AdamW(model.parameters(), fused=fused)

        def loss(self, batch):
            return super().loss(batch) * (torch.inf if self.tap.updates == 1 else 1)

    loop = Overflowing(run).train(validate=False).finish()
    result = audit(run)
    assert result.steps == next(iter(loop.optimizer.state.values()))["step"] == 5
    assert result.skipped_tokens == real_tokens(list(loader())[2:4])
    assert result.D_total == EPOCH - result.skipped_tokens


def test_zero_grad_with_an_argument(run):
    loop = Loop(run)
    try:
        weight = next(loop.model.parameters())
        weight.grad = torch.ones_like(weight)
        loop.optimizer.zero_grad(set_to_none=False)  # Accelerate reads the method's signature
        assert weight.grad.count_nonzero() == 0
    finally:
        loop.finish()


def test_an_ema_copy_and_activation_checkpointing(run):
    class Careful(Loop):
        def loss(self, batch):
            self.ema(batch["input_ids"].flip(1))
            logits = checkpoint(
                lambda ids: self.model(ids).tanh(), batch["input_ids"], use_reentrant=False
            )
            return self.tap.next_token_loss(logits, batch)

    loop = Careful(run, mixed_precision="bf16")
    loop.ema = loop.accelerator.prepare(copy.deepcopy(loop.model).requires_grad_(False))
    loop.train(2).finish()
    assert assert_matches(run, loop.tap.seen()).unstepped_tokens == 0
    assert column(run, "SELECT n_params FROM manifest") == [NET_PARAMETERS]


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("by", ["plugin", "hand"])
def test_compiled(run, by, late):
    torch.compiler.reset()
    plugin = TorchDynamoPlugin(backend="eager" if by == "plugin" else "no", fullgraph=True)
    loop = Loop(run, late=late, dynamo_plugin=plugin)
    if by == "hand":
        loop.model = torch.compile(loop.model, backend="eager", fullgraph=True)
    loop.train(validate=False, stop_after=1)
    with torch.compiler.set_stance("fail_on_recompile"):
        loop.train(2, validate=False).finish()
    torch.compiler.reset()
    assert_matches(run, loop.tap.seen())


def test_things_prepared_one_at_a_time(run):
    accelerator = Accelerator(cpu=True)
    with track(accelerator, run):
        data, model = accelerator.prepare_data_loader(loader()), accelerator.prepare_model(Net())
        parts = [torch.optim.SGD(part.parameters(), 0.1) for part in (model.embed, model.head)]
        optimizers = [accelerator.prepare_optimizer(parts[0])]
        for _ in range(2):
            for batch in data:
                accelerator.backward(model(batch["input_ids"]).sum())
                for optimizer in optimizers:
                    optimizer.step()
                model.zero_grad()
            if len(optimizers) == 1:
                optimizers.append(accelerator.prepare(parts[1]))
    assert (audit(run).steps, audit(run).D_total) == (22, 2 * EPOCH)


def test_pictures_are_identified_by_their_index(run):
    loop = Classifying(run, DataLoader(Pictures(), 3, shuffle=True))
    loop.train(3, stop_after=7, validate=False).finish()
    assert not codes(assert_matches(run, loop.tap.seen()), "warning", "error")


def test_live_figures_reach_tensorboard(run, tmp_path):
    loop = Loop(run, log_with="tensorboard", project_dir=tmp_path / "logs")
    loop.accelerator.init_trackers("board")
    loop.train().accelerator.end_training()
    board = tmp_path / "logs" / "board"
    assert scalars(board, "exposure/tokens") == [(3, real_tokens(list(loader())[:6])), (6, EPOCH)]
    assert scalars(board, "exposure/loss_tokens")[-1] == (6, loop.tap.terms)
    assert scalars(board, "train_loss") == [(3, 9), (6, 9)]


def test_refusals(run, tmp_path):
    with pytest.raises(ExposureError, match="accelerator is a SimpleNamespace"):
        track(SimpleNamespace(), run)
    accelerator = Accelerator(cpu=True)
    with pytest.raises(ExposureError, match="no option corpse="):
        track(accelerator, run, corpse="index")
    models = [Net(), Net()]
    with track(accelerator, run):
        with pytest.raises(ExposureError, match="tracked already"):
            track(accelerator, run)
        accelerator.prepare(*models)
        with pytest.raises(ExposureError, match=r"Pass both to accelerator\.prepare"):
            accelerator.backward(models[0].head.bias.sum())
        with pytest.raises(ExposureError, match=r"\(Net, Net\)\. Pass model="):
            accelerator.prepare(*(torch.optim.SGD(model.parameters()) for model in models))
    with track(accelerator, run, model=models[1]):
        accelerator.save_state(tmp_path / "saved")
        (tmp_path / "saved" / CURSOR_FILE).write_text("{")
        with pytest.raises(ExposureError, match="is damaged"):
            accelerator.load_state(tmp_path / "saved")


def test_the_example(tmp_path, capsys):
    from exposure.examples.accelerate_loop import train

    train(tmp_path / "run")
    result = audit(tmp_path / "run")
    assert (result.steps, result.epochs, len(evals(tmp_path / "run"))) == (24, 3, 3)
    shown = f"runs/accelerate\n{capsys.readouterr().out}```"
    assert shown in (REPOSITORY / "docs" / "accelerate.md").read_text("utf-8")
