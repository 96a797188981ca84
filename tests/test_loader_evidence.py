"""What the recorder keeps for the loader findings: passes, label counts and unmarked padding."""

import random
from collections import deque
from contextlib import suppress
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
import trainers
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from accelerate.data_loader import prepare_data_loader
from helpers import (
    EOS,
    MASK,
    PAD,
    REPOSITORY,
    TinyLM,
    codes,
    collate,
    column,
    documents,
    pad,
    padded_batches,
    record,
    trainable,
    update,
    words,
)
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader
from trainers import isolated  # noqa: F401
from transformers.trainer_pt_utils import LengthGroupedSampler

from exposure import Recorder
from exposure.analysis import sql
from exposure.integrations import accelerate, transformers
from exposure.integrations.lightning import ExposureCallback
from exposure.recording.sampling import sampling

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
DOCS = documents(12)


def rows(run, query):
    return [tuple(row.values()) for row in sql(run, query).to_pylist()]


def passes(run):
    """(pass, first step, step at which it ended, dataset size)"""
    return rows(
        run,
        "SELECT pass_index, list(step) FILTER (NOT ended), list(step) FILTER (ended), "
        "list(DISTINCT dataset_size) FROM passes GROUP BY ALL ORDER BY 2",
    )


def spanning(*steps, size=12):
    """What `passes` gives for passes with these first and last steps."""
    return [(n, [first], last and [last], [size]) for n, (first, last) in enumerate(steps)]


def loader(**options):
    return data.DataLoader(DOCS, 2, collate_fn=collate, **options)


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(DOCS)


def reading_ahead(batches, depth):
    queue = deque()
    for batch in batches:
        queue.append(batch)
        if len(queue) > depth:
            yield queue.popleft()
    yield from queue


class Loop:
    """A loop that the recorder sees through hooks or through `observe`."""

    def __init__(self, run, how, **options):
        self.model, self.optimizer = trainable()
        self.observes = how == "observe"
        model = self.model if how == "model" else None
        self.rec = Recorder(run, model=model, optimizer=self.optimizer, **options)

    def train(self, batch, steps=True):
        if self.observes:
            self.rec.observe(batch)
        self.model(**batch).backward()
        if steps:
            update(self.optimizer)


@pytest.mark.parametrize("how", ["model", "observe", "wrap"])
def test_a_pass_ends_only_when_it_is_exhausted(run, how):
    loop = Loop(run, how)
    with loop.rec as rec:
        for stop in (None, 4, 6, None):
            for number, batch in enumerate(rec.wrap(loader(shuffle=True)), 1):
                loop.train(batch)
                if number == stop:
                    break
    assert passes(run) == spanning((1, 6), (7, None), (11, None), (17, 22))
    indices = column(run, "SELECT pass_index FROM steps ORDER BY step")
    assert indices == [0] * 6 + [1] * 4 + [2] * 6 + [3] * 6


@pytest.mark.parametrize("how", ["model", "observe"])
@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("steps", [4, 5, 6])
def test_batches_read_ahead_must_be_trained_for_the_pass_to_end(run, how, depth, steps):
    loop = Loop(run, how)
    with loop.rec as rec:
        for number, batch in enumerate(reading_ahead(rec.wrap(loader()), depth), 1):
            loop.train(batch)
            rec.state_dict()
            if number == steps:
                break
    assert passes(run) == spanning((1, 6 if steps == 6 else None))


@pytest.mark.parametrize("how", ["model", "observe"])
@pytest.mark.parametrize("skipped", [{0, 1}, {5}])
def test_a_pass_with_skipped_batches_still_ends(run, how, skipped):
    loop = Loop(run, how)
    with loop.rec as rec:
        for _ in range(2):
            for number, batch in enumerate(rec.wrap(loader())):
                if number not in skipped:
                    loop.train(batch)
    steps = 6 - len(skipped)
    assert passes(run) == spanning((1, steps), (steps + 1, 2 * steps))


