"""A bar for each attempt, on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from ..errors import warn

_SUSPECT_STEPS = 100_000


@contextmanager
def showing(title: str, world_size: int) -> Iterator[Callable[[int, int, int | None], None]]:
    """Gives a function to call with a rank, its step, and the step it should end at."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        # A thread, or a captured stream, would go into each fork.
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(title, total=world_size)
    shares = [0.0] * world_size
    warned = False

    def show(rank: int, step: int, expected: int | None) -> None:
        nonlocal warned
        if expected is None and step >= _SUSPECT_STEPS and not warned:
            warned = True
            warn(
                f"The loader has no length, and is at step {step:,}. If it is endless, pass steps=."
            )
        shares[rank] = min(step / expected, 1) if expected else 0
        text = f"{title}: rank {rank} of {world_size}, step {step:,}"
        bar.update(task, description=text, completed=sum(shares), refresh=console.is_terminal)

    with bar if console.is_terminal else nullcontext():
        yield show
