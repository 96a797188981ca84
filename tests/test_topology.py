"""The shape of a run's repetition, and the intent that it is held to."""

import json

import numpy as np
import pytest
from healthy import EOS, WIDTH, Trial
from helpers import cli, codes, documents

from exposure import Corpus, ExposureError, Recorder
from exposure.analysis import audit

SIZE = 400
TEXTS = [np.array(document) for document in documents(SIZE, 40, 40)]
both_ways = pytest.mark.parametrize("with_corpus", [False, True])


def trial(folder, with_corpus=False, sources=None, texts=TEXTS):
    made = Trial(folder, texts, 0, with_corpus)
    made.batch_size = 8
    if sources:
        made.options["corpus"] = Corpus.build(sources, folder / "corpus", eos_id=EOS)
    return made


def trained(run, *orders, **options):
    run.record([run.batches(order) for order in orders], **options)
    return audit(run.run)


def finding(result, code):
    [found] = (item for item in result.findings if item["code"] == code)
    return found


@both_ways
def test_equal_totals_in_two_shapes(tmp_path, with_corpus):
    """400 documents twice, against 4 of them 101 times."""
    even, uneven = (trial(tmp_path / name, with_corpus) for name in "ab")
    epochs = trained(even, even.rng.permutation(SIZE), even.rng.permutation(SIZE))
    subset = trained(uneven, uneven.rng.permutation([*range(SIZE), *[0, 1, 2, 3] * 100]))
    assert (
        (epochs.D_total, epochs.D_unique) == (subset.D_total, subset.D_unique) == (32_000, 16_000)
    )
    assert (epochs.kish_support, epochs.entropy_support) == pytest.approx((400, 400))
    assert subset.kish_support == pytest.approx(800**2 / (396 + 4 * 101**2))
    assert subset.entropy_support < 100
    assert (epochs.topology, subset.topology) == ("epochs", "repeated_subset")
    assert epochs.repetition == {
        "first_repeat_step": 51,
        "began_step": 51,
        "sampled": False,
        "subset": None,
    }
    assert subset.repetition["subset"] == {
        "units": 4,
        "unique_tokens": 160,
        "repeats": 101,
        "share": 404 / 800,
        "source": None,
    }
    assert (codes(epochs, "error", "warning"), codes(subset, "error")) == (set(), {"hot_subset"})
    assert finding(subset, "hot_subset")["wasted_share"] == 0.5


@both_ways
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ("single_pass", lambda rng: rng.permutation(SIZE)[:300]),
        ("epochs", lambda rng: [*rng.permutation(SIZE), *rng.permutation(SIZE)[:96]]),
        ("with_replacement", lambda rng: rng.integers(SIZE, size=SIZE)),
        ("with_replacement", lambda rng: rng.integers(SIZE, size=6 * SIZE)),
    ],
)
def test_shapes(tmp_path, with_corpus, shape, order):
    run = trial(tmp_path, with_corpus)
    result = trained(run, order(run.rng))
    assert (result.topology, codes(result, "error", "warning")) == (shape, set())
    assert (result.repetition["began_step"] is None) == (shape == "single_pass")


@pytest.mark.parametrize(("times", "alarms"), [(3, set()), (20, {"hot_subset"})])
def test_an_upweighted_source(tmp_path, times, alarms):
    run = trial(tmp_path, sources={"web": TEXTS[:360], "wiki": TEXTS[360:]})
    result = trained(run, run.rng.permutation([*range(320), *[*range(360, SIZE)] * times]))
    assert (result.topology, codes(result, "error", "warning")) == ("upweighted_source", alarms)
    subset = result.repetition["subset"]
    assert (subset["source"], subset["units"], subset["repeats"]) == ("wiki", 40, times)
    assert [result.sources[name]["dropped_tokens"] for name in ("web", "wiki")] == [1600, 0]


