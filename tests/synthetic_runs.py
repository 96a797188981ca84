"""Runs from each law, by formulas that are written out here and share no code with the product."""

import itertools
import math

import numpy as np
from scipy.optimize import brentq

BASE = {"E": 1.8, "A": 480.0, "B": 2100.0, "alpha": 0.35, "beta": 0.37}
DECAYS = {"R_D_star": 15.0, "R_N_star": 5.0}
SATURATING = {"E": 1.9, "a": 60.0, "b": 900.0, "alpha": 0.34, "beta": 0.42}
OVERFIT = {"c": 0.3, "gamma": 0.5, "delta": 0.65}
EXTENDED = {"beta_0": 0.3, "beta_N": 0.002, "beta_U": 0.004, "e": 0.01, "phi": 1.1}
FARSEER = {"a1": -0.12, "b1": 0.42, "alpha": 0.12, "a2": 88.0, "b2": -6.3, "beta": -0.1}
L0 = math.log(32_000)


def joint_grid(epochs=(1, 4, 16, 64)):
    cells = itertools.product(np.geomspace(1e7, 1e10, 6), np.geomspace(1e8, 1e11, 5), epochs)
    size, unique, passes = np.array(list(cells)).T
    return {"N": size, "D_unique": unique, "D_total": unique * passes}


def histogram_grid():
    """A tenth of the data takes all of the repeats."""
    rows = joint_grid()
    pairs = zip(rows["D_unique"], rows["D_total"], strict=True)
    found = [{1: u} if t == u else {1: 0.9 * u, round(10 * t / u) - 9: 0.1 * u} for u, t in pairs]
    return rows | {"multiplicity": np.array(found, object)}


def decayed(unique, repeats, r_star):
    return unique + unique * r_star * (1 - math.exp(-repeats / r_star))


def chinchilla(p, N, D_total, **_):
    return p["E"] + p["A"] / N ** p["alpha"] + p["B"] / D_total ** p.get("beta", p["alpha"])


def penalty(p, N, D_unique, D_total, **_):
    crowding = (N / D_unique ** p.get("gamma", 1)) ** p.get("kappa", 1)
    extra = p["P"] * (D_total / D_unique - 1) ** p.get("delta", 1) * crowding
    return chinchilla(p, N, D_total) + extra


def muennighoff(p, N, D_unique, D_total, data="exponential", multiplicity=None):
    r_star, alpha, beta = p.get("R_D_star", 1), p["alpha"], p["beta"]
    q = r_star / (1 + r_star)
    effective = {
        "fresh": D_total,
        "cap": D_unique,
        "geometric": D_unique * (1 - q ** (D_total / D_unique)) / (1 - q),
        "exponential": decayed(D_unique, D_total / D_unique - 1, r_star),
        "histogram": sum(decayed(n, m - 1, r_star) for m, n in (multiplicity or {}).items()),
    }[data]
    usable = min(N, (alpha * p["A"] / (beta * p["B"])) ** (1 / alpha) * D_unique ** (beta / alpha))
    return chinchilla(p, decayed(usable, N / usable - 1, p["R_N_star"]), effective)


def saturating(p, N, D_unique, D_total, wrapper="ratio", **_):
    h = p["a"] / N ** p["alpha"] + p["b"] / D_total ** p["beta"]
    if "c" in p:
        h += p["c"] * N ** p["gamma"] / D_unique ** p.get("delta", p["gamma"])
    h += p.get("e", 0) * (N / D_unique) ** p.get("phi", 0)
    share = {"ratio": h / (1 + h), "exp": 1 - math.exp(-h)}
    return p["E"] + ((L0 - p["E"]) * share[wrapper] if wrapper in share else h)


def extended(p, N, D_unique, D_total):
    beta = p["beta_0"] + p["beta_N"] * math.log(N) + p["beta_U"] * math.log(D_unique)
    return saturating(p | {"beta": min(max(beta, 0.01), 5)}, N, D_unique, D_total, "exp")


def crowding(p, N, D_unique, D_total, wrapper="none", **_):
    tokens = decayed(D_unique, D_total / D_unique - 1, p["R_D_star"])
    h = chinchilla(p, N, tokens) - p["E"] + p["c"] * (N / D_unique) ** p["phi"]
    harm = penalty(p, N, D_unique, D_total) - chinchilla(p, N, D_total)
    return p["E"] + (h if wrapper == "none" else (L0 - p["E"]) * h / (1 + h)) + harm


def farseer(p, N, D_total, **_):
    rate = math.exp(p["a1"] * N ** p["alpha"] + p["b1"])
    scale = math.exp(p["a2"] * N ** p["beta"] + p["b2"])
    return math.exp(p["a3"] * N ** p["gamma"] + p["b3"]) + scale * D_total**-rate


def routed(p, N, experts):
    hat = 1 / (1 / (experts - 1 + 1 / (1 / p["E_start"] - 1 / p["E_max"])) + 1 / p["E_max"])
    n, e = math.log10(N), math.log10(hat)
    return 10 ** (p["a"] * n + p["b"] * e + p["c"] * n * e + p["d"])


