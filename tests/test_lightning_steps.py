"""ExposureCallback under the many things that a `training_step` does."""

import copy

import pytest
import torch
from adapter_oracle import NET_PARAMETERS, WIDTH, Net, Pictures, assert_matches, loader
from helpers import EOS, VOCABULARY, codes, column, documents, real_tokens
from lightning_worker import Classifier, Module, trainer
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from exposure.analysis import audit
from exposure.errors import ExposureError, ExposureWarning


def fit(run, module, data=None, units=True, **options):
    trainer(run, **{"max_epochs": 2} | options).fit(module, data or loader())
    return assert_matches(run, module.tap.seen(), units=units)


def windows():
    return DataLoader(torch.tensor(documents(12, WIDTH, WIDTH)), 4)


class Shifting(Module):
    def loss(self, batch):
        inputs = batch[:, :-1].contiguous()
        return self.tap.loss(self.net(inputs), inputs, batch[:, 1:])


class FirstRow(Module):
    def loss(self, batch):
        return super().loss({name: value[:1] for name, value in batch.items()})


class RowByRow(Module):
    def loss(self, batch):
        rows = [{name: value[[row]] for name, value in batch.items()} for row in range(2)]
        return sum(map(super().loss, rows))


class Popping(Module):
    def loss(self, batch):
        ids, labels = batch.pop("input_ids"), batch.pop("labels")
        return super().loss({"input_ids": ids, "labels": labels})


class TwoForwards(Module):
    def loss(self, batch):
        with torch.no_grad():
            self.net(batch["input_ids"].flip(1))
        return super().loss(batch) + self.net(batch["input_ids"]).mean()


class ThroughForward(Module):
    def forward(self, batch):
        return super().loss(batch)

    def loss(self, batch):
        return self(batch)


class NoModuleCalled(Module):
    def loss(self, batch):
        logits = self.net.head(self.net.embed.weight[batch["input_ids"]])
        return self.tap.next_token_loss(logits, batch)


class ReachingIn(Module):
    def loss(self, batch):
        inputs = batch[:, :-1].contiguous()
        return self.tap.loss(self.net.forward(inputs), inputs, batch[:, 1:])


class Checkpointed(Module):
    def loss(self, batch):
        def forward(ids):
            return self.net(ids).tanh()

        logits = checkpoint(forward, batch["input_ids"], use_reentrant=False)
        return self.tap.next_token_loss(logits, batch)


class Layers(Module):
    """No module sees all of it, and positions are looked up first."""

    def __init__(self):
        super().__init__()
        self.net = nn.ModuleList([nn.Embedding(n, VOCABULARY) for n in (1000, VOCABULARY)])

    def loss(self, batch):
        inputs = batch[:, :-1].contiguous()
        positions = self.net[0](torch.arange(WIDTH - 1).expand(len(batch), -1))
        return self.tap.loss(positions + self.net[1](inputs), inputs, batch[:, 1:])


@pytest.mark.parametrize(
    "kind", [FirstRow, RowByRow, Popping, TwoForwards, ThroughForward, NoModuleCalled, Checkpointed]
)
def test_ways_to_run_the_network(run, kind):
    result = fit(run, kind(), accumulate_grad_batches=2)
    assert (codes(result, "warning"), result.failed) == ({"same_order"}, False)  # no shuffling
    assert result.unstepped_tokens == 0


@pytest.mark.parametrize("kind", [Shifting, Layers, ReachingIn])
def test_a_step_that_cuts_inputs_and_targets_from_one_tensor(run, kind):
    assert fit(run, kind(), windows(), recording={"identity": "document"}).epochs == 2


def test_read_batch_says_what_counts(run):
    class Renamed(Module):
        def loss(self, batch):
            return super().loss({"input_ids": batch["text"], "labels": batch["answer"]})

    data = [{"text": b["input_ids"], "answer": b["labels"]} for b in loader()]
    data = DataLoader(data, batch_size=None)
    with pytest.raises(ExposureError, match=r"keys \['text', 'answer'\].*read_batch="):
        fit(run, Renamed(), data)
    read = {"read_batch": lambda b: {"input_ids": b["text"], "labels": b["answer"]}, "pad_id": 0}
    fit(run, Renamed(), data, recording=read)


def test_a_step_that_observes_for_itself(run):
    class Observing(Module):
        def loss(self, batch):
            self.trainer.callbacks[0].recorder.observe(batch["kept"])
            return super().loss(batch["kept"])

    data = [{"kept": a, "left": b} for a, b in zip(loader(), loader(seed=1), strict=True)]
    fit(run, Observing(), DataLoader(data, batch_size=None))


