"""The fitter on the public grids, beside the `chinchilla` toolkit from PyPI.

pip install --target build/peers chinchilla==0.2.0
python benchmarks/fitting.py --peers build/peers
"""

import argparse
import functools
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from exposure.analysis import fit, predict
from exposure.analysis.tables.reading import read_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import grids
import synthetic_runs

DELTA = 0.001


def timed(work: Callable[[], Any], repeats: int = 9) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return statistics.median(times), result


def objective(p: dict[str, float], rows: dict[str, Any]) -> float:
    """Written out, so that neither side marks its own work."""
    loss = p["E"] + p["A"] / rows["N"] ** p["alpha"] + p["B"] / rows["D_total"] ** p["beta"]
    r = np.abs(np.log(loss / rows["loss"]))
    return float(np.where(r < DELTA, r**2 / 2, DELTA * (r - DELTA / 2)).sum())


def toolkit(rows: dict[str, Any], points: int, scale: float, repeats: int) -> tuple[float, float]:
    """The grid of its README, with `points` values on each of the five axes, on every core."""
    from chinchilla import Chinchilla
    from chinchilla._metrics import log_huber

    ranges = {"E": (1, 2), "a": (1, 10), "b": (1, 10), "alpha": (0.1, 0.7), "beta": (0.1, 0.7)}
    with tempfile.TemporaryDirectory() as folder:
        table = [6 * rows["N"] * rows["D_total"], rows["N"], rows["D_total"], rows["loss"]]
        np.savetxt(
            f"{folder}/df.csv", np.transpose(table), delimiter=",", header="C,N,D,loss", comments=""
        )
        peer = Chinchilla(
            folder,
            param_grid={name: np.linspace(*ends, points) for name, ends in ranges.items()},
            loss_fn=lambda true, predicted: scale * log_huber(true, predicted, DELTA),
            log_level=40,
        )
        peer.visualizer.optim = lambda *_, **__: None  # drawing is not fitting
        seconds, _ = timed(peer.fit, repeats)
    return seconds, objective({name: float(v) for name, v in peer.params.items()}, rows)


def speed() -> None:
    rows = grids.grid("chinchilla", in_paper_fit=True)
    # Neither side's time includes reading the table.
    table = read_table(rows, need=("N", "D_unique", "D_total", "loss"))
    ours = functools.partial(fit, table, "chinchilla", huber_delta=DELTA)
    seconds, result = timed(lambda: ours(bootstrap=0))
    print(f"Chinchilla, 240 rows: {seconds:.4f} s, objective {objective(result.params, rows):.11f}")
    print(f"  with 200 bootstrap draws: {timed(ours)[0]:.3f} s")
    try:
        for label, setting in (("tuned, 32", (2, 1e5, 3)), ("as documented, 3,125", (5, 1.0, 1))):
            theirs, reached = toolkit(rows, *setting)
            print(
                f"  toolkit, {label} starts: {theirs:.2f} s, objective {reached:.11f}; "
                f"{theirs / seconds:,.0f}x ours"
            )
    except ImportError as error:
        print(f"  toolkit: skipped ({error})")
    rows = grids.grid("muennighoff")
    for law in (
        "saturating",
        "chinchilla",
        "muennighoff",
        "penalty",
        "farseer",
        "saturating-extended",
    ):
        seconds, _ = timed(functools.partial(fit, rows, law, vocab_size=50_257), 3)
        print(f"{law}, 296 rows, 200 draws: {seconds:.2f} s")


def curves() -> None:
    listed, total = list(grids.learning_curves()), 0.0
    cpu = time.process_time()
    for law in ("m1", "m2", "m3", "m4", "bnsl"):
        scores, began = defaultdict(list), time.perf_counter()
        for domain, fitted, held_out in listed:
            scores[domain].append(grids.log_rmse(fit(fitted, law), held_out))
        total += (seconds := time.perf_counter() - began)
        cells = (f"{d} {np.mean(s):.4f} ({np.median(s):.4f})" for d, s in scores.items())
        print(f"{law}, {seconds:.1f} s, mean (median) held-out log RMSE: {', '.join(cells)}")
    cpu = time.process_time() - cpu
    print(f"{len(listed)} curves, five laws, 200 draws each: {total:.1f} s ({cpu:.1f} s of CPU)")


def minima(seeds: int) -> None:
    ratios, gaps = [], []
    for case in (*grids.references(0.05), *grids.references(0.001)):
        for seed in range(seeds):
            result = fit(case.fitted, seed=seed, **case.options)
            ratios.append((result.objective / case.objective, case.label, seed))
            gaps.append(abs(grids.log_rmse(result, case.held_out) - case.error))
    misses = sum(ratio > 1.001 for ratio, *_ in ratios)
    print(
        f"{len(ratios):,} fits; {misses} over 0.1% above the listed objective; worst {max(ratios)}"
    )
    print(f"  the held-out error differs from the listed one by at most {max(gaps):.4f}")


def coverage(studies: int = 300) -> None:
    """New runs inside the fitted grid, and at 10 times its largest N and 20 times its largest U."""
    unique = np.array([1e9, 3e10, 2e12])
    targets = {"N": np.array([3e7, 1e9, 1e11]), "D_unique": unique, "D_total": unique}
    for case, epochs in (("chinchilla", [1]), ("saturating", [1, 8])):
        covered = []
        for seed in range(studies):
            rows = synthetic_runs.runs(case, synthetic_runs.joint_grid(epochs), 0.01, seed)
            result = fit(rows, case, vocab_size=32_000, seed=seed)
            for mean, noise in ((False, 0.01), (True, 0.0)):
                truth = synthetic_runs.runs(case, targets, noise, studies + seed)["loss"]
                found = zip(predict(result, targets, mean=mean), truth, strict=True)
                covered.append([row["low"] < loss < row["high"] for row, loss in found])
        for label, part in (("a new run", covered[::2]), ("the mean law", covered[1::2])):
            inside, outside = np.mean(np.array(part)[:, :2]), np.mean(np.array(part)[:, 2])
            print(
                f"{case}, {len(rows['N'])} runs, {label}: {inside:.1%} inside, {outside:.1%} beyond"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help="speed, curves, minima or coverage; by default all"
    )
    parser.add_argument("--peers", default="build/peers", help="where the toolkit is installed")
    parser.add_argument("--seeds", type=int, default=2, help="for each listed minimum")
    arguments = parser.parse_args()
    sys.path.append(arguments.peers)  # last, so that both sides use the same numpy and scipy
    parts = {"speed": speed, "curves": curves, "minima": lambda: minima(arguments.seeds)}
    for part in arguments.parts or [*parts, "coverage"]:
        if part == "coverage":
            coverage()
        elif grids.FOLDER.is_dir():
            parts[part]()
        else:
            print(f"{part}: skipped, as {grids.ABSENT}")
