"""Numbers as people write them: 2e10, 1.3B, 1,300,000 and 3,25."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from exposure.kernels import Array

_POWERS = {"": 0, "k": 3, "thousand": 3, "m": 6, "million": 6, "t": 12, "trillion": 12}
_POWERS |= dict.fromkeys(("b", "bn", "g", "billion"), 9)
_NUMBER = re.compile(r"([+-]?)([.,]?[0-9][0-9.,_'\u2019\s]*?)(?:e([+-]?[0-9]{1,3}))?\s*([a-z]*)")
# What may stand before each decimal mark.
_WHOLE = {
    ".": re.compile(r"[0-9]*|[1-9][0-9]{0,2}(?:[,_'\u2019\s][0-9]{3})+"),
    ",": re.compile(r"[0-9]*|[1-9][0-9]{0,2}(?:[._'\u2019\s][0-9]{3})+"),
}
EITHER = "either"  # as a decimal mark: nothing in the table says which it uses
_LONGEST = 80  # characters
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-"}


@dataclass
class Numbers:
    values: Array  # NaN where a cell is blank or unreadable
    faults: dict[int, str] = field(default_factory=dict)  # why, by row, as the end of a sentence


def readings(text: str) -> dict[str, float]:
    """What `text` means under each decimal mark that it allows."""
    match = _NUMBER.fullmatch(text.lower()) if len(text) <= _LONGEST else None
    if match is None or match[4] not in _POWERS:
        return {}
    sign, digits, exponent, suffix = match.groups()
    found = {}
    for mark, pattern in _WHOLE.items():
        whole, _, fraction = digits.partition(mark)
        is_grouped = not whole.isdigit() and whole != ""
        is_whole = pattern.fullmatch(whole) and not (exponent and is_grouped)
        if is_whole and (fraction or "0").isdigit():
            power = int(exponent or 0) + _POWERS[suffix]
            found[mark] = float(f"{sign}{re.sub(r'[^0-9]', '', whole)}.{fraction}e{power}")
    return found


def decimal_marks(cells: Iterable[Any]) -> set[str]:
    """Those that some cell proves."""
    found = (readings(text) for text in set(filter(lambda c: isinstance(c, str), cells)))
    return {next(iter(meanings)) for meanings in found if len(meanings) == 1}


def read_numbers(cells: Sequence[Any], is_count: bool, usual_mark: str | None) -> Numbers:
    """1,300 and 1.300 are read as the rest of their column is written.

    Failing that, a count is refused. Anything else is far likelier to be 1.3 than 1300, so it is
    read that way if its mark is the table's `usual_mark`, and never the other way.
    """
    marks = decimal_marks(cells)
    own_mark = next(iter(marks)) if len(marks) == 1 else None
    numbers = Numbers(np.full(len(cells), np.nan))
    for row, value in enumerate(cells):
        if isinstance(value, Real | Decimal) and not isinstance(value, bool):
            is_huge = isinstance(value, int) and value.bit_length() > 1000
            numbers.values[row] = math.inf if is_huge else float(value)
        elif value is not None and (text := str(value)).lower() not in _MISSING:
            has_suffix = text[-1].isalpha()
            meanings = readings(text) if is_count or not has_suffix else {}
            if len(set(meanings.values())) == 1:
                numbers.values[row] = next(iter(meanings.values()))
                continue
            mark = own_mark if marks or (is_count and not has_suffix) else usual_mark
            if mark == EITHER:
                mark = "," if "," in text else "."
            if meanings and mark and (mark in text or (is_count and own_mark)):
                numbers.values[row] = meanings[mark]
            else:
                numbers.faults[row] = _fault(text, meanings)
    return numbers


def _fault(text: str, meanings: dict[str, float]) -> str:
    if not meanings:
        return f"is {text[:40]!r}, which is not a finite number. Write it like 2.85, 2e10 or 1.3B"
    small, large = (f"{value:.15g}" for value in sorted(meanings.values()))
    plain = f"{small}0" if len(small.partition(".")[2]) == 3 else small
    return f"is {text!r}, which may mean {small} or {large}. Write {plain} or {large}"
