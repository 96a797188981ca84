"""ExposureCallback: counts, checkpoints, logging and refusals."""

import copy

import pytest
import torch
from adapter_oracle import (
    NET_PARAMETERS,
    assert_matches,
    assert_same_model,
    evals,
    loader,
    scalars,
    untouched,
)
from helpers import REPOSITORY, codes, column, real_tokens
from lightning.pytorch.callbacks import Callback, WeightAveraging
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins import MixedPrecision
from lightning_worker import QUIET, Module, Steps, resume, stop_early, trainer

from exposure.analysis import audit
from exposure.errors import ExposureError, ExposureWarning
from exposure.integrations.lightning import CURSOR_KEY, ExposureCallback

EPOCH = real_tokens(loader())


def test_accumulation_validation_and_an_early_stop(run):
    module = Module()
    stop_early(run, module)
    result = assert_matches(run, module.tap.seen())
    assert len(result.multiplicity) > 1
    assert result.unstepped_tokens == sum(len(r) for rows, _ in module.tap.open for r in rows)
    assert not codes(result, "warning", "error")
    assert evals(run) == [(step, "val", loss) for step, loss in module.held_out]
    assert column(run, "SELECT n_params FROM manifest") == [NET_PARAMETERS]


def test_weights_and_random_numbers_are_untouched(run):
    module = untouched(lambda path: stop_early(path, Module()), run)
    assert not any(part._forward_hooks for part in module.modules())


def test_the_look_ahead_on_a_loader_with_no_length(run):
    module = Module()
    trainer(run, max_steps=14).fit(module, loader(stream=True))
    assert assert_matches(run, module.tap.seen()).unstepped_tokens == 0
    assert column(run, "SELECT pass_index FROM steps ORDER BY step") == [0] * 11 + [1] * 3


def test_a_steps_loss_is_the_mean_of_its_batches(run):
    losses = []

    class Noting(Module):
        def loss(self, batch):
            losses.append(super().loss(batch))
            return losses[-1]

    trainer(run, max_epochs=1, accumulate_grad_batches=2).fit(Noting(), loader(6))
    first, second, third = (loss.item() for loss in losses)
    expected = pytest.approx([(first + second) / 2, third])
    assert column(run, "SELECT loss FROM steps ORDER BY step") == expected


@pytest.mark.parametrize("fused", [False, True])
def test_updates_that_the_scaler_skips(run, fused):
    class Overflowing(Module):
        def training_step(self, batch, batch_idx):
            loss = self.loss(batch)
            if batch_idx == 7:
                return None  # Lightning then loses the batch before it too
            return loss * (torch.inf if batch_idx == 2 else 1)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), fused=fused)

    precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=2.0))
    fit = trainer(run, max_epochs=1, accumulate_grad_batches=2, plugins=[precision])
    fit.fit(Overflowing(), loader())
    batches, result = list(loader()), audit(run)
    assert result.steps == next(iter(fit.optimizers[0].state.values()))["step"] == 4
    assert result.skipped_tokens == real_tokens(batches[2:4] + batches[6:8])
    assert result.D_total == EPOCH - result.skipped_tokens


def test_resuming_gives_the_uninterrupted_audit(tmp_path):
    resume(tmp_path)
    assert_same_model(tmp_path / "resumed", tmp_path / "straight")


def test_a_checkpoint_from_a_callback_that_runs_first(run, tmp_path):
    class Saver(Callback):
        def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
            if batch_idx == 2:
                trainer.save_checkpoint(tmp_path / "saved")

    class Skipping(Module):
        def training_step(self, batch, batch_idx):
            loss = self.loss(batch)
            return None if batch_idx == 2 else loss

    trainer(run, Saver(), max_steps=5).fit(Skipping(), loader())
    assert torch.load(tmp_path / "saved", weights_only=True)[CURSOR_KEY]["step"] == 3
    assert audit(run).skipped_tokens == real_tokens(list(loader())[2:3])


def test_checkpoints_load_without_the_callback_and_without_a_cursor(run, tmp_path, recwarn):
    first = trainer(run, max_epochs=1)
    first.fit(Module(), loader())
    first.save_checkpoint(tmp_path / "saved")
    saved = torch.load(tmp_path / "saved", weights_only=True)
    assert saved.pop(CURSOR_KEY)["step"] == 11
    trainer(None, max_steps=12).fit(Module(), loader(), ckpt_path=tmp_path / "saved")
    assert not [w for w in recwarn if "callbacks" in str(w.message)]
    torch.save(saved, tmp_path / "saved")
    trainer(run, max_epochs=2).fit(Module(), loader(), ckpt_path=tmp_path / "saved")
    assert audit(run).D_total == 2 * EPOCH


def test_a_rerun_from_scratch_replaces_the_old_run(run):
    trainer(run, max_epochs=2).fit(Module(), loader())
    with pytest.warns(ExposureWarning, match="replaces the run"):
        trainer(run, max_epochs=1).fit(Module(), loader())
    result = audit(run)
    assert (result.D_total, result.rolled_back_tokens) == (EPOCH, 2 * EPOCH)


