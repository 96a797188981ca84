"""Images and fields: the dataset index, or a declared id, is the unit."""

from collections import Counter

import pytest
import torch
from helpers import codes, column, trainable, update
from torch import nn
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    RandomSampler,
    Subset,
    TensorDataset,
)

from exposure import Recorder
from exposure.analysis import audit, sql


class Images(Dataset):
    """Augmented anew on each fetch. The label is the index, so tests see what was trained on."""

    def __init__(self, size=40):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return torch.rand(3, 6, 6), index


def classifier():
    return trainable(nn.Sequential(nn.Flatten(), nn.Linear(108, 2)))


def counted(run):
    units = sql(run, "SELECT split_part(name, '/', -1)::INT AS i, tokens FROM units").to_pydict()
    return dict(zip(units["i"], units["tokens"], strict=True))


def train(run, loaders, **wrap_options):
    model, optimizer = classifier()
    seen = Counter()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for loader in loaders:
            for images, labels in rec.wrap(loader, **wrap_options):
                model(images).mean().backward()
                update(optimizer)
                seen.update(labels.tolist())
    return seen


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_sampling_with_replacement(run, workers, persistent):
    data = Images()
    sampler = RandomSampler(data, replacement=True)
    loader = DataLoader(
        data, 6, sampler=sampler, num_workers=workers, persistent_workers=persistent
    )
    next(iter(loader))
    seen = train(run, [loader] * 3)
    result = audit(run)
    assert counted(run) == seen
    assert (result.identity, result.D_total, result.loss_tokens) == ("example", 120, 120)
    assert (result.multiplicity, result.findings) == (Counter(seen.values()), [])
    assert loader.batch_sampler.sampler is sampler


def test_subsets_and_concatenations_resolve_to_the_example(run):
    data = Images()
    mixture = ConcatDataset(
        [Subset(data, [3, 3, 5]), data, Subset(Subset(data, range(9, 20)), [1])]
    )
    seen = train(run, [DataLoader(mixture, 8, shuffle=True)])
    assert counted(run) == seen == Counter([*range(40), 3, 3, 5, 10])


def test_different_datasets_do_not_share_indices(run):
    tensors = [TensorDataset(torch.rand(8, 108), torch.arange(8)) for _ in range(2)]
    both = ConcatDataset([Images(5), Images(5)])
    train(run, [DataLoader(data, 4) for data in (Images(10), Images(12), both, *tensors)])
    result = audit(run)
    assert (result.multiplicity, result.findings) == ({1: 10 + 12 + 10 + 16}, [])


def test_lookalike_datasets_widen_the_bounds_until_named(tmp_path):
    train(tmp_path / "a", (DataLoader(Images(), 8) for _ in range(2)))
    result = audit(tmp_path / "a")
    assert (result.D_unique_low, result.D_unique_high) == (40, 80)
    assert "lookalike_datasets" in codes(result, "warning")
    train(tmp_path / "b", (DataLoader(Images(), 8) for _ in range(2)), name="photos")
    result = audit(tmp_path / "b")
    assert (result.multiplicity, codes(result)) == ({2: 40}, {"same_order"})


@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: x,
        lambda x: x.clone().flatten(1),
        lambda x: (x.bfloat16().float() - 0.5) / torch.tensor([0.22, 0.23, 0.24])[:, None, None],
    ],
)
def test_fetching_ahead_skipping_and_evaluating(run, prepare):
    model, optimizer = classifier()
    seen = Counter()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        batches = iter(rec.wrap(DataLoader(Images(), 4, shuffle=True)))
        upcoming = next(batches)
        for number in range(7):
            (images, labels), upcoming = upcoming, next(batches)
            if number not in (0, 3):
                model(prepare(images)).mean().backward()
                update(optimizer)
                seen.update(labels.tolist())
            with torch.no_grad():
                for images, _ in rec.wrap(DataLoader(Images(8), 4)):
                    model(prepare(images))
    assert (counted(run), audit(run).findings) == (seen, [])


def test_two_augmented_views_count_once(run):
    model, optimizer = classifier()
    loader = DataLoader(Images(), 4)
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for _ in range(2):
            for number, (images, _) in enumerate(rec.wrap(loader)):
                if number == 5:
                    break
                (model(images.flip(2)) * model(images.flip(3))).mean().backward()
                update(optimizer)
    result = audit(run)
    assert (result.multiplicity, codes(result)) == ({2: 20}, {"same_order"})


def test_augmenting_while_fetching_ahead_is_flagged_as_a_guess(run):
    model, optimizer = classifier()
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        batches = iter(rec.wrap(DataLoader(Images(), 4)))
        upcoming = next(batches)
        for _ in range(5):
            (images, _), upcoming = upcoming, next(batches)
            model(images.flip(2)).mean().backward()
            update(optimizer)
    assert counted(run) == Counter(range(20))
    assert "unmatched_forward" in codes(audit(run), "warning")


@pytest.mark.parametrize("observe", [True, False])
def test_indices_without_a_model(run, observe):
    loader = DataLoader(
        Images(),
        8,
        shuffle=True,
        collate_fn=lambda items: {"pixel_values": torch.stack([image for image, _ in items])},
    )
    with Recorder(run) as rec:
        for batch in rec.wrap(loader):
            if observe:
                rec.observe({"pixel_values": batch["pixel_values"].clone()})
            rec.step()
    assert counted(run) == Counter(range(40))


def test_declared_ids(run):
    images = torch.rand(3, 2, 4, 4)
    with Recorder(run) as rec:
        rec.observe((images, torch.arange(3)), ids=torch.tensor([1, 2, 2]))
        rec.observe({"field": images, "example_ids": ["1", "b", "b"]})
        rec.observe(images, spans=[[(1, 0, 1)], [("b", 0, 1)], [(9, 0, 1)]])
        rec.step()
    query = "SELECT coalesce('named ' || name, unit::VARCHAR) || ': ' || tokens FROM units"
    assert set(column(run, query)) == {"1: 2", "2: 2", "9: 1", "named 1: 1", "named b: 3"}


def test_examples_with_no_identity_have_a_total_and_no_unique_count(run):
    with Recorder(run) as rec:
        for _ in rec.wrap([(torch.rand(5, 7), torch.rand(5))] * 2):
            rec.step()
    result = audit(run)
    assert (result.D_total, result.D_unique, result.D_unique_high) == (10, None, 10)
    assert "unattributed" in codes(result, "warning")


def test_a_dataset_index_never_identifies_tokens_unless_asked(tmp_path):
    loader = DataLoader(TensorDataset(torch.arange(10, 60).unfold(0, 8, 1)), 4)
    for identity, unique in ((None, None), ("example", 43)):
        with Recorder(tmp_path / str(identity), identity=identity) as rec:
            for _ in rec.wrap(loader):
                rec.step()
        assert audit(tmp_path / str(identity)).D_unique == unique
