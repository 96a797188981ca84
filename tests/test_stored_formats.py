"""A ledger and an index of format 1, as they were written, must open in every later version.

The archive is never rebuilt. It holds what `write` gave.
"""

import shutil

import numpy as np
import workloads
from helpers import REPOSITORY, column

from exposure import Corpus
from exposure.analysis import audit

EOS = 1
DOCUMENTS = [
    [(n * n + 31 * n * i + i**3) % 5003 + 2 for i in range(7 * n)] + [EOS] for n in range(1, 17)
]
SIZE = sum(map(len, DOCUMENTS))


def write(folder):
    sources = {"short": DOCUMENTS[:8], "long": DOCUMENTS[8:] + DOCUMENTS[-1:]}
    corpus = Corpus.build(sources, folder / "corpus", eos_id=EOS)
    rows = workloads.padded(workloads.traced(DOCUMENTS), 128)
    workloads.record(folder / "run", rows, corpus=corpus)
    workloads.record(folder / "run", rows, corpus=corpus, resume_step=1)


def test_format_1(tmp_path):
    shutil.unpack_archive(REPOSITORY / "tests" / "samples" / "format1.zip", tmp_path)
    result, short = audit(tmp_path / "run"), sum(map(len, DOCUMENTS[:8]))
    assert result.multiplicity == {1: SIZE - short, 2: short}
    assert (result.rolled_back_tokens, result.findings) == (SIZE - short, [])
    assert (result.sources["short"]["epochs"], result.coverage) == (2.0, 1.0)
    assert column(tmp_path / "run", "SELECT name FROM units WHERE copies = 2") == ["long#7"]

    rows = workloads.shuffled_rows(workloads.traced(DOCUMENTS), 88, np.random.default_rng(0))
    workloads.record(tmp_path / "new", rows, corpus=tmp_path / "corpus")
    assert audit(tmp_path / "new").certain_tokens >= SIZE - 2 * len(rows.tokens)
