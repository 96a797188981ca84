"""The report's three plots. Each is None where the ledger does not hold what it needs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from exposure.kernels import Array

from ..audits.database import RunDatabase
from ..audits.result import Audit
from ..lookup.losses import STEP_LOSS
from .growth import counted_growth, sketched_growth
from .plot import Plot
from .wording import noun, percent, repeats_began

_BUCKETS = 600  # of steps, in a long loss curve
_MOST_EVALS = 4
_TOPS = (0.01, 0.1, 0.5)


class Chart(NamedTuple):
    plot: Plot
    legend: dict[str, str]  # by the kind of shape
    facts: dict[str, Any]  # for the words and tables that stand in for it


def growth_chart(run: RunDatabase, audit: Audit) -> Chart | None:
    if audit.identity == "passage" and audit.passages:
        growth = sketched_growth(run, audit)
    elif audit.epochs is not None:
        growth = counted_growth(run)
    else:
        return None
    x = np.r_[growth.before, growth.steps]
    total, attributed, unique = (
        np.r_[0, y] for y in (growth.total, growth.attributed, growth.unique)
    )
    plot = Plot((x[0], x[-1]), (0, 1.05 * max(total[-1], attributed[-1], 1)))
    legend = {"line total": f"All {noun(audit)}"}
    if audit.D_unique is not None:
        plot.area("unique", x, 0, unique)
        plot.area("repeated", x, unique, attributed)
        plot.line("unique", x, unique)
        estimated = ", estimated" * (growth.bounds is not None)
        legend |= {"area unique": f"Unique{estimated}", "area repeated": f"Repeats{estimated}"}
    if growth.bounds is not None:
        plot.area("bounds", x, *(np.r_[0, y] for y in growth.bounds))
        legend["area bounds"] = "Bounds on the unique count"
    elif attributed[-1] < 0.995 * total[-1]:
        plot.area("unknown", x, attributed, total)
        legend["area unknown"] = "With no identity"
    plot.line("total", x, total)
    if audit.repetition and (began := repeats_began(audit)):
        plot.mark("rule", audit.repetition["began_step"])
        legend["rule"] = f"Repeats began {began}"
    plot.ticks(whole="xy")
    rows = np.unique(np.linspace(0, len(growth.steps) - 1, 8).round().astype(int))
    columns = (growth.steps, growth.total, growth.unique, *(growth.bounds or ()))
    table = [["-" if np.isnan(c[row]) else f"{c[row]:,.0f}" for c in columns] for row in rows]
    return Chart(plot, legend, {"table": table})


def concentration_chart(run: RunDatabase, audit: Audit) -> Chart | None:
    histograms = {}
    if audit.epochs is not None:
        masses = "SELECT tokens, count(*) FROM unit_counts WHERE tokens > 0 GROUP BY tokens"
        histograms["units"] = "Units, heaviest first", dict(run.db.execute(masses).fetchall())
    # An example is one position, so there the two curves are the same.
    if audit.identity == "passage" or (histograms and audit.identity != "example"):
        estimated = " (estimated)" * (audit.identity == "passage")
        label = f"Unique {noun(audit)}, most repeated first{estimated}"
        histograms["repeated"] = label, audit.multiplicity
    if not histograms or not audit.multiplicity:
        return None
    plot, legend, table = Plot((0, 1), (0, 1)), {}, {}
    plot.line("even", np.array([0, 1]), np.array([0, 1]))
    for kind, (label, histogram) in histograms.items():
        x, y = lorenz_curve(histogram)
        plot.line(kind, x, y)
        legend[f"line {kind}"] = label
        table[label] = [percent(share) for share in np.interp(_TOPS, x, y).round(12)]
    plot.ticks(".0%")
    facts = {"tops": [f"Top {top:.0%}" for top in _TOPS], "table": table}
    return Chart(plot, legend | {"line even": "Perfectly even"}, facts)


def lorenz_curve(counts_by_weight: Mapping[int, int]) -> tuple[Array, Array]:
    """The share of the weight that each share of the items holds, the heaviest first."""
    weights, counts = np.array(sorted(counts_by_weight.items(), reverse=True), float).T
    items, held = np.r_[0, counts.cumsum()], np.r_[0, (weights * counts).cumsum()]
    return items / items[-1], held / held[-1]


def loss_chart(run: RunDatabase, spikes: list[dict[str, Any]]) -> Chart | None:
    logged = "FROM all_steps WHERE status IN ('applied', 'skipped') AND loss IS NOT NULL"
    steps, losses = _series(run, f"SELECT step, {STEP_LOSS} {logged} GROUP BY step")
    names = run.db.execute("SELECT DISTINCT name FROM evals ORDER BY name").fetchall()
    by_step = "SELECT step, avg(loss) FROM evals WHERE name = ? GROUP BY step"
    evals = {name: _series(run, by_step, name) for (name,) in names[:_MOST_EVALS]}
    every_step, every_loss = map(np.concatenate, zip((steps, losses), *evals.values(), strict=True))
    if not len(every_step):
        return None
    marked = np.r_[every_step, [spike["step"] for spike in spikes]]
    plot = Plot((max(marked.min() - 1, 0), max(marked.max(), 1)), *loss_axis(every_loss))
    x, low, mean, high = thinned(steps, losses)
    legend = {"line loss": "Training"} if len(steps) else {}
    if len(x) < len(steps):
        plot.area("range", x, low, high)
        legend = {"line loss": "Training, mean", "area range": "Lowest to highest step"}
    plot.line("loss", x, mean)
    for number, (name, series) in enumerate(evals.items()):
        x, _, mean, _ = thinned(*series)
        plot.line(f"held held-{number}", x, mean)
        if len(x) <= 40:
            for point in zip(x[np.isfinite(mean)], mean[np.isfinite(mean)], strict=True):
                plot.mark(f"dot held held-{number}", *point)
        legend[f"line held held-{number}"] = f"Held out: {name}"
    for number, spike in enumerate(spikes, 1):
        height = spike["loss"] if spike["kind"] == "loss" else None
        plot.mark("spike", spike["step"], height, str(number))
    plot.ticks(whole="x")
    ends = {"Training": (steps, losses)} | {f"Held out: {n}": s for n, s in evals.items()}
    facts = {
        "ends": {name: (y[0], y[-1], int(x[-1])) for name, (x, y) in ends.items() if len(x)},
        "not_finite": int(np.count_nonzero(~np.isfinite(losses))),
        "evals_left_out": len(names) - len(evals),
        "has_training": bool(len(steps)),
    }
    return Chart(plot, legend, facts)


def thinned(steps: Array, losses: Array) -> tuple[Array, Array, Array, Array]:
    """The middle step, and the lowest, mean and highest finite loss, of each run of steps."""
    count = min(_BUCKETS, len(steps))
    firsts = np.arange(count) * len(steps) // max(count, 1)
    finite = np.isfinite(losses)
    losses = np.where(finite, losses, np.nan)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = np.add.reduceat(np.nan_to_num(losses), firsts) / np.add.reduceat(finite * 1, firsts)
    middle = np.add.reduceat(steps, firsts) / np.diff(firsts, append=len(steps))
    return middle, np.fmin.reduceat(losses, firsts), mean, np.fmax.reduceat(losses, firsts)


def _series(run: RunDatabase, query: str, *values: str) -> tuple[Array, Array]:
    steps, losses = run.db.execute(f"{query} ORDER BY step", values).fetchnumpy().values()
    return np.asarray(steps), np.ma.filled(losses, np.nan)


def loss_axis(losses: Array) -> tuple[tuple[float, float], bool]:
    """Its limits, and whether it is logarithmic, as when one spike would flatten the rest."""
    finite = losses[np.isfinite(losses)].clip(-1e100, 1e100)
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
    if low > 1e-100 and high > 20 * low:
        margin = (high / low) ** 0.05
        return (low / margin, high * margin), True
    margin = 0.06 * max(high - low, 0.01 * abs(high)) or 1
    return (low - margin, high + margin), False
