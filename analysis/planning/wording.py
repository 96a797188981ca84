"""A plan in plain words."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..laws.law import JOINT_COLUMNS
from ..page.wording import scientific
from .result import Plan, Row
from .stress import REGRET
from .worth import LEAST_GAIN, MOST_EPOCHS

_WIDTH = 100
_MOST_MODELS = 12
_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))
_REVERSALS = {
    "target": "misses the target",
    "regret": f"is over {REGRET:.1%} worse than another",
    "waste": "does no better than one of half its cost",
}


def count(value: float) -> str:
    """To three figures, in a form that `plan` also reads."""
    value = float(f"{value:.3g}")
    for size, suffix in _SUFFIXES:
        if size <= value < 1e15:
            return f"{value / size:.3g}{suffix}"
    return scientific(value)


def headline(plan: Plan) -> str:
    if not plan.cost:
        return f"Train nothing: the target is free, as an untrained model has {plan.loss:.4f}."
    model = f"{count(plan.N)} parameters"
    return (
        f"Train {f'{plan.model} ({model})' if plan.model else model} on {_data(plan, vars(plan))}"
        f"{f', in {plan.steps:,.0f} steps' if plan.steps else ''}."
    )


def summary(plan: Plan, safe: Callable[[str], str] = str) -> str:
    """`safe` is applied to each line, since users' names are in some."""

    def prose(*sentences: str) -> list[str]:
        options: Any = {"break_on_hyphens": False, "subsequent_indent": "  "}
        return [textwrap.fill(safe(text), _WIDTH, **options) for text in sentences]

    if not plan.cost:
        return headline(plan)
    remarks = [f"caution: {text}" for text in plan.cautions] + [f"note: {n}" for n in plan.notes]
    blocks = (
        prose(_question(plan), headline(plan), *_outcome(plan)),
        _table(_allocation(plan), safe),
        _table(_runs(plan.models[:_MOST_MODELS], "model", "wins"), safe),
        prose(*_epochs(plan), *_fresh(plan), *_next(plan)),
        _table(_runs(plan.frontier, "budget", *["model"] * bool(plan.model)), safe),
        prose(*remarks),
        prose(*_verdict(plan)),
    )
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _cost(plan: Plan, value: float) -> str:
    if not plan.question["compute_price"]:
        return f"{scientific(value)} FLOPs"
    return f"{value:,.0f}" if 100 <= value < 1e12 else scientific(value)


def _data(plan: Plan, row: Row) -> str:
    total = f"{count(row['D_total'])} {plan.question['counts']}"
    if row["epochs"] < 1.005:
        return f"{total}, each seen once"
    return f"{total}: {count(row['epochs'])} epochs of {count(row['D_unique'])}"


def _question(plan: Plan) -> str:
    asked = plan.question
    goal = f"The lowest cost for a loss of {asked['target_loss'] or 0:g}"
    if limit := asked["compute"] or asked["budget"]:
        goal = f"The lowest loss for {'a budget of ' * bool(asked['budget'])}{_cost(plan, limit)}"
    if asked["data_cap"]:
        goal += f" and at most {count(asked['data_cap'])} unique {asked['counts']}"
    return f"{goal}, by {plan.law}:"


def _between(ends: Sequence[float | None], form: Callable[[float], str] = count) -> str:
    low, high = ("unbounded" if end is None else form(end) for end in ends)
    return low if low == high else f"{low} to {high}"


def _loss(value: float) -> str:
    return f"{value:#.4g}".rstrip(".")


def _outcome(plan: Plan) -> Iterator[str]:
    text = f"Expect a loss of {_loss(plan.loss)}"
    if mean := plan.intervals.get("mean_loss"):
        text += f". 90% intervals: {_between((plan.low, plan.high), _loss)} for a new run, and "
        text += f"{_between(mean, _loss)} for the mean law"
    yield text + "."
    if plan.unspent > 1e-3 * plan.cost:
        why = "more training would not lower the loss"
        if (rise := (plan.more_epochs or {}).get("rises_after")) and rise < 1.03 * plan.epochs:
            why = "more training would raise the loss"
        elif plan.steps and plan.unspent * plan.steps < plan.cost:
            why = "it does not buy a whole batch"
        share = plan.unspent / (plan.unspent + plan.cost)
        part = "over 99%" if share > 0.99 else f"{share:.1%}"
        yield f"Leave {_cost(plan, plan.unspent)} unspent ({part} of the budget): {why}."
    if less := plan.cheaper:
        yield (
            f"A cost of {_cost(plan, less['cost'])} comes within {LEAST_GAIN:.1%} of that loss: "
            f"{count(less['N'])} parameters on {_data(plan, less)}."
        )
    if ideal := plan.ideal:
        yield f"Off the list, N = {count(ideal['N'])} would be best, with {_loss(ideal['loss'])}."


