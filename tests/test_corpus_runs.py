"""What a run with a corpus records, and what its audit then says."""

import json
import shutil
from collections import Counter

import duckdb
import numpy as np
import pytest
import torch
import workloads
from corpora import EOS, claims, prose
from helpers import REPOSITORY, cli, codes, column
from workloads import cut, padded, random_windows, traced

from exposure import Corpus, ExposureError, ExposureWarning, Recorder
from exposure.analysis import audit, sql


def size(documents):
    return sum(map(len, documents))


def whole(documents):
    return padded(traced(documents), max(map(len, documents)))


@pytest.fixture
def mixture(run):
    """The web once, the books three times, and the news never."""
    sources = {"web": prose()[:100], "books": prose()[100:130], "news": prose()[130:150]}
    corpus = Corpus.build(sources, run.with_name("corpus"), eos_id=EOS)
    workloads.record(run, whole(sources["web"][:80] + 3 * sources["books"]), corpus=corpus.path)
    return sources


def test_each_source_has_the_figures_of_a_run_on_it_alone(run, mixture):
    result = audit(run, r_star=5)
    used = {"web": mixture["web"][:80], "books": 3 * mixture["books"]}
    for name, documents in used.items():
        workloads.record(run.with_name(name), whole(documents), identity="document")
        alone, figures = audit(run.with_name(name), r_star=5), dict(result.sources[name])
        assert figures.pop("share") == size(documents) / result.D_total
        assert figures.pop("corpus_tokens") == size(mixture[name])
        assert figures.pop("dropped_tokens") == size(mixture[name]) - alone.D_unique
        assert figures.pop("truncated_tokens") == 0
        assert figures.pop("coverage") == alone.D_unique / size(mixture[name])
        assert figures == {key: getattr(alone, key) for key in figures}
        assert {"kish_support", "multiplicity", "D_unique_high", "effective_data"} < figures.keys()
    news = result.sources["news"]
    assert (news["D_unique"], news["D_unique_high"], news["epochs"]) == (0, 0, None)
    assert result.coverage == result.D_unique / size(prose()[:150])


def test_the_summary_and_sql_name_sources_and_documents(run, mixture):
    lines = [line.split() for line in cli("audit", run).stdout.splitlines()]
    tokens = size(mixture["books"])
    books = next(line for line in lines if line[:1] == ["books"])
    assert (books[1], *books[3:6]) == (f"{3 * tokens:,}", f"{tokens:,}", "3.00", "100.0%")
    query = "SELECT name, source, copies, max_multiplicity FROM units WHERE unit = 102"
    assert list(sql(run, query).to_pylist()[0].values()) == ["books#2", "books", 1, 3]


def test_the_worked_query_for_the_mixture(run, mixture):
    query = (REPOSITORY / "docs" / "sql.md").read_text("utf-8").split("```sql")[-1].split("```")[0]
    assert column(run, f"SELECT tokens FROM ({query}) ORDER BY source") == [
        3 * size(mixture["books"]),
        size(mixture["web"][:80]),
    ]


def test_an_audit_needs_no_index_and_names_follow_a_moved_one(run, mixture):
    before = audit(run)
    moved = run.parent.with_name("moved")
    shutil.move(run.parent, moved)
    assert column(moved / run.name, "SELECT name FROM units WHERE unit = 0") == ["web#0"]
    shutil.rmtree(moved / "corpus")
    unknown = {"dropped_tokens": None, "truncated_tokens": None}
    assert audit(moved / run.name).sources == {n: s | unknown for n, s in before.sources.items()}
    with pytest.warns(ExposureWarning, match="no name or copies"):
        assert column(moved / run.name, "SELECT name FROM units WHERE unit = 0") == [None]


def test_plain_duckdb_gives_the_same_sources(run, mixture, monkeypatch):
    monkeypatch.chdir(shutil.copytree(run, run.parents[1] / "copy"))
    db = duckdb.connect().execute((run / "views.sql").read_text())
    found = dict(db.execute("SELECT source, sum(unique_tokens) FROM units GROUP BY 1").fetchall())
    assert found == {"web": size(mixture["web"][:80]), "books": size(mixture["books"])}


@pytest.mark.parametrize("width", [40, 128])
@pytest.mark.parametrize("form", ["pair", "sliced in the model", "unshifted"])
def test_loss_targets_are_source_positions(run, form, width):
    documents = prose()[:400]
    rows = random_windows(traced(documents), width + 1, np.random.default_rng(0))
    model = torch.nn.Embedding(100_000, 1)
    with Recorder(run, corpus=documents, model=model if "model" in form else None) as rec:
        batches = torch.tensor(rows.tokens).long().split(8)
        for ids in rec.wrap(batches) if "model" in form else batches:
            if "model" in form:
                model(ids[:, :-1]).sum().backward()
            else:
                rec.observe((ids[:, :-1], ids[:, 1:]) if form == "pair" else ids)
            rec.step()
    inputs = rows.origins if form == "unshifted" else rows.origins[:, :-1]
    for basis, origins in (("input", inputs), ("loss", rows.origins[:, 1:])):
        result, truth = audit(run, basis=basis), len(np.unique(origins))
        assert result.D_unique_low <= truth <= result.D_unique_high
        assert result.D_unique == pytest.approx(truth, rel=0.005)
        kinds = ("certain", "ambiguous", "inserted", "unexplained")
        assert sum(getattr(result, f"{kind}_tokens") for kind in kinds) == origins.size
    targets = sql(run, "SELECT unit, start, stop FROM targets WHERE certain").to_pylist()
    firsts = np.cumsum([0, *map(len, documents)])
    claimed = {firsts[t["unit"]] + i for t in targets for i in range(t["start"], t["stop"])}
    assert claimed <= set(rows.origins[:, 1:].ravel())


