"""A run that is stopped and resumed, at any step, audits as the run in one piece."""

import dataclasses
import json

import corpora
import numpy as np
import pytest
import torch
import workloads
from corpora import EOS
from helpers import column, padded_batches, real_tokens

from exposure import Corpus, Recorder
from exposure.analysis import audit

DOCUMENTS = 24
OVERRUN = 2  # steps made after the checkpoint, and lost


def data(loader, width):
    documents = workloads.traced(corpora.prose()[:DOCUMENTS])
    rows = workloads.joined(
        list(workloads.passes(loader, documents, width, 2, np.random.default_rng(0)))
    )
    ids, mask = torch.tensor(rows.tokens), torch.tensor(rows.origins != workloads.PADDING)
    size = -(-len(ids) // 7)
    pairs = zip(ids.split(size), mask.split(size), strict=True)
    return [{"input_ids": ids, "attention_mask": mask} for ids, mask in pairs]


def launch(run, batches, first=0, stop=None, cursor=None, **options):
    """Returns the cursor before each step and after the last, as a JSON checkpoint holds it."""
    with Recorder(run, eos_id=EOS, **options) as rec:
        if cursor:
            rec.load_state_dict(cursor)
        cursors = [rec.state_dict()]
        for step, batch in list(enumerate(batches))[first:stop]:
            rec.observe(batch)
            rec.step(loss=step)
            cursors.append(rec.state_dict())
    return json.loads(json.dumps(cursors))


def figures(run):
    result = dataclasses.asdict(audit(run))
    return {k: v for k, v in result.items() if k not in ("run", "manifest", "rolled_back_tokens")}


@pytest.mark.parametrize(
    ("loader", "width", "with_corpus"),
    [
        (workloads.padded_truncated, 512, False),
        (workloads.reshuffled_packing, 128, False),
        (workloads.reshuffled_packing, 128, True),
        (lambda documents, width, _: workloads.cut(documents, width), 24, True),
    ],
    ids=["document", "passage", "aligned", "aligned in order"],
)
def test_resuming_at_every_step(tmp_path, loader, width, with_corpus):
    batches, options = data(loader, width), {}
    if with_corpus:
        options["corpus"] = Corpus.build(corpora.prose()[:DOCUMENTS], tmp_path / "c", eos_id=EOS)
    launch(tmp_path / "whole", batches, **options)
    expected = figures(tmp_path / "whole")
    assert expected["D_unique"]
    for held in range(len(batches) + 1):
        run = tmp_path / str(held)
        cursors = launch(run, batches, 0, held + OVERRUN, **options)
        launch(run, batches, held, None, cursors[held], **options)
        assert figures(run) == expected
        assert audit(run).rolled_back_tokens == real_tokens(batches[held : held + OVERRUN])


@pytest.mark.parametrize(("before", "after"), [(2, 4), (4, 1)])
def test_resuming_with_another_world_size(run, before, after):
    batches = padded_batches(6, size=8)

    def launch_all(attempt, world_size, *steps):
        shares = [
            [{k: v[r::world_size] for k, v in b.items()} for b in batches]
            for r in range(world_size)
        ]
        options = {"world_size": world_size, "attempt": attempt}
        return [launch(run, share, *steps, rank=r, **options) for r, share in enumerate(shares)]

    cursors = launch_all("a", before, 0, 4)[0]
    launch_all("b", after, 3, None, cursors[3])
    result = audit(run)
    assert (result.steps, result.multiplicity) == (6, {1: real_tokens(batches)})
    assert (result.rolled_back_tokens, result.failed) == (real_tokens(batches[3:4]), False)
    ranks = column(run, "SELECT count(*) FROM steps GROUP BY step ORDER BY step")
    assert ranks == [before] * 3 + [after] * 3
