"""The front door for checking a loader before it is trained on."""

import inspect
import json
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ..checks import local_folder, shown
from ..errors import ExposureError, warn
from ..ledger.layout import FOLDERS, VIEWS_FILE
from ..recording.corpus_option import open_corpus
from ..recording.options import manifest_columns
from ..recording.recorder import Recorder
from .loop import Checkpoint, Loop, Outcome
from .plan import Plan, positive
from .progress import showing
from .ranks import Link, Ranks
from .seeds import Seeds
from .world import become_rank

_OF_A_REAL_RUN = {"path", "model", "optimizer", "scaler", "mesh", "rank", "attempt", "resume_step"}
_OF_A_REAL_RUN |= {"parent", "staging"}


class NoModel(torch.nn.Module):
    """Beside a model `wrap` counts nothing by itself, so batches can be drawn and skipped."""

    def __init__(self) -> None:
        super().__init__()
        self.size_unknown = torch.nn.UninitializedParameter()


def preflight(
    loader: Any,
    path: Any,
    *,
    world_size: int = 1,
    epochs: int | None = None,
    steps: int | None = None,
    accumulation: int = 1,
    set_epoch: bool | Callable[[Any, int], Any] | None = None,
    resume_at: int | None = None,
    resume: str | Callable[..., Any] | None = None,
    ranks_per_node: int = 8,
    processes: int | None = None,
    **recorder_options: Any,
) -> Path:
    """Drive a loader with no model, and return the path of a ledger for `exposure audit`.

    `loader` yields batches, or is a function that builds one and takes any of `rank`, `world_size`,
    `epoch` and `step`. docs/preflight.md describes every option.

    >>> preflight(make_loader, "runs/check", world_size=8, set_epoch=True, resume_at=100)
    """
    if isinstance(loader, str | os.PathLike):
        loader, path = path, loader
    if not isinstance(path, str | os.PathLike):
        raise ExposureError(f"path is a {type(path).__name__}. Pass a loader and a new folder.")
    _require_launchable()
    if epochs is None and steps is None:
        epochs = 2
    plan = Plan(
        loader,
        world_size=positive("world_size", world_size),
        ranks_per_node=positive("ranks_per_node", ranks_per_node),
        epochs=None if epochs is None else positive("epochs", epochs),
        steps=None if steps is None else positive("steps", steps),
        accumulation=positive("accumulation", accumulation),
        set_epoch=set_epoch,
        resume_at=None if resume_at is None else positive("resume_at", resume_at),
        resume=resume,
        seeds=Seeds.of_caller(),
    )
    at_once = min(os.cpu_count() or 1, 8) if processes is None else positive("processes", processes)
    folder = local_folder(path, "a preflight's ledger")
    with _new_ledger(folder):
        _Rehearsal(plan, folder, at_once, recorder_options).run()
    return folder