def _allocation(plan: Plan) -> list[list[str]]:
    names = [
        "N",
        "D_total",
        "D_unique",
        "epochs",
        "C",
        *["cost"] * bool(plan.question["compute_price"]),
    ]
    rows = [["", "plan", "90% of draws" * ("N" in plan.intervals)]]
    for name in names:
        ends = plan.intervals.get(name)
        rows.append([name, count(getattr(plan, name)), _between(ends) if ends else ""])
    return rows


def _runs(runs: Sequence[Row], first: str, *last: str) -> list[list[str]]:
    names = [first, "N", "D_total", "D_unique", "epochs", "cost", "loss", "new run, 90%", *last]

    def cell(row: Row, name: str) -> str:
        if name not in row:
            return "" if row["low"] is None else _between((row["low"], row["high"]), _loss)
        forms: dict[str, Any] = {"model": str, "loss": _loss, "wins": "{:.0%}".format}
        return "" if row[name] is None else str(forms.get(name, count)(row[name]))

    body = [
        [*(cell(r, name) for name in names), "unsupported" * (not r["supported"])] for r in runs
    ]
    return [[*names, ""], *body] if body else []


def _table(rows: list[list[str]], safe: Callable[[str], str]) -> list[str]:
    rows = [[safe(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _epochs(plan: Plan) -> Iterator[str]:
    if (more := plan.more_epochs) is None:
        return
    drawn = f" (90% of draws: {_between(more['interval'])})" if more["interval"] else ""
    text = f"More epochs: none would lower the loss by {LEAST_GAIN:.1%}{drawn}."
    if number := more["count"]:
        text = (
            f"More epochs: {'at least ' * (number == MOST_EPOCHS)}{number} more would each lower "
            f"the loss by {LEAST_GAIN:.1%}{drawn}, to {_loss(more['loss'])}, for a further "
            f"{_cost(plan, more['extra_cost'])}."
        ) + " That is outside the support." * (not more["supported"])
    rise = more["rises_after"]
    yield text + (f" The loss rises after {count(rise)} epochs in all." if rise else "")


def _fresh(plan: Plan) -> Iterator[str]:
    if (fresh := plan.fresh_data) is None:
        return
    amounts = {"half": "half as much", "double": "twice as much", "unlimited": "no cap"}
    losses = [f"{_loss(fresh[key])} with {text}" for key, text in amounts.items() if fresh[key]]
    text = f"Fresh data: the same budget reaches {', '.join(losses)}." if losses else "Fresh data:"
    if fresh["token"] is not None and fresh["cap_binds"]:
        one = plan.question["counts"][:-1]
        text += f" One more unique {one} is worth {_cost(plan, fresh['token'])}."
    yield text + " More than the plan uses would not pay." * (not fresh["cap_binds"])


def _next(plan: Plan) -> Iterator[str]:
    if run := plan.next_run:
        yield (
            f"Next run: {count(run['N'])} parameters on {_data(plan, run)}. It costs "
            f"{_cost(plan, run['cost'])}, and should narrow the mean law's interval by about "
            f"{run['narrows']:.0%}."
        )


def _verdict(plan: Plan) -> Iterator[str]:
    for item in plan.scenarios:
        loss = "no finite loss" if item["loss"] is None else f"a loss of {_loss(item['loss'])}"
        text = f"Scenario {item['scenario']} gives {loss}"
        if item["reversed"] is None:
            yield f"{text}, and the plan stands."
            continue
        best = item["best"]
        yield (
            f"{text}, and reverses the plan, which {_REVERSALS[item['reversed']]}. Under it, "
            f"train {count(best['N'])} parameters on {_data(plan, best)}."
        )
        if run := item["settling_run"]:
            sizes = (f"{name} = {count(run[name])}" for name in JOINT_COLUMNS if name in run)
            yield f"A run with {', '.join(sizes)} would settle it."
    if plan.supported:
        yield "The plan is inside the validated support."
    for axis, at in plan.distances.items():
        if at["outside"]:
            relative = "" if at["relative"] is None else f", or {at['relative']:.2f} fitted ranges"
            far = f"ln(plan/largest fitted) = {at['log']:.2f}{relative}"
            if at["value"] < at["low"]:
                far = f"{count(at['low'] / at['value'])} times below it"
            yield (
                f"Unsupported: {axis} is {count(at['value'])}, and the validated range is "
                f"{_between((at['low'], at['high']))}; {far}."
            )
    if plan.failed:
        yield "To accept this plan anyway, pass --extrapolate."
