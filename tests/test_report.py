"""What the report says, against counts made another way."""

import html
import json
import math
import random
import re
import shutil
import sys

import matplotlib
import numpy as np
import pyarrow as pa
import pytest
import torch
import workloads
from corpora import EOS, prose, prose_texts
from helpers import chunks, cli, collate, documents, padded_batches, record, run_python

from exposure import Corpus, Recorder
from exposure.analysis import audit, report
from exposure.analysis.audits.audit import audit_opened
from exposure.analysis.audits.database import Scope, opened
from exposure.analysis.page import charts, growth, wording
from exposure.errors import ExposureError

SECTIONS = ["growth", "multiplicity", "concentration", "sources", "attempts", "loss", "documents"]


def words(page, section=None):
    """What a reader sees of the page, or of one section."""
    start, end = (f'<section id="{section}">', "</section>") if section else ("<main>", "</main>")
    part = page.split(start)[1].split(end)[0].replace("\N{MULTIPLICATION SIGN}", "x")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", part)).split())


def random_spans(run, seed, steps, offset=0, **options):
    """Returns each step's positions."""
    rng, trained = random.Random(seed), []
    with Recorder(run, **options) as rec:
        for _ in range(steps):
            starts = [rng.randrange(60) + offset * rng.randrange(2) for _ in range(6)]
            row = [
                (rng.randrange(350 if offset else 6), start, start + rng.randint(1, 9))
                for start in starts
            ]
            trained.append([(unit, p) for unit, start, stop in row for p in range(start, stop)])
            rec.observe(torch.arange(len(trained[-1]))[None], spans=[row])
            rec.step()
    return trained


def curve(run, basis="input"):
    with opened(run, Scope(basis=basis)) as ledger:
        result = audit_opened(ledger)
        if result.identity == "passage":
            return growth.sketched_growth(ledger, result)
        return growth.counted_growth(ledger)


