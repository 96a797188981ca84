"""The loop that the Accelerate tests run. As a script, their two-process scenarios."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration, ParallelismConfig, skip_first_batches
from adapter_oracle import Net, Pictures, Tap, loader, untouched
from torch import nn
from torch.utils.data import DataLoader

from exposure.integrations.accelerate import track
from exposure.integrations.common import accelerator_coordinates


class Loop:
    def __init__(self, run, data=None, *, late=False, accumulate=2, recording=None, **options):
        torch.manual_seed(0)
        self.accelerator = Accelerator(cpu=True, gradient_accumulation_steps=accumulate, **options)
        self.tap, self.held_out, self.tracking = Tap(), [], None
        if run is not None and not late:
            self.tracking = track(self.accelerator, run, **recording or {})
        model, data = self.make_model(), loader() if data is None else data
        self.model, self.optimizer, self.data, self.validation = self.accelerator.prepare(
            model, self.make_optimizer(model), data, loader(6, seed=1)
        )
        if run is not None and late:
            self.tracking = track(self.accelerator, run, **recording or {})

    def make_model(self):
        return Net()

    def make_optimizer(self, model):
        return torch.optim.AdamW(model.parameters(), lr=0.01)

    def loss(self, batch):
        return self.tap.next_token_loss(self.model(batch["input_ids"]), batch)

    def train(self, epochs=1, data=None, stop_after=None, validate=True):
        for _ in range(epochs):
            for batch in self.data if data is None else data:
                with self.accelerator.accumulate(self.model):
                    self.accelerator.backward(self.loss(batch))
                    self.optimizer.step()
                    self.optimizer.zero_grad()
                if self.accelerator.sync_gradients:
                    self.tap.commit()
                    if validate and self.tap.updates % 3 == 0:
                        self.validate()
                    if self.tap.updates == stop_after:
                        return self
        return self

    @torch.no_grad()
    def validate(self):
        losses = [self.loss(batch).reshape(1) for batch in self.validation]
        loss = self.accelerator.gather(torch.cat(losses)).mean().item()
        self.held_out.append((self.tap.updates, "eval", loss))
        self.accelerator.log({"eval_loss": loss, "train_loss": 9.0}, step=self.tap.updates)

    def finish(self, report_to=None):
        if self.tracking is not None:
            self.tracking.close()
        if report_to:
            report = self.tap.seen() | {"held_out": self.held_out}
            file = f"{report_to}.{self.accelerator.process_index}.json"
            Path(file).write_text(json.dumps(report))
        self.accelerator.wait_for_everyone()
        return self


class Classifying(Loop):
    def make_model(self):
        return nn.Sequential(nn.Flatten(), nn.Linear(16, 14))

    def loss(self, batch):
        pictures, labels = batch
        self.tap.open.append(([[label] for label in labels.tolist()], len(labels)))
        return nn.functional.cross_entropy(self.model(pictures), labels)


def resume(folder, stream=False):
    """From the middle of an epoch, by skipping the batches that the checkpoint holds."""

    def start(name):
        return Loop(folder / name, loader(24, stream=stream))

    first = start("resumed").train(stop_after=2)
    first.accelerator.save_state(folder / "saved")
    first.train(data=skip_first_batches(first.data, 4), stop_after=3).finish()
    second = start("resumed")
    second.accelerator.load_state(folder / "saved")
    second.train(data=skip_first_batches(second.data, 4)).train().finish()
    start("straight").train(2).finish()


def scenario(run, name):
    """Stops in the middle of the third epoch. 27 rows do not fill the last batches."""
    configurations = {
        "sharded": {},
        "dispatched": {"dispatch_batches": True},
        "stream": {"dispatch_batches": False},
        "split": {"split_batches": True},
        "stateful": {"use_stateful_dataloader": True},
    }
    stream = name in ("dispatched", "stream")
    data = loader(27, stream=stream, shuffle=not stream)
    config = DataLoaderConfiguration(**configurations[name])
    loop = Loop(run, data, late=name in ("stream", "split"), dataloader_config=config)
    return loop.train(2).train(stop_after=loop.tap.updates + 2)


SCENARIOS = ["sharded", "dispatched", "stream", "split", "stateful"]


def check_coordinates(accelerator):
    """Against the rows that Accelerate's own loader deals to this process."""
    for sizes in ({"tp_size": 2}, {"cp_size": 2}, {"dp_shard_size": 2}):
        # Set afterwards, because the constructor accepts these only for GPUs.
        config = accelerator.state.parallelism_config = ParallelismConfig(**sizes)
        accelerator.state.device_mesh = config.build_device_mesh("cpu")
        first, second, *_ = map(int, accelerator.prepare_data_loader(DataLoader(range(4))))
        assert accelerator_coordinates(accelerator) == {"rank": first, "world_size": second - first}


def main(rank, folder):
    for name in ("RANK", "LOCAL_RANK"):
        os.environ[name] = str(rank)
    for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        os.environ[name] = "2"
    dist.init_process_group("gloo", (folder / "rendezvous").as_uri(), rank=rank, world_size=2)
    for name in SCENARIOS:
        scenario(folder / name, name).finish(folder / name)
    for stream in (False, True):
        resume(folder / f"stream={stream}", stream)
    untouched(lambda run: scenario(run, "dispatched").finish().model, folder / "compared")
    pictures = Classifying(folder / "pictures", DataLoader(Pictures(), 3, shuffle=True))
    pictures.train(2, validate=False).finish(folder / "pictures")
    check_coordinates(pictures.accelerator)
    pictures.accelerator.end_training()


if __name__ == "__main__":
    # Forked, which saves importing everything twice.
    torch.multiprocessing.start_processes(main, (Path(sys.argv[1]),), 2, start_method="fork")
