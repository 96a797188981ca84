"""What a reader of a contract should know: notes on how it was made, and cautions against it."""

from collections.abc import Iterator

import numpy as np

from ..fitting import remarks
from ..laws.chinchilla import repeats_data
from ..tables.sheet import listed
from .contract import Contract

_FEW_GROUPS = 5
_MANY_DRAWS = 0.1


def notes(contract: Contract) -> Iterator[str]:
    if contract.chosen is None:
        return
    for _, fit in contract.members:
        yield from remarks.notes(fit, int(np.sum(contract.rows["split"] == "cropped")))
    if len(contract.members) > 1:
        yield "An average is the geometric mean of laws that are weighted towards large runs."
    if "D_unique" in contract.inputs and not repeats_data(contract.fitted):
        yield "No fitted run repeats its data, so the forecast says nothing of further epochs."


def cautions(contract: Contract) -> Iterator[str]:
    if contract.chosen is None:
        yield (
            "No candidate forecast the selection groups well enough, so this contract forecasts "
            "nothing. Look for a break or a faulty run, or raise --max-error or --max-regret."
        )
        return
    yield from _test(contract)
    yield from _draws(contract)
    if (groups := len(np.unique(contract.rows_in("selection")["group"]))) < _FEW_GROUPS:
        yield f"The choice rests on only {groups} selection groups. Add runs."
    if len(early := np.flatnonzero(contract.rows["checkpoint"])):
        yield (
            f"{len(early)} row(s) stop short of a longer run in their group: "
            f"{listed([contract.names[row] for row in early])}. A checkpoint from the middle of a "
            "schedule has a higher loss than a finished run. Leave out any that were not annealed."
        )
    if contract.sensitivity and contract.sensitivity["chosen"] != contract.chosen:
        other = contract.sensitivity["chosen"] or "no law"
        yield f"The choice depends on the exclusions: with those runs restored, {other} wins."
    for _, fit in contract.members:
        yield from remarks.misfits(fit)
    if len(contract.members) == 1:  # an average is judged by its forecasts, not by its parameters
        yield from remarks.unidentified(contract.members[0][1])


def _test(contract: Contract) -> Iterator[str]:
    if contract.test is None:
        yield "This contract is untested: no run was hidden. Check it with `exposure pilot`."
    elif contract.test["verdict"] in ("revise", "abort"):
        yield (
            f"The hidden runs missed their forecasts by {contract.test['miss']:.1f} times the "
            "reach of the intervals. Do not trust the contract at their scale or beyond."
        )


def _draws(contract: Contract) -> Iterator[str]:
    drawn = contract.bootstrap
    if not len(contract.drawn_shares):
        yield "There are no intervals: fewer than 10 draws succeeded. Raise --bootstrap."
    elif drawn["failed"] > _MANY_DRAWS * drawn["draws"]:
        yield (
            f"{drawn['failed']} of {drawn['draws']} draws failed, so the intervals are rough. "
            "Add runs."
        )
    if drawn["no_selection"] > _MANY_DRAWS * drawn["draws"]:
        yield f"In {drawn['no_selection']} of {drawn['draws']} draws, no candidate was acceptable."
