"""Plans against brute force, closed forms and the balance conditions."""

import functools
import itertools
import math

import numpy as np
import pytest
import synthetic_runs as truth

from exposure import ExposureError
from exposure.analysis import fit, plan, select

JOINT = [name for name, case in truth.CASES.items() if "D_total" in case[4]]
BLIND = ("chinchilla", "tied", "no overfit", "farseer")  # to repeats
PRICE = 2e-18  # of a FLOP


@functools.cache
def known(case, **changed):
    """A fit with every parameter held at its true value."""
    law, variant, _, params, _ = truth.CASES[case]
    rows = truth.runs(case, **changed)
    return fit(rows, law, variant=variant, fix=params | changed, vocab_size=32_000, bootstrap=0)


def true_loss(case, made):
    _, variant, formula, params, _ = truth.CASES[case]
    variant = {} if case == "histogram" else variant
    return formula(params, N=made.N, D_unique=made.D_unique, D_total=made.D_total, **variant)


def lowest(law, size, unique, total):
    """Over the runs that the documented limits allow."""
    least_ratio = np.min(law.rows["D_total"] / law.rows["N"]) / 100
    size, unique, total = np.broadcast_arrays(size, unique, total)
    kept = (total >= least_ratio * size) & (unique <= total) & (unique >= 1)
    runs = {"N": size[kept], "D_unique": unique[kept], "D_total": total[kept]}
    return np.nanmin(law.predict(runs), initial=np.inf)


def brute_compute(law, compute, cap):
    sizes = np.geomspace(1e3, 1e15, 2500)[:, None]
    most = compute / (6 * sizes)
    edge = sizes[::8] * 0 + np.geomspace(1e6, 1e17, 300)
    near = np.geomspace(1e3, 1e15, 20_000)[:, None]
    tried = [(near, compute / (6 * near)), (sizes, np.minimum(most, cap))]
    tried.append((sizes[::8], np.minimum(edge, most[::8])))
    return min(lowest(law, size, np.minimum(total, cap), total) for size, total in tried)


