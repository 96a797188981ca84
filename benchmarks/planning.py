"""The time of a plan from a contract with 200 draws, and how close plans come to brute force."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from auditing import best_seconds, command

from exposure.analysis import plan, select

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import synthetic_runs
import test_plan as oracle

PRICES = {"data_price": 1e-7, "compute_price": oracle.PRICE}
QUESTIONS: dict[str, dict[str, Any]] = {
    "compute and a cap": {"compute": 1e21, "data_cap": "5B"},
    "money": {"budget": 1e4, "data_cap": "5B", **PRICES},
    "a target loss": {"target_loss": 2.5, "data_cap": "5B", **PRICES},
    "a target, the frontier and a scenario": {
        **{"target_loss": 2.5, "data_cap": "5B", "frontier": True, "scenario": "N=1B:0.5"},
        **PRICES,
    },
}


def flags(options: dict[str, Any]) -> list[str]:
    return [f"--{k.replace('_', '-')}{'' if v is True else f'={v}'}" for k, v in options.items()]


def speed(file: Path, laws: str | None) -> None:
    contract = select(synthetic_runs.runs("exponential", noise=0.03), laws=laws, vocab_size=32_000)
    contract.save(file)
    print(
        f"{contract.chosen}, with {len(contract.drawn_shares)} draws of {len(contract.fits)} laws"
    )
    start = best_seconds(command, "--version")
    for name, options in QUESTIONS.items():
        inside = best_seconds(partial(plan, file, **options))
        whole = best_seconds(command, "plan", file, "--extrapolate", *flags(options))
        print(
            f"{name}: plan() {inside:.3f} s; command {whole:.2f} s, {whole / start:.1f}x --version"
        )


def accuracy(problems: int = 600) -> None:
    rng, excess = np.random.default_rng(0), []
    for case in np.resize(oracle.JOINT, problems):
        law = oracle.known(case)
        cap, budget, spread = 10 ** rng.uniform((7, 1, -2), (12, 7, 1))
        price, compute = spread * budget / cap, budget / oracle.PRICE
        made = plan(law, budget=budget, data_cap=cap, data_price=price, compute_price=oracle.PRICE)
        excess.append(made.loss / oracle.brute_money(law, budget, price, cap, case in oracle.BLIND))
        made = plan(law, compute=compute, data_cap=cap)
        excess.append(made.loss / oracle.brute_compute(law, compute, cap))
    print(f"{len(excess):,} plans: the worst is {max(excess) - 1:.4%} above brute force")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for laws in (None, "penalty+muennighoff+saturating"):
            speed(Path(folder) / "contract.json", laws)
    accuracy()