@pytest.mark.parametrize("accumulate", [1, 2])
def test_returning_none(run, accumulate):
    class Skipping(Module):
        def training_step(self, batch, batch_idx):
            if batch_idx == 1:
                return None
            loss = self.loss(batch)
            if batch_idx not in (3, 6, 7):
                return loss
            self.tap.open.pop()

        def on_before_optimizer_step(self, optimizer):
            if self.net.head.weight.grad is not None:
                self.tap.commit()

    result = fit(run, Skipping(), max_epochs=1, accumulate_grad_batches=accumulate)
    batches = list(loader())
    wasted = real_tokens([batches[3], batches[6], batches[7]])
    assert result.skipped_tokens + result.unstepped_tokens == wasted


def test_a_hook_that_ends_the_epoch_in_the_middle_of_an_update(run):
    class Ending(Module):
        def on_train_batch_start(self, batch, batch_idx):
            if batch_idx == 5:
                self.tap.open.clear()
                return -1

    result = fit(run, Ending(), accumulate_grad_batches=2)
    assert result.unstepped_tokens == 2 * real_tokens(list(loader())[4:5])


class Manual(Module):
    def __init__(self, script):
        super().__init__()
        self.automatic_optimization, self.script = False, script

    def training_step(self, batch, batch_idx):
        for action in self.script[batch_idx % len(self.script)].split():
            if action in ("backward", "again"):
                self.manual_backward(self.loss(batch))
                if action == "again":
                    self.tap.open.pop()
            elif action == "commit":
                self.tap.commit()
            elif action == "clear":
                self.zero_grad()
                self.tap.open.clear()
            else:
                self.optimizers()[int(action)].step()
                self.optimizers()[int(action)].zero_grad()

    def on_before_optimizer_step(self, optimizer):
        pass

    def configure_optimizers(self):
        return [torch.optim.SGD(part.parameters(), 0.1) for part in (self.net.embed, self.net.head)]


@pytest.mark.parametrize(
    "script",
    [
        ["backward 0 1 commit"],
        ["backward 0 again 1 commit"],  # as a GAN does
        ["backward 0 1 commit backward 0 1 commit"],  # as PPO does
        ["backward 0 commit backward 0 again 1 commit"],  # a critic that steps more often
        ["backward", "backward 0 1 commit"],
        ["backward clear", "", "backward 0 1 commit"],
        ["backward 0 commit", "backward 1 commit"],
        ["backward", "0 1 commit backward"],
    ],
    ids="|".join,
)
def test_manual_optimization_with_two_optimizers(run, script):
    fit(run, Manual(script), loader(12))


def test_two_optimizers_resume_by_updates_and_not_by_global_step(run, tmp_path):
    script = ["backward 0 1 commit"]
    for path in (None, run):
        first = trainer(path, max_epochs=1)
        first.fit(Manual(script), loader())
        first.save_checkpoint(tmp_path / f"{path is not None}")
    with pytest.raises(ExposureError, match=r"global_step \(22\).*resume_step="):
        trainer(run, max_epochs=2).fit(Manual(script), loader(), ckpt_path=tmp_path / "False")
    trainer(run, max_epochs=2).fit(Manual(script), loader(), ckpt_path=tmp_path / "True")
    assert column(run, "SELECT step FROM steps ORDER BY step") == list(range(1, 23))


def test_an_optimizer_that_runs_the_step_many_times(run):
    class LineSearch(Module):
        def configure_optimizers(self):
            return torch.optim.LBFGS(self.parameters(), max_iter=3)

    trainer(run, max_epochs=1).fit(LineSearch(), loader(6))
    assert (audit(run).steps, audit(run).D_total) == (3, real_tokens(loader(6)))


@pytest.mark.parametrize("shape", [list, dict])
def test_several_loaders(run, shape):
    class Mixing(Module):
        def loss(self, batch):
            return sum(map(super().loss, batch if shape is list else batch.values()))

    loaders = [loader(), loader(6, seed=1)]
    result = fit(run, Mixing(), loaders if shape is list else dict(zip("ab", loaders, strict=True)))
    assert len(result.multiplicity) > 1


