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

from exposure.analysis import fit

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import grids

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
    rows = {name: rows[name] for name in ("N", "D_unique", "D_total", "loss")}
    ours = functools.partial(fit, rows, "chinchilla", huber_delta=DELTA)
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
    for law in ("m1", "m2", "m3", "m4", "bnsl"):
        scores, began = defaultdict(list), time.perf_counter()
        for domain, fitted, held_out in listed:
            scores[domain].append(grids.log_rmse(fit(fitted, law), held_out))
        total += (seconds := time.perf_counter() - began)
        cells = (f"{d} {np.mean(s):.4f} ({np.median(s):.4f})" for d, s in scores.items())
        print(f"{law}, {seconds:.1f} s, mean (median) held-out log RMSE: {', '.join(cells)}")
    print(f"{len(listed)} curves, five laws, 200 draws each: {total:.1f} s")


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="speed, curves or minima; by default all")
    parser.add_argument("--peers", default="build/peers", help="where the toolkit is installed")
    parser.add_argument("--seeds", type=int, default=2, help="for each listed minimum")
    arguments = parser.parse_args()
    sys.path.append(arguments.peers)  # last, so that both sides use the same numpy and scipy
    parts = {"speed": speed, "curves": curves, "minima": lambda: minima(arguments.seeds)}
    if grids.FOLDER.is_dir():
        for part in arguments.parts or parts:
            parts[part]()
    else:
        print(f"skipped: {grids.ABSENT}")
