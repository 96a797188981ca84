"""A wrapped loader is the user's loader."""

import pytest
import torch
from helpers import column
from torch.utils.data import DataLoader, Dataset

from exposure import Recorder


def test_batches_length_and_attributes_pass_through(run):
    batches = [torch.arange(6)[None] + n for n in range(3)]
    loader = DataLoader(batches, batch_size=None)
    with Recorder(run) as rec:
        wrapped = rec.wrap(loader)
        wrapped.note = "mine"
        assert all(ours is theirs for ours, theirs in zip(wrapped, batches, strict=True))
        assert (len(wrapped), wrapped.dataset, loader.note) == (3, batches, "mine")
        assert wrapped.sampler is loader.sampler
    assert len(list(wrapped)) == 3


def test_a_generator_stays_an_iterator_with_no_length(run):
    with Recorder(run) as rec:
        wrapped = rec.wrap(torch.arange(4)[None] + n for n in range(3))
        assert next(wrapped).tolist() == [[0, 1, 2, 3]]
        assert len(list(wrapped)) == 2
        assert not hasattr(wrapped, "__len__")


@pytest.mark.parametrize("workers", [0, 1])
def test_indices_stay_in_step_past_a_batch_that_fails_to_load(run, workers):
    class Flaky(Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            if index == 1:
                raise KeyError(index)
            return torch.rand(2, 2)

    with Recorder(run) as rec:
        batches = iter(rec.wrap(DataLoader(Flaky(), num_workers=workers)))
        next(batches)
        with pytest.raises(KeyError):
            next(batches)
        next(batches)
        rec.step()
    assert column(run, "SELECT name FROM units ORDER BY name") == ["Flaky/0", "Flaky/2"]
