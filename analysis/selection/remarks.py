"""What a reader of a contract should know: notes on how it was made, and cautions against it."""

from collections.abc import Iterator

from .contract import Contract


def notes(contract: Contract) -> Iterator[str]:
    if contract.chosen is not None:
        for _, fit in contract.members:
            yield from fit.law.notes({name: fit.params[name] for name in fit.fixed})


def cautions(contract: Contract) -> Iterator[str]:
    if not contract.is_tested:
        yield "This contract is untested: no hidden run was scored."
