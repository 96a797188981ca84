"""How well `select` forecasts, how often its intervals cover, and how long it takes.

python benchmarks/forecasting.py [accuracy] [coverage] [curves] [speed]
"""

import math
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import grids
import studies

from exposure.analysis import fit, select

BASELINES = ("chinchilla", "muennighoff", "saturating")
CUTS = (0.05, 0.1, 0.15, 0.2, 0.3)
CORPORA = ("c4", "redpajama", "refinedweb")


def public():
    yield "chinchilla", grids.grid("chinchilla")
    yield "muennighoff", grids.grid("muennighoff")
    for corpus in CORPORA:
        yield "gadre", grids.grid("gadre", corpus=corpus)


def variants():
    """The papers' own subsets, and Gadre et al.'s other held-out set."""
    for name in ("chinchilla", "muennighoff"):
        yield name, grids.grid(name, in_paper_fit=True)
    for corpus in CORPORA:
        rows = grids.grid("gadre", corpus=corpus)
        yield "gadre", rows | {"loss": rows["loss_openlm"]}


def divided(rows, share, by="compute"):
    rows = {name: rows[name] for name in ("N", "D_unique", "D_total", "loss")}
    scale = rows["N"] * rows["D_total"] if by == "compute" else rows["D_unique"]
    held = scale >= np.sort(scale)[-math.ceil(len(scale) * share)]
    return grids.take(rows, ~held), grids.take(rows, held)


def measure(fitted, held_out, vocabulary, **options):
    """Log RMSE, the runs covered, the runs, and the mean of ln(high/low)."""
    contract = select(fitted, vocab_size=vocabulary, hidden=0, **options)
    if contract.chosen is None:
        return math.nan, 0, 0, math.nan
    low, high = contract.interval(held_out)
    covered = np.sum((low <= held_out["loss"]) & (held_out["loss"] <= high))
    return grids.log_rmse(contract, held_out), covered, len(low), np.mean(np.log(high / low))


def baselines(fitted, held_out, vocabulary):
    fits = (fit(fitted, law, vocab_size=vocabulary, bootstrap=0) for law in BASELINES)
    return [grids.log_rmse(each, held_out) for each in fits]


def geometric(values):
    return np.exp(np.nanmean(np.log(values), axis=0))


def report(label, single, ours):
    errors, covered, runs, widths = np.transpose(ours)
    cells = [*geometric(single), geometric(np.min(single, axis=1)), geometric(errors)]
    print(
        f"| {label} | {' | '.join(f'{cell:.4f}' for cell in cells)} | "
        f"{covered.sum() / runs.sum():.1%} of {runs.sum():.0f} | {geometric(widths):.3f} |"
        + f" {np.sum(runs == 0)} with no selection"
        * bool(np.any(runs == 0)),
        flush=True,
    )


def heading(first):
    print(f"\n| {first} | {' | '.join(BASELINES)} | hindsight | select | covered | width |")


def accuracy():
    heading("Held out")
    cases = [(public, cut, "compute") for cut in CUTS]
    cases += [(public, 0.1, "unique"), (variants, 0.1, "compute"), (variants, 0.2, "compute")]
    for tables, cut, by in cases:
        parts = [(*divided(rows, cut, by), grids.VOCABULARY[name]) for name, rows in tables()]
        single, ours = [baselines(*part) for part in parts], [measure(*part) for part in parts]
        report(f"{tables.__name__}, top {cut:.0%} by {by}", single, ours)
        if (tables, cut, by) == (public, 0.1, "compute"):
            for place, name in enumerate(("chinchilla", "muennighoff", *CORPORA)):
                report(f"  {name}", single[place : place + 1], ours[place : place + 1])
            report("  with no vocabulary", single, [measure(*part[:2], None) for part in parts])


def coverage(repeats=4):
    heading("True law")
    designs = [(24, 0.005, 1), (40, 0.01, 2), (100, 0.005, 1)]  # configurations, noise, seeds
    results = {}
    for number, truth in enumerate(studies.TRUTHS):
        for design in designs:
            for repeat in range(repeats):
                runs, noise, seeds = design
                rows = studies.study(truth, runs, noise, [number, runs, repeat], seeds)
                part = (*divided(rows, 0.1), studies.VOCABULARY)
                results[truth, design, repeat] = baselines(*part), measure(*part, bootstrap=100)
        report(truth.__name__, *zip(*(v for k, v in results.items() if truth in k), strict=True))
    for design in designs:
        chosen = (v for k, v in results.items() if design in k)
        report("all, {} runs, noise {}, {} seed(s)".format(*design), *zip(*chosen, strict=True))
    report("all", *zip(*results.values(), strict=True))


def curves():
    print("\n| Domain | curves | no selection | mean log RMSE | median | covered | width |")
    results = {}
    for domain, fitted, held_out in grids.learning_curves():
        results.setdefault(domain, []).append(measure(fitted, held_out, None, bootstrap=20))
    for domain, found in results.items():
        errors, covered, runs, widths = np.transpose(found)
        print(
            f"| {domain} | {len(found)} | {np.sum(runs == 0)} | {np.nanmean(errors):.4f} | "
            f"{np.nanmedian(errors):.4f} | {covered.sum() / runs.sum():.0%} | "
            f"{geometric(widths):.3f} |"
        )


def speed():
    rows = studies.study(studies.penalty, 300)
    wall, cpu = time.perf_counter(), time.process_time()
    select(rows, vocab_size=studies.VOCABULARY)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"\n300 runs, 200 draws: {wall:.1f} s, and {cpu:.1f} s of CPU")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, coverage, curves, speed)}
    for name in sys.argv[1:] or parts:
        if name in ("accuracy", "curves") and not grids.FOLDER.is_dir():
            print(f"Skipped {name}: {grids.ABSENT}")
        else:
            parts[name]()