def test_a_stream_that_is_packed_anew_with_no_corpus(tmp_path):
    texts = [np.array(document) for document in documents(3000, 50, 90)]
    run = trial(tmp_path, texts=texts)
    streams = [run.stream(run.rng.permutation(3000)) for _ in range(3)]
    passes = [run.rows(s[: len(s) // WIDTH * WIDTH].reshape(-1, WIDTH)) for s in streams]
    run.record(passes)
    result = audit(run.run)
    assert (result.identity, result.topology) == ("passage", "epochs")
    assert result.repetition["began_step"] == pytest.approx(len(passes[0]), rel=0.05)


@both_ways
@pytest.mark.parametrize(
    ("passes", "kept", "broken"),
    [
        (1, ["once", "epochs=1"], ["epochs=2"]),
        (3, ["epochs=3"], ["once", "epochs=2", "epochs=4", "replacement"]),
        (None, ["replacement", ["replacement", "epochs=2"]], ["once", ["replacement", "epochs=4"]]),
    ],
)
def test_intent(tmp_path, with_corpus, passes, kept, broken):
    run = trial(tmp_path, with_corpus, texts=TEXTS + TEXTS[:20])
    drawn = [run.rng.integers(420, size=840)]
    trained(run, *[run.rng.permutation(420) for _ in range(passes)] if passes else drawn)
    for expect in kept:
        assert not audit(run.run, expect=expect).failed, expect
    for expect in broken:
        assert codes(audit(run.run, expect=expect), "error") == {"intent_violated"}, expect


def test_a_recorded_intent_gates_a_job(tmp_path):
    run = trial(tmp_path, True)
    result = trained(run, range(SIZE), run.rng.permutation(SIZE)[:8], expect="once")
    assert result.intent == {"once": True}
    assert "320 tokens came a second time" in finding(result, "intent_violated")["message"]
    assert not audit(run.run, until_step=50).failed
    assert not audit(run.run, until_step=10, expect={"epochs": 1}).failed  # it is not over yet
    assert cli("audit", run.run, "--check").returncode == 1
    done = cli("audit", run.run, "--check", "--json", "--expect", "epochs=1.02")
    assert (done.returncode, json.loads(done.stdout)["intent"]) == (0, {"epochs": 1.02})


@pytest.mark.parametrize(
    "expect", ["twice", "epochs=0", "epochs=x", "mixture=a", {"once": 1}, ["once", "epochs=2"], 3]
)
def test_an_intent_that_means_nothing(run, expect):
    with pytest.raises(ExposureError, match=r"not an intent|cannot both hold"):
        Recorder(run, expect=expect)
    assert not run.exists()


def test_an_intent_that_cannot_be_checked_fails(tmp_path):
    run = trial(tmp_path)
    trained(run, range(16))
    assert codes(audit(run.run, expect="mixture=a:1,b:1"), "error") == {"intent_unchecked"}


SHORT = [np.array(document) for document in documents(SIZE, 10, 10, seed=1)]


def blend(run, share, first):
    """200 documents, each of which is long with chance `share`."""
    is_long = run.rng.random(200) < share
    return np.arange(first, first + 200) + SIZE * ~is_long


@pytest.mark.parametrize("weights", [{"long": 1, "short": 1}, {"long": 0.8, "short": 0.2}])
def test_weights_may_be_of_documents_or_of_tokens(tmp_path, weights):
    run = trial(tmp_path, sources={"long": TEXTS, "short": SHORT}, texts=TEXTS + SHORT)
    assert not trained(run, blend(run, 0.5, 0), expect={"mixture": weights}).failed
    assert codes(audit(run.run, expect="mixture=long:1,short:4"), "error") == {"mixture_drift"}


@pytest.mark.parametrize(("declared", "severity"), [(0.5, "error"), (0.1, "warning")])
def test_weights_that_change_on_a_resume(tmp_path, declared, severity):
    run = trial(tmp_path, sources={"long": TEXTS, "short": SHORT}, texts=TEXTS + SHORT)
    for start, share, weight in ((0, 0.5, 0.5), (25, 0.1, declared)):
        config = {"mixture": {"long": weight, "short": 1 - weight}}
        result = trained(run, blend(run, share, 8 * start), resume_step=start, config=config)
    found = finding(result, "mixture_drift")
    assert (found["severity"], found["first_step"], found["last_step"]) == (severity, 26, 50)