class _Rehearsal:
    def __init__(self, plan: Plan, folder: Path, processes: int, options: dict[str, Any]) -> None:
        known = inspect.signature(Recorder).parameters.keys() - _OF_A_REAL_RUN
        if unknown := sorted(options.keys() - known):
            raise ExposureError(f"A preflight takes no option {unknown[0]}. Leave it out.")
        self._plan, self._folder, self._processes = plan, folder, processes
        columns = manifest_columns({}, {}, None, options.pop("config", None))
        self._config = json.loads(columns["config"])
        corpus = open_corpus(options.get("corpus"), folder, options.get("eos_id"))
        self._options: dict[str, Any] = options | {"corpus": corpus}
        self._warnings: dict[tuple[type[Warning], str], None] = {}
        # Checks the options, and loads the kernels once for all ranks.
        with tempfile.TemporaryDirectory() as scratch:
            Recorder(scratch, **self._options).close()

    def run(self) -> None:
        plan = self._plan
        outcomes = first = self._attempt("preflight", [None] * plan.world_size)
        if plan.resume_at is not None:
            if (reached := min(outcome.last_step for outcome in first)) <= plan.resume_at:
                raise ExposureError(
                    f"resume_at is {plan.resume_at:,}, but the run ends at step {reached:,}. "
                    "Pass an earlier step, or more epochs."
                )
            outcomes = self._attempt("resumed", [outcome.checkpoint for outcome in first])
        for category, text in self._warnings:
            with suppress(category):  # under `-W error`, which must not cost the ledger
                warnings.warn(text, category, stacklevel=3)
        if any(outcome.last_step != plan.steps for outcome in outcomes):
            pairs = zip(first, outcomes, strict=True)
            self._tell_if_uneven([a.pass_lengths | b.pass_lengths for a, b in pairs], outcomes)

    def _attempt(self, name: str, checkpoints: list[Checkpoint | None]) -> list[Outcome]:
        def work(link: Link) -> Outcome:
            become_rank(self._plan, link)
            loop = Loop(self._plan, link, checkpoints[link.rank])
            return loop.run(lambda assumed: self._recorder(name, link.rank, assumed))

        with showing(name.capitalize(), len(checkpoints)) as show:
            ranks = Ranks(work, len(checkpoints), show)
            outcomes = ranks.run(self._processes)
        self._warnings |= ranks.warnings
        return outcomes

    def _recorder(self, attempt: str, rank: int, assumed: dict[str, Any], **more: Any) -> Recorder:
        return Recorder(
            self._folder,
            model=NoModel(),
            rank=rank,
            world_size=self._plan.world_size,
            attempt=attempt,
            config=self._config | {"preflight": assumed},
            **self._options,
            **more,
        )

    def _tell_if_uneven(self, lengths: list[dict[int, int]], outcomes: list[Outcome]) -> None:
        ends = [outcome.last_step for outcome in outcomes]
        by_epoch = ([one[e] for one in lengths if e in one] for e in sorted(lengths[0]))
        counts = next((counts for counts in by_epoch if len(set(counts)) > 1), None)
        if counts is None and len(set(ends)) == 1:
            return
        spread = f"{min(counts):,} to {max(counts):,}" if counts else "unequal numbers of"
        warn(
            f"Ranks get {spread} batches in an epoch, so a data-parallel job would hang. The "
            f"ledger ends at step {min(ends):,}, the last that all reach. Give every rank the "
            "same number of batches, or pass steps= if your loop counts steps and not epochs."
        )
        # An attempt with no steps of its own rolls back those that only some ranks made.
        assumed = outcomes[0].assumptions | {"uneven_ranks": {"last_steps": ends}}
        self._recorder("cut", 0, assumed, resume_step=min(ends)).close()


def _require_launchable() -> None:
    if not hasattr(os, "fork") or not dist.is_available():
        raise ExposureError(
            "A preflight needs fork and torch.distributed. Run it on Linux, macOS or WSL."
        )
    if dist.is_initialized():
        raise ExposureError(
            "torch.distributed is initialised, and a preflight must simulate the ranks itself. "
            "Run it in one plain process, before init_process_group."
        )


@contextmanager
def _new_ledger(folder: Path) -> Iterator[None]:
    """An unfinished preflight leaves no ledger, which would pass for a shorter run."""
    existed = folder.exists()
    try:
        if existed and any(folder.iterdir()):
            raise FileExistsError
        (folder / "manifest").mkdir(parents=True)  # of two preflights at once, one fails here
    except (FileExistsError, NotADirectoryError):
        raise ExposureError(
            f"{shown(folder)} is in use. Give each preflight a new or empty folder."
        ) from None
    except OSError as error:
        raise ExposureError(
            f"Cannot write a ledger in {shown(folder)}: {error}. Choose a writable folder."
        ) from error
    try:
        yield
    except BaseException:
        for name in FOLDERS:
            shutil.rmtree(folder / name, ignore_errors=True)
        for file in (folder / VIEWS_FILE, *folder.glob(".*.lock")):
            file.unlink(missing_ok=True)
        if not existed:
            with suppress(OSError):
                folder.rmdir()
        raise
