"""What a law must say about itself. The fitter does the rest."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from exposure.errors import ExposureError

# Parameters by name. Each is a number, or a column with one value for each start or draw.
Values = Mapping[str, Any]
# Columns of the run table by name.
Runs = Mapping[str, Any]

JOINT_COLUMNS = ("N", "D_unique", "D_total")
MAX_EXPONENT = 10.0

MORE_SIZES = "runs at more model sizes, over a wider range"
MORE_TOKENS = "runs of one model size at more token counts, over a wider range"
LARGER_RUNS = "larger runs, where the loss begins to level off"
MORE_EPOCHS = "runs that repeat the same data for a few, for tens and for hundreds of epochs"
OVERFITTED = "large models trained on small data until their loss stops falling"


@dataclass(frozen=True)
class Parameter:
    """The fitter moves a number within `bounds`, from random places within `start`.

    That number is the parameter, unless `decode` makes the parameter from it and the others.
    `log` moves it by ratios. `needs` names the runs that would identify it.
    """

    name: str
    start: tuple[float, float]
    bounds: tuple[float, float] = (-np.inf, np.inf)
    log: bool = False
    decode: Callable[[Any, Values], Any] | None = None
    needs: str = "runs over a wider range"

    def __post_init__(self) -> None:
        if not (0 if self.log else -np.inf) < self.start[0] < self.start[1] < np.inf:
            raise ExposureError(
                f"The parameter {self.name} starts in {self.start}. Give a finite range from low "
                "to high, above 0 if it is moved by ratios."
            )


@dataclass(frozen=True)
class Law:
    """A subclass is a frozen dataclass, and its fields are its variants."""

    name: ClassVar[str]
    columns: ClassVar[tuple[str, ...]] = JOINT_COLUMNS
    variants: ClassVar[Mapping[str, tuple[Any, ...]]] = {}  # the values that each field may take
    starts: ClassVar[int] = 32
    sparse_size: ClassVar[str | None] = None  # what N means for a sparse model, if the law says

    def __post_init__(self) -> None:
        for key, allowed in self.variants.items():
            if getattr(self, key) not in allowed:
                raise ExposureError(
                    f"The {self.name} law has no {key}={getattr(self, key)}. "
                    f"Choose from: {', '.join(map(str, allowed))}."
                )

    def parameters(self, runs: Runs) -> Sequence[Parameter]:
        raise NotImplementedError

    def loss(self, p: Values, runs: Runs) -> Any:
        """Row by row, in numpy's elementwise functions, so that it can be differentiated."""
        raise NotImplementedError

    def formula(self) -> str:
        return (self.__doc__ or "").strip().split("\n")[0]

    def needs(self) -> tuple[str, ...]:
        """The columns that a table must have, besides the loss."""
        return self.columns

    def prepare(self, runs: Runs) -> Runs:
        """Work on the columns that need not be repeated for each set of parameters."""
        return runs

    def wrapped(self) -> bool:
        """Whether it runs from a floor E up to an untrained loss L0, which is never fitted."""
        return False

    def paper_residual(self, p: Values, runs: Runs) -> Any:
        """What the law's authors took the mean square of, if they did."""
        return None

    def alternatives(self) -> Sequence["Law"]:
        """The laws among which the largest runs must choose, simplest first."""
        return (self,)

    def notes(self, fixed: Values) -> list[str]:
        return []

    def predict(self, p: Values, runs: Runs) -> Any:
        with np.errstate(all="ignore"):
            return self.loss(p, self.prepare(runs))

    @property
    def label(self) -> str:
        """Its name, with the variants that are not the default."""
        chosen = [
            f"{field.name}={getattr(self, field.name)}"
            for field in dataclasses.fields(self)
            if getattr(self, field.name) != field.default
        ]
        return f"{self.name} ({', '.join(chosen)})" if chosen else self.name


def typical(column: Any) -> float:
    """The geometric mean."""
    return float(np.exp(np.mean(np.log(column))))


def floor(name: str, runs: Runs) -> Parameter:
    """The loss that no scale removes."""
    low, high = float(np.min(runs["loss"])), float(np.max(runs["loss"]))
    return Parameter(name, (0.05 * low, 0.95 * low), (0.0, high), needs=LARGER_RUNS)


def exponent(name: str, needs: str, start: tuple[float, float] = (0.05, 1.0)) -> Parameter:
    return Parameter(name, start, (0.0, MAX_EXPONENT), needs=needs)


def steep_exponent(name: str, needs: str) -> Parameter:
    """One that may be near 0 or near 10: it is moved by ratios, once it is above a tenth."""
    return Parameter(
        name,
        (1.0, 60.0),
        (1.0, 10 * MAX_EXPONENT + 1),
        log=True,
        decode=lambda moved, _: (moved - 1) / 10,
        needs=needs,
    )


def coefficient(
    name: str,
    times: Callable[[Values], Any],
    needs: str,
    start: tuple[float, float] = (0.01, 1.0),
    unit: float = 1.0,
) -> Parameter:
    """A positive factor. `times` is what it multiplies in a typical run.

    The fitter moves their product, the size of the term, from `start` times `unit`. Unlike the
    factor, that size hardly changes with the exponents.
    """
    return Parameter(
        name,
        (start[0] * unit, start[1] * unit),
        (1e-30 * unit, 1e12 * unit),
        log=True,
        decode=lambda size, p: size / times(p),
        needs=needs,
    )