@pytest.mark.parametrize("whole", [False, True])
def test_compiled_once_and_counted_once(run, whole):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    class Plain(Module):
        def training_step(self, batch, batch_idx):
            logits = self.net(batch[:, :-1])
            return nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())

    counts = []
    for path in (None, run):
        torch.compiler.reset()
        module = Plain()
        if whole:
            module = torch.compile(module, backend=backend, fullgraph=True)
        else:
            module.net = torch.compile(module.net, backend=backend, fullgraph=True)
        trainer(path, max_steps=14).fit(module, windows())
        counts.append(len(graphs))
    torch.compiler.reset()
    assert counts[1] == 2 * counts[0] > 0
    assert audit(run).D_total == audit(run).loss_tokens == 14 * 4 * (WIDTH - 1)


@pytest.mark.parametrize("when", ["__init__", "on_train_batch_start"])
def test_an_ema_copy_adds_no_tokens_and_no_parameters(run, when):
    class Distilling(Module):
        def on_train_batch_start(self, batch, batch_idx):
            self.ema = getattr(self, "ema", None) or copy.deepcopy(self.net).requires_grad_(False)

        def loss(self, batch):
            self.ema(batch["input_ids"].flip(1))
            return super().loss(batch)

    module = Distilling()
    if when == "__init__":
        module.on_train_batch_start(None, 0)
    assert fit(run, module).unstepped_tokens == 0
    assert column(run, "SELECT n_params FROM manifest") == [NET_PARAMETERS]


def test_another_frozen_part_is_counted_with_a_warning(run):
    module = Module()
    module.teacher = nn.Sequential(Net(), nn.LayerNorm(VOCABULARY))
    with pytest.warns(ExposureWarning, match="includes Sequential.*n_params="):
        fit(run, module, max_epochs=1)
    fit(run.with_name("told"), Module(), recording={"n_params": 7}, max_epochs=1)
    assert column(run.with_name("told"), "SELECT n_params FROM manifest") == [7]


def test_a_transformers_model_supplies_its_special_ids(run):
    from transformers import GPT2Config, GPT2LMHeadModel

    class Wrapping(Module):
        def loss(self, batch):
            output = self.net(**batch)
            self.tap.next_token_loss(output.logits, batch)
            return output.loss

    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": WIDTH}
    module = Wrapping()
    config = GPT2Config(vocab_size=VOCABULARY, eos_token_id=EOS, bos_token_id=EOS, **sizes)
    module.net = GPT2LMHeadModel(config)
    fit(run, module)
    assert column(run, "SELECT [eos_id, n_params] FROM manifest") == [
        [EOS, module.net.num_parameters()]
    ]


@pytest.mark.parametrize("workers", [0, 1])
def test_pictures_are_identified_by_their_index(run, workers):
    class Checking(Classifier):
        def on_train_epoch_end(self):
            assert isinstance(self.trainer.train_dataloader, DataLoader)

    options = {"num_workers": workers, "persistent_workers": bool(workers)}
    module, data = Checking(), DataLoader(Pictures(), 3, shuffle=True, **options)
    trainer(run, max_steps=7, accumulate_grad_batches=2).fit(module, data, data)
    result = assert_matches(run, module.tap.seen())
    assert (result.identity, len(result.multiplicity)) == ("example", 2)
    assert not codes(result, "warning", "error")
    names = column(run, "SELECT name FROM units WHERE tokens = 3")
    thrice = {row[0] for row in module.tap.rows if module.tap.rows.count(row) == 3}
    assert set(names) == {f"Pictures/{index}" for index in thrice}


def test_pictures_left_out_of_a_batch_are_called_out(run):
    class Halving(Classifier):
        def loss(self, batch):
            return super().loss([part[:2] for part in batch])

    with pytest.warns(ExposureWarning, match="ran 2 of a batch's 4 examples"):
        trainer(run, max_steps=2).fit(Halving(), DataLoader(Pictures(), 4))


@pytest.mark.parametrize("pictures", [False, True])
def test_checkpointed_blocks_in_a_module_that_is_compiled_whole(run, pictures):
    class Blocks(Module):
        def training_step(self, batch, batch_idx):
            hidden = batch[0].view(-1, 2, 8) if pictures else self.net[0](batch[:, :-1])
            for block in self.net[1:]:
                hidden = checkpoint(block, hidden, use_reentrant=False)
            return hidden.mean()

    module = Blocks()
    module.net = nn.ModuleList([nn.Embedding(VOCABULARY, 8), nn.Linear(8, 8), nn.Linear(8, 8)])
    module = torch.compile(module, backend="aot_eager", fullgraph=True)
    trainer(run, max_steps=14).fit(module, DataLoader(Pictures(), 2) if pictures else windows())
    torch.compiler.reset()
    assert audit(run).D_total == 14 * (2 if pictures else 4 * (WIDTH - 1))
