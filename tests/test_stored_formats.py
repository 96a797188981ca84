"""Ledgers and indexes, as they were written, must open in every later version.

The archives are never rebuilt. They hold what `write` and `write_2` gave.
"""

import shutil

import numpy as np
import workloads
from helpers import REPOSITORY, codes, collate, column

from exposure import Corpus, Recorder
from exposure.analysis import audit, leaks

EOS = 1
DOCUMENTS = [
    [(n * n + 31 * n * i + i**3) % 5003 + 2 for i in range(7 * n)] + [EOS] for n in range(1, 17)
]
SIZE = sum(map(len, DOCUMENTS))
NEAR_COPY = [6000, *DOCUMENTS[-1][1:]]


def write(folder):
    sources = {"short": DOCUMENTS[:8], "long": DOCUMENTS[8:] + DOCUMENTS[-1:]}
    corpus = Corpus.build(sources, folder / "corpus", eos_id=EOS)
    rows = workloads.padded(workloads.traced(DOCUMENTS), 128)
    workloads.record(folder / "run", rows, corpus=corpus)
    workloads.record(folder / "run", rows, corpus=corpus, resume_step=1)


def write_2(folder):
    """A fork whose journal is still open, with the sketch, a held-out set and clusters."""
    corpus = Corpus.build([*DOCUMENTS, NEAR_COPY], folder / "corpus", eos_id=EOS)
    corpus.cluster()
    options = {"corpus": corpus, "heldout": DOCUMENTS[-1:]}
    workloads.record(folder / "run", workloads.padded(workloads.traced(DOCUMENTS), 128), **options)
    with Recorder(folder / "live", parent=(folder / "run", 2), **options) as rec:
        rec.observe(collate([NEAR_COPY]))
        rec.step()
        rec.state_dict()
        shutil.copytree(folder / "live", folder / "fork", ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree(folder / "live")


def test_format_2(tmp_path):
    shutil.unpack_archive(REPOSITORY / "tests" / "samples" / "format2.zip", tmp_path)
    result = audit(tmp_path / "fork")
    assert result.multiplicity == {1: SIZE + len(NEAR_COPY)}
    assert (result.clusters["D_unique"], result.passages["unique"]) == (SIZE, SIZE + 1)
    assert codes(result) == {"heldout_leak", "near_duplicates", "unfinished"}
    assert [item["steps"] for item in leaks(tmp_path / "fork").leaks] == [[2, 3]]

    # What is hashed today must merge with what was hashed then.
    rows = workloads.padded(workloads.traced(DOCUMENTS), 128)
    workloads.record(tmp_path / "run", rows, corpus=tmp_path / "corpus", resume_step=2)
    assert audit(tmp_path / "run").passages["multiplicity"] == {2: SIZE}


def test_format_1(tmp_path):
    shutil.unpack_archive(REPOSITORY / "tests" / "samples" / "format1.zip", tmp_path)
    result, short = audit(tmp_path / "run"), sum(map(len, DOCUMENTS[:8]))
    assert result.multiplicity == {1: SIZE - short, 2: short}
    assert result.rolled_back_tokens == SIZE - short
    # Its second attempt began the rows again.
    assert [(f["code"], f["tokens"]) for f in result.findings] == [("resume_replay", short)]
    assert (result.sources["short"]["epochs"], result.coverage) == (2.0, 1.0)
    assert column(tmp_path / "run", "SELECT name FROM units WHERE copies = 2") == ["long#7"]

    rows = workloads.shuffled_rows(workloads.traced(DOCUMENTS), 88, np.random.default_rng(0))
    workloads.record(tmp_path / "new", rows, corpus=tmp_path / "corpus")
    assert audit(tmp_path / "new").certain_tokens >= SIZE - 2 * len(rows.tokens)