@pytest.mark.parametrize(
    ("steps", "offset", "points"),
    [(1, 0, 1), (40, 0, 40), (300, 0, 128), (300, (1 << 48) - 99, 64)],
)
def test_the_unique_curve_equals_a_set_of_positions(run, steps, offset, points):
    trained = random_spans(run, 0, steps + 5, offset)[: steps // 2]
    trained += random_spans(run, 1, steps - len(trained), offset, resume_step=len(trained))
    found = curve(run)
    assert (len(found.steps), found.steps[-1]) == (points, steps)
    seen = [[position for step in trained[:until] for position in step] for until in found.steps]
    assert list(found.unique) == [len(set(positions)) for positions in seen]
    assert list(found.total) == list(found.attributed) == list(map(len, seen))


def packed(run, **options):
    rng, traced = np.random.default_rng(0), workloads.traced(prose()[:150])
    rows = workloads.passes(workloads.reshuffled_packing, traced, 256, 2.5, rng)
    workloads.record(run, rows, eos_id=EOS, **options)


@pytest.mark.parametrize(
    ("identity", "basis"), [("source", "input"), ("source", "loss"), ("passage", "input")]
)
def test_each_point_is_the_audit_of_its_step(run, identity, basis):
    packed(run, corpus=prose()[:150] if identity == "source" else None)
    found = curve(run, basis)
    assert found.unique[0] < found.unique[-1] < found.total[-1] / 2
    for point in range(0, len(found.steps), 6):
        then = audit(run, until_step=int(found.steps[point]), basis=basis)
        assert (then.identity, then.D_unique) == (identity, found.unique[point])
        assert found.total[point] == (then.loss_tokens if basis == "loss" else then.D_total)
        if identity == "passage":
            assert [side[point] for side in found.bounds] == [then.D_unique_low, then.D_unique_high]
        else:
            assert found.attributed[point] == then.D_attributed


def test_an_estimate_is_called_one_and_leaves_the_other_sections_whole(run):
    packed(run)
    made = report(run)
    assert made.audit == audit(run)
    assert f"≈ {made.audit.D_unique:,} estimated" in words(made.html)
    assert all("estimate" in words(made.html, section) for section in SECTIONS[:3])
    assert f"In the model: steps 1 to {made.audit.steps}." in words(made.html, "attempts")
    assert "names no documents" in words(made.html, "documents")


def test_whole_examples_by_hand(run):
    rows = documents(10, 20, 20)
    record(run, [collate(batch) for batch in chunks(rows + rows[:1] * 10, 2)], identity="document")
    page = report(run).html
    assert re.findall(r'<section id="(\w+)"', page)[:7] == SECTIONS
    assert "Total tokens 400 in 10 steps Unique tokens 200 exact Epochs 2.00" in words(page)
    assert "1x 180 90.0% 45.0% 11x 20 10.0% 55.0%" in words(page, "multiplicity")
    assert "Units, heaviest first 5.5% 55.0% 75.0%" in words(page, "concentration")
    assert re.search(r"11x example .* 20 unique tokens · steps 1 to 10$", words(page, "documents"))
    assert "No step has a training loss" in words(page, "loss")
    assert "Nothing was seen more than once" in words(report(run, until_step=5).html, "documents")


def test_examples_are_not_called_tokens(run):
    with Recorder(run) as rec:
        rec.observe(torch.ones(3, 1, 1, 1), ids=[7, 7, "b"])
        rec.step(loss=1.0)
    text = words(report(run).html)
    assert "Total examples 3 in 1 step Unique examples 2 exact" in text
    assert "2x example 7 step 1" in text
    assert "tokens" not in text.split("All figures")[0]


def test_an_empty_run_a_gap_and_another_corpus(tmp_path):
    record(tmp_path / "empty", [])
    page = report(tmp_path / "empty").html
    assert "Nothing to audit" in words(page)
    assert all("No update was recorded" in words(page, section) for section in SECTIONS[:4])

    record(tmp_path / "gap", padded_batches(2), rank=0, world_size=2, attempt=1, resume_step=800)
    page = report(tmp_path / "gap").html
    assert re.search("Failed, with 2 errors At least .* ledger_gap", words(page))
    assert "801 " in words(page, "growth").split("The ledger has gaps")[1]
    assert "From step 800, of an attempt that is not in this ledger" in words(page, "attempts")

    packed(tmp_path / "other", corpus=prose()[:10] + prose()[200:300])
    page = report(tmp_path / "other").html
    assert "Unique tokens Unknown" in words(page)
    for section in (*SECTIONS[:4], "documents"):
        assert words(page, section).endswith("Not known: most tokens were not found in the corpus.")


def test_the_attempts_of_a_resumed_run_and_of_its_fork(run, tmp_path):
    lost = sum(map(len, random_spans(run, 0, 10, attempt="a")[6:]))
    random_spans(run, 1, 6, attempt="b", resume_step=6)
    text = words(report(run).html, "attempts")
    assert f"In the model: steps 1 to 6. Rolled back: steps 7 to 10, with {lost} tokens." in text
    assert text.endswith("From step 6 of attempt 1. In the model: steps 7 to 12.")
    assert words(report(run, until_step=4).html, "attempts").endswith("model: steps 1 to 4.")

    random_spans(tmp_path / "fork", 2, 3, attempt="c", parent=(run, 8))
    text = words(report(tmp_path / "fork").html, "attempts")
    assert "forked from step 8 of" in text
    assert text.count("· inherited") == 2
    assert text.endswith("From step 8 of attempt 2. In the model: steps 9 to 11.")


def test_an_abandoned_attempt_may_lack_a_cursor(run):
    random_spans(run, 0, 3)
    lost = sum(map(len, random_spans(run, 1, 4)))
    random_spans(run, 2, 5, resume_step=0)
    text = words(report(run).html, "attempts")
    assert f"from its own start. Rolled back: steps 1 to 4, with {lost} tokens." in text


def test_many_sources_and_attempts_are_cut_short(run):
    texts = documents(2000, 40, 40)
    sources = {f"s{number}": [text] for number, text in enumerate(texts)}
    corpus = Corpus.build(sources, run.with_name("corpus"), eos_id=1)
    for step in range(42):
        with Recorder(run, corpus=corpus, resume_step=step) as rec:
            rec.observe(collate([texts[1999 - step]]))
            rec.step()
    page = report(run).html
    assert words(page, "sources").count(" 40 2.4% 40 1.00 100.0%") == 30
    assert "And 1,970 smaller sources" in words(page, "sources")
    assert re.search(r"42 launches.* 10\. .* 2 attempts not shown.* 13\. ", words(page, "attempts"))
    assert len(page) < 100_000


@pytest.fixture
def quoted(run):
    """Document 3 comes every fifth step, and the loss spikes at document 18."""
    texts = [text[:150] for text in prose_texts()[:40] if text.isascii()]
    rows = [[*text.encode(), 256] for text in texts]
    corpus = Corpus.build({"docs": rows}, run.with_name("corpus"), eos_id=256)
    with Recorder(run, corpus=corpus) as rec:
        for step in range(1, 31):
            rec.observe(collate([rows[step if step % 5 else 3]]))
            rec.step(loss={18: 9.0, 27: math.inf}.get(step, 2.0))
        rec.log_eval(2.5)
    return texts


def test_spikes_and_repeats_are_quoted_unless_asked_not_to(run, quoted):
    made = report(run, tokenizer="bytes")
    loss = words(made.html, "loss")
    assert "Step 18 : loss 9, up from 2 docs#18 docs" in loss
    assert "Step 27 : the loss was not finite docs#27" in loss
    assert "Held out: val, 2.5 at step 30." in loss
    assert quoted[18].strip() in loss
    assert re.search(r"7x docs#3 docs .* steps 3 to 30", words(made.html, "documents"))
    assert quoted[3].strip() in words(made.html, "documents")
    assert made.holds_text
    assert "quotes training text" in words(made.html)

    plain = [report(run, tokenizer="bytes", text=False), report(run)]
    shutil.move(run.with_name("corpus"), moved := run.with_name("moved"))
    plain.append(report(run, tokenizer="bytes"))
    for other, why in zip(plain, ("on purpose", "pass --tokenizer", "was gone"), strict=True):
        assert not other.holds_text
        assert why in words(other.html, "documents")
        assert not [text for text in quoted if text[:30] in words(other.html)]
    assert quoted[3].strip() in words(report(run, tokenizer="bytes", corpus=moved).html)


def test_documents_are_named_across_two_corpora(run):
    texts = [text[:100] for text in prose_texts()[:12] if text.isascii()]
    rows = [[*text.encode(), 256] for text in texts]
    for step, order in enumerate((rows[:8], rows[:4:-1])):
        corpus = Corpus.build(order, run.with_name(f"corpus{step}"), eos_id=256)
        record(run, [collate(order)], corpus=corpus, resume_step=step)
    found = words(report(run, tokenizer="bytes").html, "documents")
    assert [n for n, text in enumerate(texts) if text.strip() in found] == [5, 6, 7]


def test_two_corpora_with_nothing_to_name(run):
    for step in range(2):
        rows = documents(3, 50, 50, seed=step)
        corpus = Corpus.build(rows, run.with_name(f"corpus{step}"), eos_id=1)
        record(run, [collate(rows)], corpus=corpus, resume_step=step)
    assert "Nothing was seen more than once" in words(report(run).html, "documents")


def test_the_command(run, quoted, tmp_path):
    file = tmp_path / "new" / "page.html"
    done = cli("report", run, "-o", file, "--tokenizer", "bytes")
    assert (done.returncode, done.stderr) == (0, "")
    assert "It quotes training text" in done.stdout
    assert file.read_text("utf-8") == report(run, tokenizer="bytes").html

    options = "--json --no-text --tokenizer bytes --until-step 9 --basis loss --r-star 5"
    printed = json.loads(cli("report", run, "-o", file, *options.split()).stdout)
    expected = audit(run, until_step=9, basis="loss", r_star=5)
    assert printed["audit"] == json.loads(expected.to_json())
    assert (printed["holds_text"], printed["bytes"]) == (False, file.stat().st_size)


def test_only_a_report_is_replaced(run, tmp_path):
    record(run, padded_batches(1))
    (notes := tmp_path / "notes.html").write_text("<p>Mine")
    for path, message in (
        (notes, "is not a report"),
        (run, "is not a report"),
        (notes / "page.html", "Cannot write"),
        ("s3://bucket/page.html", "Pass a local file"),
    ):
        with pytest.raises(ExposureError, match=message):
            report(run, path)
    assert notes.read_text() == "<p>Mine"


def test_thinning_keeps_every_spike():
    losses = np.full(1_000_000, 2.0)
    losses[[0, 123_456, 999_999]], losses[500_000:510_000], losses[7] = (7, 8, 9), np.nan, np.inf
    steps, low, mean, high = charts.thinned(np.arange(1, len(losses) + 1), losses)
    assert len(steps) <= 1000
    assert list(high[high > 2]) == [7, 8, 9]
    assert abs(steps[high == 8][0] - 123_457) < 1000
    assert np.nanmin(low) == 2
    assert np.nanmax(mean) < 2.01
    assert np.isnan(mean[(steps > 502_000) & (steps < 508_000)]).all()


@pytest.mark.parametrize(
    "losses", [[0.0], [math.nan] * 3, [-5.0, 3.0], [1e-300, 1.7e308], [2.0] * 9 + [3e38]]
)
def test_any_loss_is_drawn_inside_its_plot(run, losses):
    with Recorder(run) as rec:
        for batch, loss in zip(padded_batches(len(losses)), losses, strict=True):
            rec.observe(batch)
            rec.step(loss=loss)
    section = report(run).html.split('<section id="loss">')[1].split("</section>")[0]
    places = re.findall(r"(?:left|bottom):([^%]*)%", section)
    assert section.count("y-tick") >= 2
    assert all(0 <= float(place) <= 100 for place in places)
    heights = re.findall(r"[ML] \S+ ([^\s\"]+)", "".join(re.findall(r' d="[^"]*"', section)))
    assert all(0 <= float(height) <= 288 for height in heights)


def test_the_users_plot_settings_neither_matter_nor_change(run):
    record(run, padded_batches(3) * 2)
    before, page = dict(matplotlib.rcParams.copy().items()), report(run).html
    assert dict(matplotlib.rcParams.copy().items()) == before
    with matplotlib.rc_context({"text.usetex": True, "lines.marker": "o", "axes.grid": True}):
        assert report(run).html == page


@pytest.mark.parametrize(
    ("evidence", "line"),
    [
        ({"first_step": 3, "last_step": 3, "ranks": [0]}, "step 3; rank 0"),
        ({"first_step": 2, "last_step": 9, "steps": 4, "tokens": None}, "4 steps, from 2 to 9"),
        ({"ranks": list(range(10))}, "ranks 0, 1, 2, 3, 4, 5, 6, 7 and 2 more"),
        (
            {"tokens": 1500, "share": 0.5, "wasted_share": 0.00001, "sampled": True},
            "about 1,500 tokens (50.0%); about <0.1% of compute wasted",
        ),
        ({"cause": "blind_steps"}, None),
    ],
)
def test_evidence_in_words(run, evidence, line):
    assert wording.explanation(evidence | {"fix": "."}, record(run, [])).get("Evidence") == line


def test_audits_of_every_kind_convert_and_concatenate(run, quoted, tmp_path, monkeypatch):
    packed(tmp_path / "stream")
    gap = record(tmp_path / "gap", padded_batches(2), rank=0, world_size=2, attempt=1)
    results = [audit(run, r_star=5), audit(tmp_path / "stream"), gap, record(tmp_path / "none", [])]

    def joined(name):
        return pa.concat_tables(result.to_arrow(name) for result in results).to_pydict()

    summary = joined("summary")
    for key in ("run", "D_total", "D_unique", "epochs", "identity", "topology", "failed"):
        assert summary[key] == [getattr(result, key) for result in results]
    assert summary["D_eff"] == [results[0].effective_data["D_eff"], None, None, None]
    findings = joined("findings")
    assert findings["code"] == [item["code"] for result in results for item in result.findings]
    row = findings["code"].index("ledger_gap")
    assert (findings["ranks"][row], json.loads(findings["evidence"][row])["missing"]) == ([1], 2)
    assert joined("sources")["D_unique"] == [results[0].D_unique]
    assert joined("attempts")["last_step"][0] == 30
    bars = results[0].to_pandas("multiplicity")
    assert dict(zip(bars.multiplicity, bars.positions, strict=True)) == results[0].multiplicity
    assert dict(results[3].to_pandas().dtypes) == dict(results[0].to_pandas().dtypes)
    with pytest.raises(ExposureError, match="Choose from summary, findings"):
        gap.to_arrow("steps")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ExposureError, match="pip install pandas"):
        gap.to_pandas()


def test_notebooks_and_reports_import_no_more_than_they_need(run):
    record(run, padded_batches(2))
    done = run_python(
        "-c",
        "import sys; from exposure import analysis\n"
        "result = analysis.audit(sys.argv[1])\n"
        "print(repr(result), 'D_unique' in result._repr_html_(), 'matplotlib' in sys.modules)\n"
        "analysis.report(sys.argv[1])\n"
        "print({'torch', 'matplotlib.pyplot'} & set(sys.modules))",
        run,
    )
    expected = r"<Audit of .*: \d+ tokens; 1.00 epochs .*found.> True False\nset\(\)\n"
    assert re.fullmatch(expected, done.stdout), done.stderr
