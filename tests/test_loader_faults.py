"""Known loader faults, made by the real libraries: counted truly, named, and gone once cured."""

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import cache

import loader_faults as loaders
import pytest
import trainer_faults as frameworks
import trainers
from adapter_oracle import launch
from helpers import cli, codes
from loader_faults import DOCS, ON_TWO_PROCESSES, SOURCES, Seen, index, joined, ledger, play
from trainers import isolated  # noqa: F401

from exposure.analysis import audit

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "error::exposure.errors.ExposureWarning"
)


def size(docs):
    return sum(map(len, docs))


def repeated(rows):
    return size(rows) - size(set(map(tuple, rows)))


def unseen(rows):
    return size(doc for doc in DOCS[:64] if doc not in rows)


@dataclass
class Evidence:
    """What a finding must say. None is for a figure that only has to be possible."""

    first_step: int | None = None
    tokens: object = None  # a number, or a function of the rows that reached the loss
    is_trained: bool = True  # the tokens are part of D_total


@dataclass
class Fault:
    scenario: object
    times: dict  # how many distinct rows reached the loss how often
    findings: dict
    consequences: set = field(default_factory=set)  # codes that are true of this run as well
    needs_corpus: bool = False


LEFT_OUT = Evidence(tokens=unseen, is_trained=False)
FAULTS = [
    Fault(loaders.stream_with_two_workers, {2: 20}, {"early_repeat": Evidence(2, repeated)}),
    Fault(
        loaders.generator_copied_to_workers,
        {4: 10},
        {"early_repeat": Evidence(2, lambda rows: size(rows) // 2)},
        {"same_order", "never_seen"},
    ),
    Fault(loaders.ddp_without_sharding, {2: 64}, {"rank_overlap": Evidence(1, repeated)}),
    Fault(loaders.split_by_rank_and_prepared, {1: 32}, {"never_seen": LEFT_OUT}),
    Fault(loaders.sampler_without_set_epoch, {3: 64}, {"same_order": Evidence(9, repeated)}),
    Fault(
        loaders.persistent_workers_miss_the_epoch, {3: 64}, {"same_order": Evidence(17, repeated)}
    ),
    Fault(
        loaders.accelerate_resumed_with_defaults,
        {1: 36, 2: 14},
        {"resume_replay": Evidence(7, repeated), "never_seen": LEFT_OUT},
    ),
    Fault(
        frameworks.trainer_resumes_a_stream,
        {1: 8, 2: 4, 3: 8},
        {"resume_replay": Evidence(15, size(DOCS[:8]))},
        {"same_order"},
    ),
    Fault(
        frameworks.lightning_resumed_with_a_plain_loader,
        {1: 4, 2: 8},
        {"resume_replay": Evidence(5, size(DOCS[:8]))},
        {"never_seen"},
    ),
    Fault(
        loaders.resume_skips_too_far,
        {1: 48},
        {"resume_skip": Evidence(5, unseen, is_trained=False)},
        {"never_seen"},
    ),
    Fault(frameworks.pad_is_eos, {1: 32}, {"eos_never_target": Evidence(1, 32)}),
    Fault(
        frameworks.truncation_removes_the_answer,
        {1: 32},
        {"no_loss_targets": Evidence(tokens=16 * 48)},
        {"truncation"},
    ),
    Fault(
        frameworks.bfd_packing,
        {1: 3},
        {"truncation": Evidence(tokens=115 - 31, is_trained=False)},
        {"unattributed"},  # 16 tokens are too few to place with certainty
        needs_corpus=True,
    ),
    Fault(
        frameworks.bfd_packing_of_long_texts,
        {1: 24},
        {"truncation": Evidence(None, size(doc[64:] for doc in frameworks.LONG), False)},
        needs_corpus=True,
    ),
    Fault(
        frameworks.interleaved_until_all_are_exhausted,
        {1: 1000, 19: 13, 20: 37},
        {"hot_subset": Evidence(None, lambda rows: size(rows) - size(SOURCES["large"]))},
    ),
    Fault(
        loaders.weights_changed_on_resume,
        {1: 480},
        {"mixture_drift": Evidence(31)},
        needs_corpus=True,
    ),
]


def case(fault, indexed):
    name = f"{fault.scenario.__name__}-{'corpus' if indexed else 'bare'}"
    return pytest.param(fault, indexed, id=name)


CASES = [case(fault, indexed) for fault in FAULTS for indexed in (False, True)]
VISIBLE = [each for each in CASES if each.values[1] or not each.values[0].needs_corpus]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """From a scenario and its variant to the audit and the tap. Each is run once."""
    root = tmp_path_factory.mktemp("faults")
    for fault in FAULTS:
        index(root, fault.scenario)

    @cache
    def on_two_processes():
        launch(loaders.__file__, root)

    @cache
    def played(scenario, cured, indexed):
        run = ledger(root, scenario, cured, indexed)
        if scenario in ON_TWO_PROCESSES:
            on_two_processes()
            taps = (run.with_suffix(f".{rank}.json").read_text() for rank in range(2))
            seen = joined(*(Seen(**json.loads(tap)) for tap in taps))
        else:
            seen = play(root, scenario, cured, indexed)
        return audit(run), seen

    return played


def assert_counted(result, seen):
    total, terms, multiplicity = trainers.expected(seen.rows, seen.terms)
    assert (result.D_total, result.loss_tokens) == (total, terms)
    if result.identity == "passage":  # full rows with no boundary in them read as a stream
        assert result.D_unique_low <= sum(multiplicity.values()) <= result.D_unique_high
    else:
        assert result.multiplicity == multiplicity


@pytest.mark.parametrize(("fault", "indexed"), CASES)
def test_the_counts_are_those_that_reached_the_loss(outcome, fault, indexed):
    result, seen = outcome(fault.scenario, False, indexed)
    assert Counter(Counter(map(tuple, seen.rows)).values()) == fault.times
    assert_counted(result, seen)


@pytest.mark.parametrize(("fault", "indexed"), VISIBLE)
def test_the_fault_is_named_and_no_other(outcome, fault, indexed):
    result, _ = outcome(fault.scenario, False, indexed)
    assert codes(result, "error") >= fault.findings.keys()
    assert codes(result, "error", "warning") <= fault.findings.keys() | fault.consequences
    assert result.failed


@pytest.mark.parametrize(("fault", "indexed"), VISIBLE)
def test_the_evidence_is_sound(outcome, fault, indexed):
    result, seen = outcome(fault.scenario, False, indexed)
    for code, truth in fault.findings.items():
        [found] = (item for item in result.findings if item["code"] == code)
        assert not {"first_step", "ranks", "tokens", "share", "likely_cause"} - found.keys()
        assert found["ranks"] == ([0, 1] if fault.scenario in ON_TWO_PROCESSES else [0])
        assert 1 <= found["first_step"] <= result.steps
        assert truth.first_step in (None, found["first_step"])
        assert found["tokens"] > 0
        assert 0 < found["share"] <= 1
        tokens = truth.tokens(seen.rows) if callable(truth.tokens) else truth.tokens
        if truth.is_trained and tokens is not None:
            assert found["tokens"] == tokens
            assert found["share"] == pytest.approx(tokens / size(seen.rows))
        elif tokens is not None:  # only a corpus knows the length of what never came
            assert found["tokens"] == pytest.approx(tokens, rel=0 if indexed else 0.2)


@pytest.mark.parametrize(("fault", "indexed"), CASES)
def test_the_cure_leaves_nothing_to_report(outcome, fault, indexed):
    result, seen = outcome(fault.scenario, True, indexed)
    assert_counted(result, seen)
    assert not codes(result, "error", "warning")
    assert not codes(result) & fault.findings.keys()


@pytest.mark.parametrize(("cured", "exit_code"), [(False, 1), (True, 0)])
def test_check_gates_a_job(outcome, cured, exit_code):
    result, _ = outcome(loaders.stream_with_two_workers, cured, False)
    done = cli("audit", result.run, "--check")
    assert (done.returncode, "early_repeat" in done.stdout) == (exit_code, not cured)
