"""Which runs are not independent evidence: seeds, checkpoints, and forks of one parent."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

_SAME_TOKENS, _SAME_EPOCHS = 1.05, 1.1  # ratios that a change of seed may cause


@dataclass(frozen=True)
class Kin:
    """What relates a run to others."""

    lineage: str  # its first attempt, which its forks and checkpoints share
    recipe: str  # that attempt's model, data and configuration, without the seed
    is_fork: bool
    is_cut_short: bool
    sequences: int
    tokens: int
    epochs: float


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:12]


def components(keys: Sequence[Iterable[Hashable]]) -> list[int]:
    """Numbers rows from 0, so that those that share any key, even through others, share one."""
    leaders = list(range(len(keys)))

    def leader(row: int) -> int:
        while leaders[row] != row:
            leaders[row] = leaders[leaders[row]]
            row = leaders[row]
        return row

    first: dict[Hashable, int] = {}
    for row, own in enumerate(keys):
        for key in own:
            leaders[leader(row)] = leader(first.setdefault(key, row))
    numbers: dict[int, int] = {}
    return [numbers.setdefault(leader(row), len(numbers)) for row in range(len(keys))]


def group_labels(runs: Sequence[Kin]) -> list[str]:
    """A configuration seldom says how much data a run had, so its counts must agree as well."""
    keys: list[list[Hashable]] = [[run.lineage] for run in runs]
    by_recipe = defaultdict(list)
    for row, run in enumerate(runs):
        if run.is_fork:  # how long its parent ran is unknown
            keys[row].append(("fork", run.recipe))
        else:
            by_recipe[run.recipe].append(row)
    for rows in by_recipe.values():
        pairs = [(a, b) for a, b in combinations(rows, 2) if _are_alike(runs[a], runs[b])]
        for row in (row for row in rows if runs[row].is_cut_short):
            longer = [other for other in rows if runs[other].tokens > runs[row].tokens]
            pairs += [(row, other) for other in sorted(longer, key=lambda r: runs[r].tokens)[:1]]
        for pair in pairs:
            for row in pair:
                keys[row].append(pair)
    numbers = components(keys)
    # Named by content, so that tables written apart mostly agree.
    names: dict[int, list[tuple[bool, str]]] = defaultdict(list)
    for number, run in zip(numbers, runs, strict=True):
        size = None if run.is_fork else (run.sequences, f"{run.epochs:.2g}")
        names[number].append((run.is_fork or run.is_cut_short, digest([run.recipe, size])))
    return [f"g{min(names[number])[1]}" for number in numbers]


def _are_alike(a: Kin, b: Kin) -> bool:
    is_as_long = a.sequences == b.sequences or _within(a.tokens, b.tokens, _SAME_TOKENS)
    return is_as_long and _within(a.epochs, b.epochs, _SAME_EPOCHS)


def _within(a: float, b: float, ratio: float) -> bool:
    return max(a, b) <= ratio * min(a, b)