@pytest.mark.parametrize("how", ["model", "observe", "wrap"])
def test_accumulation_across_passes_ends_each_at_the_step_that_takes_its_last_batch(run, how):
    loop = Loop(run, how)
    with loop.rec as rec:
        batches = (batch for _ in range(3) for batch in rec.wrap(loader()))
        for number, batch in enumerate(batches, 1):
            loop.train(batch, steps=number % 4 == 0)
            rec.state_dict()
    assert passes(run) == spanning((1, 2), (2, 3), (4, None))  # two batches are never stepped


@pytest.mark.parametrize("how", ["model", "observe"])
def test_an_evaluation_is_no_pass(run, how):
    loop = Loop(run, how)
    with loop.rec as rec:
        for batch in padded_batches(3, seed=1):
            loop.train(batch)
            with torch.no_grad():
                for held_out in rec.wrap(loader()):
                    loop.model(**held_out)
    assert passes(run) == []


@pytest.mark.parametrize("relaunched", [False, True])
def test_a_checkpoint_at_the_last_step_keeps_the_end_and_an_earlier_one_drops_it(run, relaunched):
    for step, expected in ((6, 6), (5, None)):
        loop, cursors = Loop(run / str(step), "model"), {}
        for number, batch in enumerate(loop.rec.wrap(loader()), 1):
            loop.train(batch)
            cursors[number] = loop.rec.state_dict()
        if relaunched:
            loop.rec.close()
            loop = Loop(run / str(step), "model")
        with loop.rec as rec:
            rec.load_state_dict(cursors[step])
            loop.train(*padded_batches(1, seed=1))
        assert passes(run / str(step)) == spanning((1, expected))


def test_a_crash_ends_no_pass(run):
    def failing():
        yield from padded_batches(2)
        raise MemoryError

    loop = Loop(run, "model")
    with suppress(MemoryError), loop.rec as rec:
        for batch in rec.wrap(failing()):
            loop.train(batch)
    assert passes(run) == spanning((1, None), size=None)


def test_a_dataset_has_a_size_only_under_samplers_that_cover_it():
    class Halving(data.SequentialSampler):
        def __iter__(self):
            return iter(range(0, 12, 2))

    class Sized(Stream):
        def __len__(self):
            return 12

    class Endless(data.Dataset):
        def __len__(self):
            raise RuntimeError

    def sharded(source):
        return prepare_data_loader(source, num_processes=2, process_index=1)

    weighted = data.WeightedRandomSampler([1] * 12, 12)
    covering = [
        loader(),
        loader(shuffle=True),
        loader(drop_last=True),
        loader(sampler=data.DistributedSampler(DOCS, 2, 0)),
        loader(sampler=LengthGroupedSampler(2, lengths=[len(doc) for doc in DOCS])),
        loader(sampler=DistributedSamplerWrapper(data.RandomSampler(DOCS), num_replicas=2, rank=0)),
        data.DataLoader(DOCS, batch_size=None),
        StatefulDataLoader(DOCS, 2, shuffle=True),
        sharded(loader(shuffle=True)),
        skip_first_batches(sharded(loader()), 1),
    ]
    others = [
        DOCS,
        data.DataLoader(Sized()),
        data.DataLoader(Endless()),
        loader(sampler=range(12)),
        loader(sampler=Halving(DOCS)),
        loader(sampler=data.SequentialSampler(range(6))),
        loader(sampler=data.SubsetRandomSampler(range(12))),
        loader(sampler=data.RandomSampler(DOCS, replacement=True)),
        loader(sampler=data.RandomSampler(DOCS, num_samples=6)),
        loader(sampler=weighted),
        loader(sampler=DistributedSamplerWrapper(weighted, num_replicas=2, rank=0)),
        sharded(loader(sampler=weighted)),
    ]
    state = torch.get_rng_state()
    assert [sampling(loader).dataset_size for loader in covering] == [12] * len(covering)
    assert [sampling(loader).dataset_size for loader in others] == [None] * len(others)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("build", "settings", "expected"),
    [
        (trainers.make, {}, spanning((1, 5), (6, 10), size=26)),
        (trainers.make, {"max_steps": 9}, spanning((1, 5), (6, None), size=26)),
        (trainers.make, {"mode": "padded"}, spanning((1, 5), (6, 10), size=26)),
        (trainers.streamed, {"max_steps": 9}, spanning((1, 5), (6, None), size=None)),
        (
            trainers.streamed,
            {"max_steps": 13, "gradient_accumulation_steps": 1},
            spanning((1, 13), size=None),
        ),
    ],
)
def test_the_passes_of_a_trainer(tmp_path, run, build, settings, expected):
    trainer = build(tmp_path, **settings)
    trainer.args.eval_strategy = "no" if build is trainers.streamed else "epoch"
    transformers.track(trainer, run, expect="epochs=2")
    trainer.train()
    assert passes(run) == expected
    firsts = rows(run, "SELECT pass_index, [min(step)] FROM steps GROUP BY 1 ORDER BY 1")
    assert firsts == [row[:2] for row in expected]
    assert column(run, "SELECT intent FROM manifest") == ['{"epochs": 2.0}']