def test_fitting_the_same_weights_again_continues_the_run(run):
    module = Module()
    first = trainer(run, max_epochs=1)
    first.fit(module, loader())
    first.validate(module, loader(4, seed=1), verbose=False)
    first.fit_loop.max_epochs = 2
    first.fit(module, loader())
    trainer(run, max_epochs=1).fit(module, loader(seed=2))  # whose global_step is 0 again
    assert assert_matches(run, module.tap.seen()).steps == 33


def test_weights_loaded_by_hand_between_fits_leave_the_start_open(run):
    module = Module()
    earlier = copy.deepcopy(module.state_dict())
    trainer(run, max_steps=2).fit(module, loader())
    module.load_state_dict(earlier)
    trainer(run, max_steps=2).fit(module, loader())
    with pytest.raises(ExposureError, match="resume-step"):
        audit(run)


@pytest.mark.parametrize("restores_counter", [True, False])
def test_a_fork(run, tmp_path, restores_counter):
    parent = trainer(run, max_epochs=1)
    parent.fit(Module(), loader())
    parent.save_checkpoint(tmp_path / "saved")
    fork = trainer(tmp_path / "fork", recording={"parent": (run, 11)}, max_epochs=2)
    if restores_counter:
        fork.fit(Module(), loader(), ckpt_path=tmp_path / "saved")
    else:
        fork.fit(Module.load_from_checkpoint(tmp_path / "saved"), loader())
    assert audit(tmp_path / "fork").D_total == EPOCH * (2 if restores_counter else 3)


def test_a_crash_seals_the_ledger(run):
    class Crashing(Module):
        def on_train_batch_end(self, outputs, batch, batch_idx):
            if batch_idx == 3:
                raise KeyError("the user's own")

    module, fit = Crashing(), trainer(run, max_epochs=1)
    with pytest.raises(KeyError, match="own"):
        fit.fit(module, loader())
    assert_matches(run, module.tap.seen())
    assert column(run, "SELECT closed FROM attempts") == [True]


def test_lightnings_weight_averaging(run):
    module = Module()
    fit = trainer(run, WeightAveraging(), max_epochs=2)
    fit.fit(module, loader(), loader(4, seed=1))
    assert_matches(run, module.tap.seen())


def test_live_figures_reach_tensorboard(run, tmp_path):
    logger = TensorBoardLogger(tmp_path / "logs")
    module = Module()
    trainer(run, max_epochs=2, logger=logger, log_every_n_steps=4).fit(module, loader())
    batches = 2 * list(loader())
    logged = [step for step, _ in scalars(logger.log_dir, "train_loss")] + [21]
    expected = [(step, real_tokens(batches[: step + 1])) for step in logged]
    assert scalars(logger.log_dir, "exposure/tokens") == expected
    assert scalars(logger.log_dir, "exposure/loss_tokens")[-1] == (21, module.tap.terms)


def test_several_held_out_losses(run):
    class Validating(Module):
        def validation_step(self, batch, batch_idx, dataloader_idx):
            self.log("val/loss", dataloader_idx + 1.0, on_step=True, on_epoch=True, batch_size=2)
            self.log("lossless_share", 0.5, batch_size=2)

        def on_validation_end(self):
            pass

    trainer(run, max_epochs=1).fit(Validating(), loader(4), [loader(4), loader(4)])
    assert evals(run) == [(2, "val/dataloader_idx_0", 1), (2, "val/dataloader_idx_1", 2)]


def test_the_pytorch_lightning_namespace(run):
    import pytorch_lightning

    module = type("Module", (Steps, pytorch_lightning.LightningModule), {})()
    fit = pytorch_lightning.Trainer(callbacks=[ExposureCallback(run)], max_epochs=2, **QUIET)
    fit.fit(module, loader())
    assert_matches(run, module.tap.seen())


def test_refusals(run):
    with pytest.raises(ExposureError, match="no option corpse="):
        ExposureCallback(run, corpse="index")
    with pytest.raises(ExposureError, match="Leave model= out"):
        ExposureCallback(run, model=Module())
    with pytest.raises(ExposureError, match="only while `fit`"):
        _ = ExposureCallback(run).recorder

    class Fetching(Module):
        def training_step(self, dataloader_iter):
            return self.loss(next(dataloader_iter)[0])

    with pytest.raises(ExposureError, match="takes dataloader_iter"):
        trainer(run, max_steps=1).fit(Fetching(), loader())


def test_the_example(tmp_path, capsys):
    from exposure.examples.lightning_module import train

    train(tmp_path / "run")
    result = audit(tmp_path / "run")
    assert (result.steps, result.epochs, len(evals(tmp_path / "run"))) == (24, 3, 3)
    shown = f"runs/lightning\n{capsys.readouterr().out}```"
    assert shown in (REPOSITORY / "docs" / "lightning.md").read_text("utf-8")
