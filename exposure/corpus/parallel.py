"""Runs kernels on every core, with only a few results in memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    pool: Executor, function: Callable[[Task], Result], tasks: Iterable[Task]
) -> Iterator[Result]:
    running: deque[Future[Result]] = deque()
    for task in tasks:
        running.append(pool.submit(function, task))
        if len(running) > 2 * CORES:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