def test_packed_rows_with_position_ids(run):
    documents = [document[:-1] for document in prose()[:64]]
    with Recorder(run, corpus=documents) as rec:
        for first in range(0, 64, 8):
            row = documents[first : first + 8]
            positions = [position for document in row for position in range(len(document))]
            rec.observe({"input_ids": [np.concatenate(row).tolist()], "position_ids": [positions]})
            rec.step()
    assert claims(run, documents)[0].tolist() == list(range(size(documents)))


def test_an_index_made_on_the_spot_is_reused_and_stays_out_of_the_ledger(run):
    for rank in range(2):
        options = {"rank": rank, "world_size": 2, "attempt": "a", "corpus": prose()[:40]}
        workloads.record(run, whole(prose()[rank:32:2]), **options)
    [index] = (run.parent / ".exposure-corpora").iterdir()
    assert audit(run).manifest["corpus"]["path"] == str(index)
    assert audit(run).multiplicity == {1: size(prose()[:32])}
    assert {path.suffix for path in run.rglob("*") if path.is_file()} == {".parquet", ".sql"}


def test_a_resume_on_another_corpus_is_related_by_content(run):
    first, second = prose()[:16], prose()[24:7:-1]
    workloads.record(run, whole(first), corpus={"old": first})
    workloads.record(run, whole(second), corpus={"new": second}, resume_step=2)
    result = audit(run)
    assert result.multiplicity == {1: size(first[:8] + second[:9]), 2: size(first[8:])}
    assert (result.coverage, result.D_unique_high) == (None, size(prose()[:25]))
    assert Counter(column(run, "SELECT max_multiplicity FROM units")) == {1: 17, 2: 8}
    shutil.rmtree(run.parent / ".exposure-corpora")
    assert audit(run, until_step=2).coverage == 1.0
    with pytest.raises(ExposureError, match=r"2 corpora.*is gone"):
        audit(run)


def test_steps_recorded_without_the_corpus_are_unexplained(run):
    workloads.record(run, whole(prose()[:16]))
    workloads.record(run, whole(prose()[16:64]), corpus=prose()[:64], resume_step=2)
    result = audit(run)
    assert (result.unexplained_tokens, result.D_unique_high) == (size(prose()[:16]), result.D_total)


def test_declared_spans_beside_aligned_ones_fail_the_check(run):
    with Recorder(run, corpus=prose()[:2]) as rec:
        rec.observe({"input_ids": [prose()[0]]})
        rec.observe({"input_ids": [prose()[1]]}, spans=[[(0, 0, len(prose()[1]))]])
        rec.step()
    assert codes(audit(run), "error") == {"mixed_identity"}


def test_the_manifest_records_the_corpus(run):
    corpus = Corpus.build(prose()[:9], run.with_name("corpus"), eos_id=EOS)
    workloads.record(run, cut(traced(prose()[:9]), 64), corpus=corpus)
    manifest = json.loads(audit(run).to_json())["manifest"]
    assert (manifest["hashes"]["corpus"], manifest["model"]["eos_id"]) == (corpus.hash, EOS)
    assert manifest["corpus"]["tokens"] == size(prose()[:9])


def test_an_empty_run_with_a_corpus_is_empty(run):
    with Recorder(run, corpus=prose()[:3]) as rec:
        rec.observe({"input_ids": [[5, 5]], "attention_mask": [[0, 0]]})
        rec.observe(torch.zeros((0, 8), dtype=torch.long))
        rec.step()
    assert (audit(run).D_total, audit(run).D_unique) == (0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"corpus": "nowhere"}, "not a corpus index.*exposure index"),
        ({"corpus": iter([[1, 2]])}, "would use up"),
        ({"corpus": ["some text"]}, "tokenize"),
        ({"corpus": [[1, 2]], "identity": "document"}, "Both corpus and identity"),
    ],
)
def test_a_corpus_that_cannot_serve_is_refused_before_anything_is_written(run, options, message):
    with pytest.raises(ExposureError, match=message):
        Recorder(run, **options)
    assert not run.exists()


def test_a_corpus_with_batches_that_are_not_tokens_is_refused(run):
    with Recorder(run, corpus=[[1, 2]]) as rec, pytest.raises(ExposureError, match="not tokens"):
        rec.observe(torch.zeros(2, 3, 4, 4), ids=[0, 1])
