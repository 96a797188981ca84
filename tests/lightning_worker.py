"""The module that the Lightning tests train. As a script, their two-process scenarios."""

import json
import shutil
import sys
from pathlib import Path

import lightning
import torch
from adapter_oracle import Net, Pictures, Tap, loader, untouched
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import nn
from torch.utils.data import DataLoader

from exposure.integrations.lightning import ExposureCallback

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


class Steps:
    """Calls a submodule, so that the LightningModule's own forward never runs."""

    def __init__(self, report_to=None):
        super().__init__()
        torch.manual_seed(0)
        self.net, self.tap, self.report_to = Net(), Tap(), report_to
        self.held_out = []

    def loss(self, batch):
        return self.tap.next_token_loss(self.net(batch["input_ids"]), batch)

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("train_loss", loss, batch_size=2)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch), sync_dist=True, batch_size=2)
        self.log("plateau", 1.0, sync_dist=True, batch_size=2)

    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            self.held_out.append(
                (self.global_step, self.trainer.callback_metrics["val_loss"].item())
            )

    def on_before_optimizer_step(self, optimizer):
        self.tap.commit()

    def on_train_end(self):
        if self.report_to:
            report = self.tap.seen() | {"held_out": self.held_out}
            Path(f"{self.report_to}.{self.global_rank}.json").write_text(json.dumps(report))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.net.parameters(), lr=0.01)


class Module(Steps, lightning.LightningModule):
    pass


class Classifier(Module):
    def __init__(self, report_to=None):
        super().__init__(report_to)
        self.net = nn.Linear(16, 14)

    def loss(self, batch):
        pictures, labels = batch
        if torch.is_grad_enabled():
            self.tap.open.append(([[label] for label in labels.tolist()], len(labels)))
        return nn.functional.cross_entropy(self.net(pictures.flatten(1)), labels)

    def configure_optimizers(self):
        # This begins the first pass over the loader, long before training does.
        assert self.trainer.estimated_stepping_batches
        return super().configure_optimizers()


class TensorParallel(Module):
    def configure_model(self):
        from torch.distributed.tensor import Replicate, parallel

        plan = {"head": parallel.ColwiseParallel(output_layouts=Replicate())}
        parallel.parallelize_module(self.net, self.device_mesh["tensor_parallel"], plan)


def trainer(run, *callbacks, recording=None, **options):
    ours = [] if run is None else [ExposureCallback(run, **recording or {})]
    # Named, because looking for a cluster would start MPI where it is installed.
    plugins = [LightningEnvironment(), *options.pop("plugins", [])]
    return lightning.Trainer(callbacks=[*callbacks, *ours], plugins=plugins, **QUIET | options)


def stop_early(run, module, **options):
    """Accumulates across an epoch's ragged end, validates, and stops in the middle of an epoch."""
    stop = EarlyStopping("plateau", patience=4)
    options |= {"accumulate_grad_batches": 2, "val_check_interval": 3, "max_epochs": 9}
    trainer(run, stop, **options).fit(module, loader(27, shuffle=True), loader(4, seed=1))
    return module


def resume(folder, **options):
    options |= {"accumulate_grad_batches": 2, "enable_checkpointing": True}
    every_epoch = ModelCheckpoint(folder / "saved", "{epoch}", save_top_k=-1)
    trainer(folder / "resumed", every_epoch, max_epochs=2, **options).fit(Module(), loader())
    options |= {"max_epochs": 3, "enable_checkpointing": False}
    saved = folder / "saved" / "epoch=0.ckpt"
    trainer(folder / "resumed", **options).fit(
        Module(), loader(), ckpt_path=saved, weights_only=True
    )
    trainer(folder / "straight", **options).fit(Module(), loader())


def with_ddp(folder):
    options = {"strategy": "ddp", "devices": 2}
    stop_early(folder / "stopped", Module(folder / "stopped"), **options)
    resume(folder, **options)
    untouched(lambda run: stop_early(run, Module(), **options), folder / "compared")
    pictures = DataLoader(Pictures(), 3, shuffle=True)
    trainer(folder / "pictures", max_steps=5, **options).fit(
        Classifier(folder / "pictures"), pictures
    )
    peers = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
    trainer(folder / "peers", strategy=peers, devices=2, max_epochs=2).fit(
        TensorParallel(folder / "peers"), loader()
    )


def with_spawn(folder):
    module = Module(folder / "spawned")
    spawning = trainer(folder / "spawned", strategy="ddp_spawn", devices=2, max_epochs=2)
    spawning.fit(module, loader())
    # The weights are trained now, though nothing else came back from the children.
    shutil.copytree(folder / "spawned", folder / "spawned_once")
    module.report_to = None
    (callback,) = spawning.callbacks
    trainer(None, callback, max_epochs=1).fit(module, loader())


if __name__ == "__main__":
    {"ddp": with_ddp, "ddp_spawn": with_spawn}[sys.argv[1]](Path(sys.argv[2]))