@pytest.mark.parametrize("dispatched", [False, True])
def test_the_passes_of_accelerate(run, dispatched):
    accelerator = Accelerator(
        cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatched)
    )
    with accelerate.track(accelerator, run, expect="epochs=3"):
        model, optimizer, batches = accelerator.prepare(*trainable(), loader(shuffle=True))
        for stop in (None, 5, None):
            for number, batch in enumerate(batches):
                if number == stop:  # the last batch has been fetched by now
                    break
                accelerator.backward(model(**batch))
                update(optimizer)
    assert passes(run) == spanning((1, 6), (7, None), (12, 17))
    assert column(run, "SELECT intent FROM manifest") == ['{"epochs": 3.0}']


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = TinyLM()

    def training_step(self, batch):
        return self.model(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.mark.parametrize(
    ("batches", "settings", "expected"),
    [
        (loader(), {"max_steps": 11}, spanning((1, 6), (7, None))),
        (loader(), {"limit_train_batches": 4}, spanning((1, None), (5, None))),
        (
            data.DataLoader(Stream(), 2, collate_fn=collate),
            {"limit_train_batches": 4},
            spanning((1, None), (5, None), size=None),
        ),
        (loader(), {"accumulate_grad_batches": 4}, spanning((1, 2), (3, 4))),
        (StatefulDataLoader(DOCS, 2, collate_fn=collate), {}, spanning((1, 6), (7, 12))),
        (
            data.DataLoader(Stream(), 2, collate_fn=collate),
            {"max_steps": 11},
            spanning((1, 6), (7, None), size=None),
        ),
    ],
)
def test_the_passes_of_lightning(run, batches, settings, expected):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    callback = ExposureCallback(run, expect="fixed-order")
    lightning.Trainer(
        accelerator="cpu", max_epochs=2, callbacks=[callback], **quiet, **settings
    ).fit(Module(), batches)
    assert passes(run) == expected
    assert column(run, "SELECT intent FROM manifest") == ['{"fixed_order": true}']


def label_counts(run, batches, **options):
    record(run, batches, **options)
    return rows(run, "SELECT * EXCLUDE (run, attempt, rank, step) FROM label_counts ORDER BY step")


@pytest.mark.parametrize("form", ["labels", "shift_labels", "loss_mask"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_label_counts_equal_a_count_by_hand(run, form, side):
    rng, batches, expected = random.Random(0), [], []
    for _ in range(20):
        texts = [[*words(rng, rng.randint(0, 9)), rng.choice([EOS, 7])] for _ in range(5)]
        terms = [[0] + [rng.random() < 0.3 for _ in text[1:]] for text in texts]
        batch = collate(texts, side, width=12)
        loss_mask = pad(terms, 0, side, 12).long()
        labels = batch.pop("labels").masked_fill(loss_mask == 0, -100)
        forms = {"labels": labels, "shift_labels": labels.roll(-1, 1), "loss_mask": loss_mask}
        batches.append(batch | {form: forms[form]})
        pairs = [pair for pair in zip(texts, terms, strict=True) if len(pair[0]) > 1]
        untargeted = [len(text) for text, marks in pairs if not any(marks)]
        eos_rows = sum(EOS in row[1:] for row in batch["input_ids"].tolist())
        eos_targets = sum(text[-1] == EOS and marks[-1] for text, marks in pairs)
        expected.append((eos_rows, eos_targets, len(pairs), len(untargeted), sum(untargeted)))
    assert label_counts(run, batches, eos_id=EOS) == expected


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("eos_id", [None, 77])
def test_the_eos_is_read_from_padding_that_also_ends_the_text(run, side, eos_id):
    def masked(texts):
        ids = pad(texts, EOS, side)
        return collate(texts, side) | {
            "input_ids": ids,
            "labels": ids.masked_fill(ids == EOS, -100),
        }

    batches = [masked(DOCS[:4]), masked(DOCS[4:5]), collate(DOCS[5:6])]
    counts = label_counts(run, batches, eos_id=eos_id)
    assert [row[:2] for row in counts] == [(4, 0), (1, 0), (1, 1)]


def test_a_text_that_ends_in_the_pad_id_by_chance_leaves_the_eos_alone(run):
    batch = collate([[*DOCS[0], PAD], *DOCS[1:]], width=40)
    assert label_counts(run / "named", [batch], eos_id=EOS)[0][:2] == (12, 12)
    assert label_counts(run / "unnamed", [batch])[0][:2] == (0, 0)


def test_label_counts_add_up_over_an_applied_step_and_leave_out_cuts_of_a_stream(run):
    packed = torch.tensor([[5, 6, EOS, 7, 8, 9, EOS], [8, 9, EOS, 4, 5, 6, 7]])
    positions = torch.tensor([[0, 1, 2, 0, 1, 2, 3], [4, 5, 6, 0, 1, 2, 3]])
    labels = packed.masked_fill(torch.arange(7) > 2, -100)
    with Recorder(run, eos_id=EOS) as rec:
        for skipped in (False, True):
            for _ in range(3):
                rec.observe({"input_ids": packed, "position_ids": positions, "labels": labels})
            rec.observe(packed)
            rec.step(skipped=skipped)
    counts = rows(run, "SELECT * EXCLUDE (run, attempt, rank) FROM label_counts")
    assert counts == [(1, 6, 6, 6, 3, 12)]


def test_other_losses_have_no_label_counts(run):
    ids = torch.tensor(documents(4, 30, 30))
    hidden = torch.arange(30) % 5 == 1
    kinds = {
        "assumed": ids,
        "masked": {"input_ids": ids.masked_fill(hidden, MASK), "labels": ids.where(hidden, -100)},
        "classes": {"input_ids": ids, "labels": torch.arange(4)},
        "tags": {"input_ids": ids, "labels": ids % 3},
        "images": {"pixel_values": torch.ones(4, 3, 2, 2), "example_ids": [0, 1, 2, 3]},
    }
    for name, batch in kinds.items():
        assert label_counts(run / name, [batch], eos_id=EOS) == [], name


def warns_of_padding(run, ids, size, **options):
    batches = [(part[:, :-1], part[:, 1:]) for part in ids.split(size)]
    return "unmarked_padding" in codes(record(run, batches, **options))


@pytest.mark.parametrize("size", [1, 2, 16])
def test_runs_of_one_token_in_packed_code_are_not_padding(run, size):
    code = b"".join(map(Path.read_bytes, sorted((REPOSITORY / "exposure/lineage").glob("*.py"))))
    code = code.replace(b"    ", b" " * 12).replace(b"\n\n\n", b"\n" + b"#" * 200 + b"\n")
    ids = torch.tensor(np.frombuffer(code[: 400 * 65], np.uint8)).long().view(400, 65)
    assert int((ids[:, -17:] == ids[:, -1:]).all(1).sum()) > 10
    assert not warns_of_padding(run / "unnamed", ids, size)
    assert not warns_of_padding(run / "named", ids, size, pad_id=ord(" "))


@pytest.mark.parametrize("size", [1, 2, 16])
def test_unmarked_padding_is_caught_in_batches_of_any_size(run, size):
    assert warns_of_padding(run / "unnamed", pad(documents(64)), size)
    nearly_full = pad(documents(8, 20, 26) + documents(56, 30, 30))
    assert warns_of_padding(run / "named", nearly_full, size, pad_id=PAD)
