"""Clusters against exact Jaccard similarity on sets of tuples, and against datasketch itself."""

import json
import pickle
import random
import shutil
from collections import Counter

import numpy as np
import pytest
import workloads
from corpora import EOS, code, prose
from datasketch import MinHash
from helpers import REPOSITORY, cli, codes, column

from exposure import Corpus, ExposureError
from exposure.analysis import audit
from exposure.clustering import stages, stored


def shingles(document):
    body = [token for token in document if token != EOS]
    return {tuple(body[i : i + 5]) for i in range(max(len(body) - 4, min(len(body), 1)))}


def jaccard(one, other):
    one, other = shingles(one), shingles(other)
    return len(one & other) / len(one | other)


def fresh(rng, count):
    return [rng.randrange(100_000, 200_000) for _ in range(count)]


def variant(document, rng):
    """Close above 0.9, with new tokens in one place."""
    place = rng.randrange(len(document))
    for count in range(len(shingles(document)) // 9 - 5, -8, -2):
        edited = document[:place] + fresh(rng, max(count, 1)) + document[place:]
        if jaccard(document, edited) >= 0.9:
            return edited
    return [*document[:-1], *fresh(rng, 1), EOS]


def clustered(path, documents):
    """The corpus and each document's cluster, once every decision has been checked."""
    corpus = Corpus.build(documents, path / "corpus", eos_id=EOS)
    for row in corpus.cluster().members.to_pylist():
        assert (
            row["similarity"] == jaccard(documents[row["unit"]], documents[row["cluster"]]) >= 0.75
        )
    return corpus, corpus.documents()["cluster"].to_pylist()


@pytest.mark.parametrize("length", [14, 60, 2500])
def test_planted_pairs_are_found_and_distant_ones_are_not(tmp_path, length):
    rng = random.Random(0)
    texts = code() if length > 100 else prose()[:400]
    bases = [[*text[:-1][:length], EOS] for text in texts if len(text) > min(length, 100)]
    near = [variant(base, rng) for base in bases]
    far = [[*base[: len(base) // 2], *fresh(rng, len(base) // 2), EOS] for base in bases]
    _, found = clustered(tmp_path, bases + near + far)
    first, second, third = np.reshape(found, (3, -1))
    assert np.mean(first == second) >= 0.98
    distant = [jaccard(*pair) < 0.5 for pair in zip(bases, far, strict=True)]
    assert np.mean(distant) > 0.9
    assert not (first == third)[distant].any()


def test_a_chain_is_not_closed(tmp_path):
    rng = random.Random(1)
    text = fresh(rng, 800)
    chain = [text[first : first + 200] for first in rng.sample(range(0, 600, 10), 60)]
    _, found = clustered(tmp_path, chain)
    assert len(set(found)) < 30
    assert all(
        jaccard(chain[i], chain[j]) >= 0.5
        for i in range(60)
        for j in range(i)
        if found[i] == found[j]
    )


def test_crowded_buckets_however_the_work_is_divided(tmp_path, monkeypatch):
    rng = random.Random(2)
    template, base = fresh(rng, 80), fresh(rng, 100)
    strangers = [[*template, *fresh(rng, 20), EOS] for _ in range(2000)]
    twins = [variant(document, rng) for document in strangers[:300]]
    corpus, found = clustered(
        tmp_path, strangers + twins + [base + fresh(rng, 5) for _ in range(500)]
    )
    assert found[:2000] == list(range(2000))
    assert np.mean(np.equal(found[2000:2300], range(300))) >= 0.98
    assert set(found[2300:]) == {2300}
    before = corpus.clusters.members
    monkeypatch.setattr(stages, "CORES", 3)
    monkeypatch.setattr(stages, "_UNITS_A_CALL", 7)
    assert corpus.cluster().members == before


def test_short_empty_and_equal_documents(tmp_path):
    corpus, found = clustered(tmp_path, [[], [900], [900, 0], [0], [900], [], [0, 900]])
    assert found == [0, 1, 2, 3, 1, 0, 6]
    assert Corpus.build([b"some bytes"], tmp_path / "bytes").cluster().settings.shingle == 20
    for options in ({"threshold": 80}, {"shingle": 0}, {"permutations": 2}, {"seed": -1}):
        with pytest.raises(ExposureError, match="Pass a"):
            corpus.cluster(**options)
    assert corpus.cluster(threshold=1, permutations=16).counts["largest_cluster"] == 1


@pytest.mark.parametrize("largest", [250, 60_000, 1 << 20])
def test_signatures_are_datasketchs(tmp_path, largest):
    rng = np.random.default_rng(0)
    documents = [rng.integers(2, largest, size).tolist() for size in (0, 3, 5, 13, 1028, 1100)]
    corpus = Corpus.build(documents, tmp_path / "corpus", eos_id=EOS)
    lookup = corpus.lookup(shingle=5, permutations=100, seed=7)
    for number, document in enumerate(documents):
        theirs = MinHash(100, 7, hashfunc=lookup.hashfunc, scheme="affine32")
        for shingle in shingles(document):
            theirs.update(shingle)
        for given in (number, document, [*document, EOS]):
            assert lookup.minhash(given).hashvalues.tolist() == theirs.hashvalues.tolist()
    [row] = lookup.similar(documents[5][20:]).to_pylist()
    assert (row["unit"], row["similarity"]) == (5, jaccard(documents[5], documents[5][20:]))
    assert not len(lookup.similar([5, 6, 7]))
    with pytest.raises(ExposureError, match="not a document"):
        lookup.similar("text")


def family():
    rng = random.Random(3)
    bases = [[*fresh(rng, 100), EOS] for _ in range(12)]
    return bases + [[*fresh(rng, 4), *base] for base in bases[:8]]


def test_clusters_live_and_die_with_their_documents(tmp_path, monkeypatch):
    corpus, found = clustered(tmp_path, family())
    file, pickled = corpus.path / "clusters.parquet", pickle.dumps(corpus)
    data = file.read_bytes()
    for given in (family(), {"renamed": family()}):
        again = Corpus.build(given, corpus.path, eos_id=EOS, overwrite=True)
        assert again.documents()["cluster"].to_pylist() == found
    other = Corpus.build(family()[1:], corpus.path, eos_id=EOS, overwrite=True)
    assert other.clusters is None
    for stale in (corpus.cluster, lambda: pickle.loads(pickled)):
        with pytest.raises(ExposureError, match="was replaced"):
            stale()
    for content, message in (
        (data, "made for the corpus"),
        (data[:-9], "damaged"),
        (b"", "damaged"),
    ):
        file.unlink(missing_ok=True)
        file.write_bytes(content)
        with pytest.raises(ExposureError, match=message):
            Corpus(corpus.path).documents()
    with monkeypatch.context() as patch:
        patch.setattr(stored, "FORMAT_VERSION", 2)
        other.cluster()
    with pytest.raises(ExposureError, match="Upgrade"):
        Corpus(corpus.path).documents()


def test_an_open_corpus_keeps_its_own_labels(tmp_path):
    old = Corpus.build({"old": [{"input_ids": [5, 6], "id": "a"}]}, tmp_path / "corpus")
    new = {"x": [{"input_ids": [7], "id": "b"}] * 2, "y": [[8]]}
    Corpus.build(new, old.path, overwrite=True).cluster()
    [row] = old.documents().to_pylist()
    assert (row["source"], row["name"], row["copies"], row["cluster"]) == ("old", "a", 1, None)


def test_the_command_on_format_1(tmp_path):
    shutil.unpack_archive(REPOSITORY / "tests" / "samples" / "format1.zip", tmp_path)
    done = cli("cluster", tmp_path / "corpus", "--json")
    assert json.loads(done.stdout)["clusters"] == 16, done.stderr
    result = audit(tmp_path / "run")
    assert result.clusters["multiplicity"] == result.multiplicity
    assert codes(result) == {"resume_replay"}


def test_the_audit_against_a_counter(tmp_path, run):
    documents = family()
    corpus = Corpus.build(documents, tmp_path / "corpus", eos_id=EOS)
    rows = workloads.padded(workloads.traced(documents), 128)
    workloads.record(run, rows, 4, corpus=corpus)
    assert audit(run).clusters is None
    corpus.cluster()
    workloads.record(run, rows, 4, corpus=corpus, resume_step=2)
    trained = [*range(8), *range(20)]
    for step, basis in ((None, "input"), (6, "input"), (None, "loss")):
        numbers = trained[: step and 4 * step]
        seen = Counter(
            (n % 12, i) for n in numbers for i in range(basis == "loss", len(documents[n]))
        )
        result = audit(run, until_step=step, basis=basis)
        assert result.clusters["multiplicity"] == Counter(seen.values())
        assert result.clusters["D_unique_low"] == result.clusters["D_unique_high"] == len(seen)
        assert (result.clusters["units"], codes(result)) == (
            12,
            {"near_duplicates", "resume_replay"},
        )
    assert audit(run).clusters["coverage"] == 1
    assert column(run, "SELECT cluster FROM units ORDER BY unit") == [n % 12 for n in range(20)]

    other = Corpus.build(documents[::-1], tmp_path / "other", eos_id=EOS)
    workloads.record(run, rows, 4, corpus=other, resume_step=7)
    assert codes(audit(run), "info") == {"no_cluster_count"}
    (corpus.path / "clusters.parquet").write_bytes(b"damage")
    assert codes(audit(run, until_step=7), "warning") == {"no_cluster_count"}
    shutil.rmtree(corpus.path)
    result = audit(run, until_step=7)
    assert (result.clusters, codes(result, "info")) == (None, {"no_cluster_count"})
