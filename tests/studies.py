"""Synthetic scaling studies. Each true law is written out here, apart from the product's."""

import numpy as np

VOCABULARY = 32_000


def chinchilla(n, u, t):
    return 1.8 + 480 / n**0.34 + 2100 / t**0.37


def skewed(n, u, t):
    return 1.69 + 406.4 / n**0.34 + 410.7 / t**0.28


def coupled(n, u, t):
    return 1.0 + ((3e8 / n) ** 0.62 + 1.3 * (4e9 / t) ** 0.55) ** 0.33 * 1.6


def muennighoff(n, u, t):
    def worth(base, amount, r_star):
        return base * (1 + r_star * (1 - np.exp(-(amount / base - 1) / r_star)))

    size = worth(np.minimum(n, 0.051 * u), n, 5.3)
    return 1.87 + 521 / size**0.353 + 1488 / worth(u, t, 15.4) ** 0.353


def saturating(n, u, t):
    h = 45 / n**0.33 + 300 / t**0.39 + 30 * n**0.35 / u**0.65
    return 1.7 + (np.log(VOCABULARY) - 1.7) * h / (1 + h)


def penalty(n, u, t):
    return chinchilla(n, u, t) + 0.02 * (t / u - 1) ** 1.1 * (n / u) ** 0.7


ONE_PASS = (chinchilla, skewed, coupled)
TRUTHS = (*ONE_PASS, muennighoff, saturating, penalty)


def study(truth, runs=60, noise=0.005, seed=0, seeds=1):
    """`runs` configurations over 2 decades of size, each trained `seeds` times."""
    rng = np.random.default_rng(seed)
    n = 2e7 * 10 ** rng.uniform(0, 2, runs)
    t = n * 10 ** rng.uniform(0.7, 2.3, runs)
    epochs = 1 if truth in ONE_PASS else rng.choice([1, 1, 2, 4, 8, 16, 32], runs)
    n, u, t = (np.repeat(column, seeds) for column in (n, t / epochs, t))
    loss = truth(n, u, t) * np.exp(noise * rng.standard_normal(len(n)))
    return {"N": n, "D_unique": u, "D_total": t, "loss": loss}
