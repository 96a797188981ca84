"""The size of a report of 20M spans, in few steps and in many, and its time over an audit's."""

import tempfile
from pathlib import Path
from unittest import mock

import lookups
from auditing import best_seconds

from exposure.analysis import audit, report

SPANS, LIMIT = 20_000_000, 3_000_000


def measure(run: Path) -> None:
    made = report(run)
    size, steps = len(made.html.encode()), made.audit.steps
    assert size < LIMIT
    assert all(f"Step {step:,}<" in made.html for step in lookups.spike_steps(steps))
    counting, whole = best_seconds(audit, run), best_seconds(report, run)
    print(
        f"{steps:>9,} steps: {size / 1000:.0f} kB; report() {whole:.1f} s, audit() {counting:.1f} s"
        f" ({whole / counting:.1f}x)"
    )


if __name__ == "__main__":
    for spans_per_step in (1000, 20):
        with tempfile.TemporaryDirectory() as folder:
            with mock.patch.object(lookups, "SPANS_PER_STEP", spans_per_step):
                lookups.write_large_run(Path(folder), SPANS)
            measure(Path(folder))