def brute_money(law, budget, price, cap, fresh):
    unique = np.geomspace(1e-4, 1, 300)[:, None] * min(cap, budget / price)
    unique = np.r_[unique, np.linspace(0.01, 1, 300)[:, None] * min(cap, budget / price)]
    flops = np.maximum(budget - price * unique, 1e-9) / PRICE
    found = []
    for share, step in ((1, 1), *((s, 4) for s in np.geomspace(1e-4, 0.7, 8))):
        u, epochs = unique[::step], np.r_[1, np.geomspace(1.01, 1e6, 200)][::step]
        if fresh:  # repeats come only once the cap is reached
            epochs = np.where(u == cap, np.geomspace(1, 1e6, 2000 // step), 1)
        found.append(lowest(law, share * flops[::step] / (6 * u * epochs), u, u * epochs))
    return min(found)


@pytest.mark.parametrize("case", JOINT)
def test_compute_plans_match_brute_force(case):
    for compute, cap in itertools.product((1e17, 3e20, 1e24), (3e7, 2e9, 1e11, math.inf)):
        made = plan(known(case), compute=compute, data_cap=cap)
        assert 6 * made.N * made.D_total <= compute * (1 + 1e-9)
        assert made.D_unique == min(made.D_total, cap)
        assert made.loss == pytest.approx(true_loss(case, made), rel=1e-9)
        assert made.loss <= 1.001 * brute_compute(known(case), compute, cap), (compute, cap)
        assert made.C + made.unspent == pytest.approx(compute, rel=1e-5)


@pytest.mark.parametrize("case", JOINT)
def test_money_plans_match_brute_force(case):
    for budget, (price, cap) in itertools.product(
        (30, 1e4, 3e6), ((1e-10, math.inf), (1e-7, math.inf), (1e-5, math.inf), (1e-7, 1e9))
    ):
        prices = {"data_price": price, "compute_price": PRICE, "data_cap": cap}
        made = plan(known(case), budget=budget, **prices)
        assert price * made.D_unique + PRICE * 6 * made.N * made.D_total <= budget * (1 + 1e-9)
        assert made.D_unique <= min(made.D_total, cap)
        assert made.loss == pytest.approx(true_loss(case, made), rel=1e-9)
        best = brute_money(known(case), budget, price, cap, case in BLIND)
        assert made.loss <= 1.001 * best, (budget, price, cap)
        assert any("ignores the cap" in text for text in made.cautions) == (case in BLIND)


def test_a_narrow_pit_at_the_cap_is_found():
    """With delta below 1, the first repeat costs most: one pass and many are both local minima."""
    for weight in np.geomspace(0.003, 0.3, 8):
        law = known("penalty", P=weight, delta=0.2, kappa=0.1)
        made = plan(law, compute=1e22, data_cap=5e9)
        assert made.loss <= 1.001 * brute_compute(law, 1e22, 5e9)


def test_a_long_narrow_valley_is_followed_to_its_end():
    made = plan(known("extended"), compute=7.527833343985921e23, data_cap=89761024.74780011)
    assert made.loss <= (1 + 1e-6) * brute_compute(known("extended"), 7.5278e23, 89761024.7)
    assert made.unspent == 0


def test_harsh_penalties_where_data_takes_nearly_all_the_money():
    rng = np.random.default_rng(0)
    for _ in range(12):
        weight, cap, budget, spread = 10 ** rng.uniform((-4, 7, 2, -1), (-1, 9, 7, 1))
        law = known("penalty", P=weight, delta=rng.uniform(0.1, 2), kappa=rng.uniform(0.1, 1.5))
        price = spread * budget / cap
        made = plan(law, budget=budget, data_price=price, compute_price=PRICE, data_cap=cap)
        assert made.loss <= 1.001 * brute_money(law, budget, price, cap, fresh=False)


@pytest.mark.parametrize(
    ("case", "names"), [("chinchilla", "AB"), ("no overfit", "ab"), ("exponential", "AB")]
)
def test_free_data_gives_chinchillas_closed_form(case, names):
    p = truth.CASES[case][3]
    a, b, alpha, beta = (p[name] for name in (*names, "alpha", "beta"))
    for compute in (1e18, 1e21, 1e25):
        size = (alpha * a / (beta * b) * (compute / 6) ** beta) ** (1 / (alpha + beta))
        for asked in ({"compute": compute}, {"budget": compute * PRICE, "compute_price": PRICE}):
            made = plan(known(case), **asked)
            assert (made.N, made.D_total) == pytest.approx((size, compute / 6 / size), rel=1e-4)
            assert (made.epochs, made.unspent) == (1, 0)


@pytest.mark.parametrize(("compute", "cap"), [(1e20, 1e9), (1e22, 25e9), (1e22, 3e9)])
def test_muennighoffs_balance(compute, cap):
    made, p = plan(known("exponential"), compute=compute, data_cap=cap), truth.BASE
    usable = (p["alpha"] * p["A"] / (p["beta"] * p["B"]) * cap ** p["beta"]) ** (1 / p["alpha"])

    def pull(factor, power, unique, total, r_star):
        effective = truth.decayed(unique, total / unique - 1, r_star)
        elasticity = math.exp((1 - total / unique) / r_star) * total / effective
        return power * factor / effective**power * elasticity

    assert made.D_unique == cap < made.D_total
    assert pull(p["A"], p["alpha"], usable, made.N, 5) == pytest.approx(
        pull(p["B"], p["beta"], cap, made.D_total, 15), rel=1e-3
    )


@pytest.mark.parametrize("price", [1e-7, 1e-6, 1e-5])
def test_the_saturating_balance(price):
    """The last coin lowers h equally, whether it buys parameters, epochs or data."""
    made = plan(known("saturating"), budget=1e4, data_price=price, compute_price=PRICE)
    p = truth.SATURATING | truth.OVERFIT
    overfit = p["c"] * made.N ** p["gamma"] / made.D_unique ** p["delta"]
    by_size = (p["alpha"] * p["a"] / made.N ** p["alpha"] - p["gamma"] * overfit) / (PRICE * made.C)
    by_tokens = p["beta"] * p["b"] / made.D_total ** p["beta"] / (PRICE * made.C)
    by_data = p["delta"] * overfit / (price * made.D_unique)
    assert [by_size, by_data] == pytest.approx([by_tokens] * 2, rel=1e-3)
    assert made.fresh_data["token"] == pytest.approx(price, rel=2e-3)


@pytest.mark.parametrize("case", ["saturating", "exponential", "penalty", "chinchilla"])
def test_the_two_money_problems_trace_one_frontier(case):
    prices = {"data_price": 1e-6, "compute_price": PRICE}
    rows = plan(known(case), budget=1e5, frontier=True, **prices).frontier
    assert len(rows) == 13
    assert np.all(np.diff([row["loss"] for row in rows]) < 0)
    for row in rows[::4]:
        made = plan(known(case), target_loss=row["loss"], **prices)
        assert made.loss <= row["loss"]
        for name in ("cost", "N", "D_unique", "D_total"):
            assert getattr(made, name) == pytest.approx(row[name], rel=2e-3)


@pytest.mark.parametrize("case", ["saturating", "exponential", "penalty"])
def test_dearer_data_means_less_of_it_a_smaller_model_and_more_epochs(case):
    plans = [
        plan(known(case), budget=1e4, data_price=price, compute_price=PRICE)
        for price in (1e-6, 1e-5, 1e-4)
    ]
    for cheap, dear in itertools.pairwise(plans):
        assert (dear.D_unique < cheap.D_unique, dear.N < cheap.N) == (True, True)
        assert dear.epochs > cheap.epochs


def test_targets_that_are_infeasible_or_free():
    law = known("saturating")
    with pytest.raises(ExposureError, match=r"infeasible.*floor, E = 1\.9\b"):
        plan(law, target_loss=1.9)
    # With endless training, h is a/N^alpha + c*N^gamma/U^delta.
    sizes = np.geomspace(1e3, 1e12, 100_000)
    h = np.min(60 / sizes**0.34 + 0.3 * sizes**0.5 / 1e8**0.65)
    limit = 1.9 + (truth.L0 - 1.9) * h / (1 + h)
    with pytest.raises(ExposureError, match=f"cap of 100M.*reaches only {limit:.5g}"):
        plan(law, target_loss=0.999 * limit, data_cap=1e8)
    assert plan(law, target_loss=1.001 * limit, data_cap=1e8).loss <= 1.001 * limit
    free = plan(law, target_loss=truth.L0)
    assert (free.cost, free.N, free.failed) == (0, 0, False)
    assert "free" in str(free)


MODELS = [
    {"name": "small", "N": "160M", "batch_tokens": "50M"},
    {"name": "long", "N": "1B", "flops_per_token": 9e9, "batch_tokens": "400M"},
    {"name": "sparse", "N": "2.8B", "active_params": "1.4B", "batch_tokens": "1B"},
]


@pytest.mark.parametrize("case", ["exponential", "penalty", "saturating"])
@pytest.mark.parametrize(("budget", "price"), [(10, 0), (300, 0), (3e4, 0), (300, 1e-7)])
def test_the_best_buildable_model_by_trying_every_step_count(case, budget, price):
    law, cap, best = known(case), 2e9, {}
    for name, size, flops, batch in (
        ("small", 1.6e8, 9.6e8, 5e7),
        ("long", 1e9, 9e9, 4e8),
        ("sparse", 2.8e9, 8.4e9, 1e9),
    ):
        total = batch * np.arange(1, budget / PRICE / flops // batch + 1)
        unique = np.minimum(total, (budget - PRICE * flops * total) / price if price else cap)
        if len(total):
            best[name] = lowest(law, size, np.minimum(unique, cap), total)
    prices = {"data_price": price, "compute_price": PRICE}
    made = plan(law, budget=budget, data_cap=cap, models=MODELS, **prices)
    assert {row["model"]: row["loss"] for row in made.models} == pytest.approx(best, rel=1e-6)
    assert made.model == min(best, key=best.get)
    assert made.D_total == made.steps * {"small": 5e7, "long": 4e8, "sparse": 1e9}[made.model]
    assert made.cost <= budget
    again = plan(law, target_loss=made.loss, data_cap=cap, models=MODELS, **prices)
    assert again.cost == pytest.approx(made.cost, rel=2e-3)


def test_what_more_epochs_and_fresh_data_are_worth():
    law, p = known("penalty"), truth.CASES["penalty"][3]
    made = plan(law, compute=1e21, data_cap=1e10)
    losses = [truth.penalty(p, made.N, 1e10, made.D_total + 1e10 * more) for more in range(200)]
    count = next(i for i in range(200) if losses[i + 1] > 0.999 * losses[i])
    assert made.more_epochs["count"] == count > 0
    assert made.more_epochs["extra_cost"] == pytest.approx(6 * made.N * 1e10 * count)
    assert made.more_epochs["rises_after"] == pytest.approx(made.epochs + np.argmin(losses), abs=1)
    for name, cap in (("half", 5e9), ("double", 2e10), ("unlimited", math.inf)):
        assert made.fresh_data[name] == pytest.approx(brute_compute(law, 1e21, cap), rel=1e-5)
    traded = 1e21 - 1e8 * made.fresh_data["token"]
    assert brute_compute(law, traded, 1.01e10) == pytest.approx(made.loss, rel=2e-6)
    assert not any("harm" in text for text in made.cautions)
    assert "cannot show harm" in str(plan(known("exponential"), compute=1e21, data_cap=1e10))


def test_a_budget_that_buys_next_to_nothing_is_pointed_out():
    law = known("exponential")
    made = plan(law, compute=1e24, data_cap=1e9)
    assert made.cheaper["loss"] <= 1.001 * made.loss
    assert brute_compute(law, made.cheaper["cost"] / 2, 1e9) > 1.001 * made.loss
    assert plan(law, compute=1e24).cheaper is None


@pytest.fixture(scope="module")
def noisy():
    return fit(truth.runs("chinchilla", noise=0.03), "chinchilla")


def test_intervals_are_those_of_each_draws_closed_form(noisy):
    a, b, alpha, beta, floor = (noisy.draws[name] for name in ("A", "B", "alpha", "beta", "E"))

    def best_size(compute):
        return (alpha * a / (beta * b) * (compute / 6) ** beta) ** (1 / (alpha + beta))

    made = plan(noisy, compute=1e23)
    assert made.intervals["N"] == pytest.approx(
        np.quantile(best_size(1e23), (0.05, 0.95)), rel=0.02
    )
    assert made.intervals["N"][1] > 1.2 * made.intervals["N"][0]
    assert made.low < made.intervals["mean_loss"][0] < made.loss < made.intervals["mean_loss"][1]

    budgets = np.geomspace(1e19, 1e25, 3000)[:, None]
    sizes = best_size(budgets)
    losses = floor + a / sizes**alpha + b / (budgets / 6 / sizes) ** beta
    needed = budgets[(losses <= 2.1).argmax(0), 0]
    interval = plan(noisy, target_loss=2.1).intervals["cost"]
    assert interval == pytest.approx(np.quantile(needed, (0.05, 0.95)), rel=0.05)


def test_the_next_run_keeps_to_its_own_budget(noisy):
    assert plan(noisy, compute=1e23, pilot_budget=1e19).next_run["cost"] <= 1.0001e19
    assert plan(noisy, compute=1e23, pilot_budget=1).next_run is None


def test_the_next_run_narrows_the_forecast_as_promised():
    rows = truth.runs("chinchilla", noise=0.01)
    rows = {name: column[rows["N"] * rows["D_total"] < 3e17] for name, column in rows.items()}
    before = plan(fit(rows, "chinchilla"), compute=1e23)
    run = before.next_run
    assert run["cost"] == pytest.approx(6 * run["N"] * run["D_total"])
    assert run["cost"] <= 1.0001e22
    run["loss"] = truth.chinchilla(truth.BASE, **run)
    # Without it, a third of the draws would leave the new run out. Its weight stays that of one.
    added = {name: np.r_[column, [run[name]] * 8] for name, column in rows.items()}
    added["group"] = np.arange(len(added["N"]))
    weights = np.r_[np.ones(len(rows["N"])), [1 / 8] * 8]
    after = plan(fit(added, "chinchilla", weights=weights), compute=1e23)
    widths = [np.ptp(np.log(made.intervals["mean_loss"])) for made in (before, after)]
    assert run["narrows"] > 0.4
    assert 1 - widths[1] / widths[0] == pytest.approx(run["narrows"], abs=0.2)


def test_where_loss_rises_with_epochs_the_plan_stops_before_the_rise():
    grid = truth.joint_grid(epochs=(1, 4, 16, 64))
    grid = {name: column[grid["N"] < 30 * grid["D_unique"]] for name, column in grid.items()}
    contract = select(truth.runs("penalty", grid, noise=0.003), bootstrap=12)
    made = plan(contract, compute=1e23, data_cap=1e9, models=[{"N": 1e9, "batch_tokens": 1e6}])
    epochs = np.arange(1, 200, 0.1)
    losses = [truth.penalty(truth.CASES["penalty"][3], 1e9, 1e9, 1e9 * e) for e in epochs]
    assert made.epochs == pytest.approx(epochs[np.argmin(losses)], rel=0.15)
    assert true_loss("penalty", made) < 1.001 * min(losses) < 0.9 * losses[-1]
    assert made.unspent == pytest.approx(1e23 - 6e9 * made.D_total)
    assert "more training would raise the loss" in " ".join(str(made).split())
    assert not made.failed
    free = plan(contract, compute=1e23, data_cap=1e9)
    assert free.loss <= 1.001 * brute_compute(contract, 1e23, 1e9)
    assert free.unspent > 0.9e23