def power(p, x):
    return p.get("eps_inf", 0) + p["beta"] * (1 / x + p.get("gamma", 0)) ** -p["c"]


def m4(p, x):
    def gap(loss):
        return loss - p["eps_inf"] - (p["eps_0"] - loss) ** p["g"] * p["beta"] * x ** p["c"]

    return brentq(gap, p["eps_inf"], p["eps_0"], xtol=1e-15)


def bnsl(p, x, breaks):
    bends = (
        (1 + (x / p[f"d{i}"]) ** (1 / p[f"f{i}"])) ** (-p[f"c{i}"] * p[f"f{i}"])
        for i in range(1, breaks + 1)
    )
    return p["a"] + p["b"] * x ** -p["c0"] * math.prod(bends)


def without(p, name):
    return {key: value for key, value in p.items() if key != name}


_JOINT, _CURVE = joint_grid(), {"x": np.geomspace(1e3, 1e9, 40)}
_SPARSE = np.array(list(itertools.product([2e7, 1e8, 4e8, 1.3e9], [1, 2, 4, 16, 64, 512]))).T
_BREAK = {"a": 0.1, "b": 2.0, "c0": 0.05, "c1": 0.4, "d1": 1e5, "f1": 0.4}
_HARM = {"P": 2e-4, "delta": 1.2, "gamma": 0.9, "kappa": 0.7}
_CROWDING = BASE | _HARM | {"c": 0.05, "phi": 0.6, "R_D_star": 15.0}
# By label: the law, its variant, the formula, the true parameters and the inputs.
CASES = {
    "chinchilla": ("chinchilla", {}, chinchilla, BASE, _JOINT),
    "tied": ("chinchilla", {"exponents": "tied"}, chinchilla, without(BASE, "beta"), _JOINT),
    "penalty": ("penalty", {}, penalty, BASE | _HARM, _JOINT),
    "crowding": ("crowding", {}, crowding, _CROWDING, _JOINT),
    "wrapped crowding": (
        "crowding",
        {"wrapper": "ratio", "exponents": "tied"},
        crowding,
        without(_CROWDING, "beta") | {"A": 60.0, "B": 200.0},
        _JOINT,
    ),
    "unit penalty": ("penalty", {"exponents": "unit"}, penalty, BASE | {"P": 3e-4}, _JOINT),
    **{
        data: ("muennighoff", {"data": data}, muennighoff, BASE | decays, rows)
        for data, decays, rows in (
            ("exponential", DECAYS, _JOINT),
            ("geometric", DECAYS, _JOINT),
            ("histogram", DECAYS, histogram_grid()),
            ("fresh", without(DECAYS, "R_D_star"), _JOINT),
            ("cap", without(DECAYS, "R_D_star"), _JOINT),
        )
    },
    "saturating": ("saturating", {}, saturating, SATURATING | OVERFIT, _JOINT),
    "exp wrapper": ("saturating", {"wrapper": "exp"}, saturating, SATURATING | OVERFIT, _JOINT),
    "no wrapper": ("saturating", {"wrapper": "none"}, saturating, SATURATING | OVERFIT, _JOINT),
    "no overfit": ("saturating", {"overfit": "none"}, saturating, SATURATING, _JOINT),
    "single exponent": (
        "saturating",
        {"overfit": "single"},
        saturating,
        SATURATING | {"c": 0.02, "gamma": 0.6},
        _JOINT,
    ),
    "extended": (
        "saturating-extended",
        {},
        extended,
        without(SATURATING, "beta") | OVERFIT | EXTENDED,
        _JOINT,
    ),
    "farseer": ("farseer", {}, farseer, FARSEER | {"a3": -0.02, "b3": -0.1, "gamma": 0.17}, _JOINT),
    "routed": (
        "routed",
        {},
        routed,
        {"a": -0.08, "b": -0.12, "c": 0.01, "d": 1.1, "E_start": 2.0, "E_max": 300.0},
        {"N": _SPARSE[0], "experts": _SPARSE[1]},
    ),
    "m1": ("m1", {}, power, {"beta": 5.0, "c": -0.2}, _CURVE),
    "m2": ("m2", {}, power, {"eps_inf": 0.2, "beta": 5.0, "c": -0.3}, _CURVE),
    "m3": ("m3", {}, power, {"beta": 5.0, "c": -0.25, "gamma": 1e-7}, _CURVE),
    "m4": ("m4", {}, m4, {"eps_inf": 0.1, "eps_0": 0.95, "beta": 300, "c": -0.5, "g": 0.7}, _CURVE),
    "one break": ("bnsl", {"breaks": 1}, bnsl, _BREAK, _CURVE),
    "two breaks": (
        "bnsl",
        {"breaks": 2},
        bnsl,
        _BREAK | {"c2": -0.3, "d2": 1e7, "f2": 0.3},
        _CURVE,
    ),
}


def runs(case, rows=None, noise=0.0, seed=0, **changed):
    _, variant, formula, p, default = CASES[case]
    rows = default if rows is None else rows
    listed = (dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True))
    loss = np.array([formula(p | changed, **row, **variant) for row in listed])
    return rows | {"loss": loss * np.exp(np.random.default_rng(seed).normal(0, noise, len(loss)))}
