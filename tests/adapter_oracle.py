"""What a loss really saw, counted without the recorder, for the Lightning and Accelerate tests."""

import dataclasses
import os
from collections import Counter

import torch
import torch.distributed as dist
from helpers import PAD, VOCABULARY, collate, documents, run_python
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from exposure.analysis import audit, sql

LAUNCH_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MASTER_ADDR": "127.0.0.1",
}
WIDTH = 12


class Tap:
    """Computes the loss, and notes the rows it was computed from."""

    def __init__(self):
        self.open, self.rows, self.terms, self.updates = [], [], 0, 0

    def loss(self, logits, inputs, targets):
        if torch.is_grad_enabled():
            rows = [[token for token in row if token != PAD] for row in inputs.tolist()]
            self.open.append((rows, int((targets != -100).sum())))
        return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    def next_token_loss(self, logits, batch):
        return self.loss(logits[:, :-1], batch["input_ids"], batch["labels"][:, 1:])

    def commit(self):
        self.rows += [row for rows, _ in self.open for row in rows]
        self.terms += sum(terms for _, terms in self.open)
        self.open, self.updates = [], self.updates + 1

    def seen(self):
        return {"rows": self.rows, "terms": self.terms, "updates": self.updates}


def assert_matches(run, *seen, units=True):
    """The audit equals the taps of all ranks."""
    result = audit(run)
    rows = Counter(tuple(row) for rank in seen for row in rank["rows"])
    multiplicity = Counter()
    for row, times in rows.items():
        multiplicity[times] += len(row)
    assert rows
    assert result.steps == seen[0]["updates"]
    assert result.D_total == sum(times * count for times, count in multiplicity.items())
    assert result.loss_tokens == sum(rank["terms"] for rank in seen)
    if units:
        assert {int(times): n for times, n in result.multiplicity.items()} == multiplicity
    return result


def assert_same_model(resumed, straight):
    """Equal audits, apart from the work that the resume threw away."""
    audits = [dataclasses.asdict(audit(run)) for run in (resumed, straight)]
    assert audits[0]["rolled_back_tokens"] > 0 == audits[1]["rolled_back_tokens"]
    for each in audits:
        for name in ("run", "manifest", "rolled_back_tokens", "attempts"):
            each.pop(name, None)
        each["findings"] = [f["code"] for f in each["findings"] if f["severity"] != "info"]
    assert audits[0] == audits[1]


def untouched(train, run):
    """`train(run)` gives the weights, random state and count of collectives of `train(None)`."""

    def collectives():
        return dist.group.WORLD._get_sequence_number_for_group() if dist.is_initialized() else 0

    results = []
    for path in (None, run):
        before = collectives()
        model = train(path)
        made = torch.tensor(collectives() - before)
        assert bool(made) == dist.is_initialized()
        results.append([*model.parameters(), torch.get_rng_state(), made])
    assert all(map(torch.equal, *results))
    return model


def evals(run):
    return [tuple(row.values()) for row in sql(run, _EVALS).to_pylist()]


_EVALS = "SELECT step, name, loss FROM evals ORDER BY step, name"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 8)
        self.drop = nn.Dropout(0.1)
        self.head = nn.Linear(8, VOCABULARY)

    def forward(self, input_ids):
        return self.head(self.drop(self.embed(input_ids)))


NET_PARAMETERS = VOCABULARY * 8 * 2 + VOCABULARY


def with_prompts(rows):
    """Only the labels know of the prompts and only the mask of the padding. `Net` gets neither."""
    batch = collate(rows, width=WIDTH)
    batch["labels"][:, :3] = -100
    return batch


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def loader(count=22, seed=0, stream=False, **options):
    rows = documents(count, 5, WIDTH - 1, seed)
    return DataLoader(Stream(rows) if stream else rows, 2, collate_fn=with_prompts, **options)


class Pictures(torch.utils.data.Dataset):
    """Labelled with their own index, which only the test reads."""

    def __len__(self):
        return 14

    def __getitem__(self, index):
        return torch.randn(1, 4, 4), index


def scalars(folder, tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder))
    return [(event.step, event.value) for event in events.Reload().Scalars(tag)]


def launch(*arguments, **options):
    done = run_python(*arguments, env=os.environ | LAUNCH_ENVIRONMENT, **options)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout
