"""What a preflight is to do, checked before any rank begins."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..checks import whole_number
from ..errors import ExposureError
from . import loaders
from .seeds import Seeds

RESUMES = ("state", "skip", "restart")


@dataclass(frozen=True)
class Plan:
    given: Any  # a loader, or a function that builds one
    world_size: int
    ranks_per_node: int
    epochs: int | None
    steps: int | None
    accumulation: int
    set_epoch: bool | Callable[..., Any] | None
    resume_at: int | None
    resume: str | Callable[..., Any] | None
    seeds: Seeds

    def __post_init__(self) -> None:
        self._check_loop()
        if self.builder_arguments is None:
            self._check_built_loader()

    @property
    def builder_arguments(self) -> set[str] | None:
        """None if the loader came ready built."""
        if not loaders.is_builder(self.given):
            return None
        return loaders.named_arguments(self.given, "rank", "world_size", "epoch", "step")

    def way_to_resume(self, loader: Any) -> str | None:
        if self.resume_at is None:
            return None
        if callable(self.resume):
            return "function"
        has_state = loaders.stateful_part(loader) is not None
        if self.resume == "state" and not has_state:
            raise ExposureError(
                "resume is 'state', but neither the loader nor its sampler or dataset has "
                "state_dict and load_state_dict. Use a StatefulDataLoader, or pass resume='skip'."
            )
        if self.resume is None and "step" in (self.builder_arguments or ()):
            return "step"
        return self.resume or ("state" if has_state else "restart")

    def assumptions(self, way_to_resume: str | None) -> dict[str, Any]:
        """For the ledger's config."""
        counts = ("ranks_per_node", "epochs", "steps", "accumulation", "resume_at")
        return {name: getattr(self, name) for name in counts} | {
            "set_epoch": "function" if callable(self.set_epoch) else bool(self.set_epoch),
            "resume": way_to_resume,
            "seeded_by_caller": self.seeds.seeded,
        }

    def _check_loop(self) -> None:
        if not (callable(self.set_epoch) or isinstance(self.set_epoch, bool | None)):
            raise ExposureError(
                f"set_epoch is {self.set_epoch!r}. Pass True, False or a function of the loader "
                "and the epoch."
            )
        if callable(self.resume):
            resume_arguments(self.resume)
        elif self.resume not in (None, *RESUMES):
            raise ExposureError(f"resume is {self.resume!r}. Pass one of {RESUMES}, or a function.")
        if self.resume is not None and self.resume_at is None:
            raise ExposureError("resume is given without resume_at. Pass the step to resume from.")
        if self.resume_at and self.steps and self.resume_at >= self.steps:
            raise ExposureError(
                f"resume_at is {self.resume_at:,}, but the run ends at step {self.steps:,}. "
                "Pass an earlier step."
            )

    def _check_built_loader(self) -> None:
        loaders.require_batches(self.given)
        reused = (self.epochs or 1) > 1 or self.world_size > 1 or self.resume_at
        if isinstance(self.given, Iterator) and reused:
            raise ExposureError(
                "The loader is an iterator, which gives one pass on one rank. Pass a function "
                "that makes it, or epochs=1 with one rank and no resume."
            )
        if self.world_size > 1 and (part := loaders.part_with_a_rank(self.given)) is not None:
            raise ExposureError(
                f"The loader's {type(part).__name__} was built for one rank, so all "
                f"{self.world_size} would draw that rank's rows. Pass a function that builds it."
            )


def resume_arguments(function: Callable[..., Any]) -> set[str]:
    return loaders.named_arguments(function, "step", "epoch", "batches", after=1)


def positive(name: str, value: Any) -> int:
    if (number := whole_number(name, value)) == 0:
        raise ExposureError(f"{name} is 0. Pass 1 or more.")
    return number
