"""Real text that every machine has, and a judge of alignments that knows each token's source."""

import ast
import functools
import re
import sysconfig
from pathlib import Path

import numpy as np
import workloads

from exposure import Corpus
from exposure.analysis import audit, sql

EOS, BOS, MASK, PRE, SUF, MID, FIRST_WORD = 1, 2, 3, 4, 5, 6, 10
_VOCABULARY = {}


def tokenized(text):
    """Words, signs and runs of white space, numbered as they are met."""
    words = re.findall(r" ?\w+| ?[^\w\s]|\s+", text)
    return [_VOCABULARY.setdefault(word, FIRST_WORD + len(_VOCABULARY)) for word in words]


@functools.cache
def _library():
    root = Path(sysconfig.get_path("stdlib"))
    paths = [*root.glob("*.py"), *root.glob("asyncio/*.py"), *root.glob("email/*.py")]
    return [path.read_text(encoding="utf-8") for path in sorted(paths)]


@functools.cache
def prose_texts():
    kinds = ast.FunctionDef | ast.ClassDef
    nodes = (n for text in _library() for n in ast.walk(ast.parse(text)) if isinstance(n, kinds))
    texts = (" ".join((ast.get_docstring(node) or "").split()) for node in nodes)
    return list(dict.fromkeys(text for text in texts if len(text) > 100))


@functools.cache
def prose():
    """Distinct docstrings, with a median of about 50 tokens."""
    return [[*tokenized(text), EOS] for text in prose_texts()]


@functools.cache
def code():
    """Modules, among them the codecs for code pages, which are nearly copies of one another."""
    codecs = sorted(Path(sysconfig.get_path("stdlib")).glob("encodings/cp1*.py"))
    texts = dict.fromkeys([*_library()[::3], *(path.read_text("utf-8") for path in codecs)])
    return [[*tokenized(text), EOS] for text in texts]


@functools.cache
def chat(turn_end=()):
    """Every example opens with the same 200 tokens."""
    prompt = [token for document in prose()[:20] for token in document[:-1]][:200]
    pairs = zip(prose()[100:500], prose()[500:900], strict=True)
    return [[*prompt, *turn_end, *q[:15], *turn_end, *a[:-1][:25], EOS] for q, a in pairs]


def aligned(path, documents, epochs, *, eos_id=EOS, drawn_from=None, **options):
    """The audit and the true D_unique, once the bounds and every certain token have been checked.

    The origins in `epochs` are those of `drawn_from`, which begins with `documents`.
    """
    epochs = [epochs] if isinstance(epochs, workloads.Rows) else list(epochs)
    corpus = Corpus.build(documents, path.with_name("corpus"), eos_id=eos_id)
    truth = workloads.record(path, epochs, corpus=corpus, **options)
    result = audit(path)
    assert result.D_unique_low <= truth <= result.D_unique_high
    origins = np.concatenate([rows.origins[rows.origins != workloads.PADDING] for rows in epochs])
    assert result.D_total == len(origins)
    claimed, certain = claims(path, drawn_from or documents)
    wrong = np.count_nonzero(claimed[certain] != origins[certain])
    # Text from outside the corpus can pass for the corpus's own; nothing else can.
    assert wrong <= (0.002 * len(origins) if drawn_from else 0)
    return result, truth


def claims(path, documents):
    """For each token trained on, the origin that the ledger gives it, and whether for certain."""
    pieces = sql(
        path,
        "SELECT coalesce(unit, -1) AS unit, start, stop, certain FROM pieces "
        "ORDER BY step, micro_batch, row, row_offset",
    )
    unit, start, stop, certain = (column.to_numpy() for column in pieces.columns)
    firsts, sizes = np.cumsum([0, *map(len, documents)])[unit] + start, stop - start
    along = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    origins = np.where(
        np.repeat(unit, sizes) < 0, workloads.NO_SOURCE, firsts.repeat(sizes) + along
    )
    return origins, certain.repeat(sizes)
