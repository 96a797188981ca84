"""Runs each rank in a fork of the caller, a few at a time, and passes their messages along.

A fork needs nothing pickled, shares the corpus index, and cannot change the caller. Nor can one
rank change the dataset or generator that the next begins with, which would hide their overlap.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import IO, Any, Generic, NoReturn, TypeVar

from ..errors import ExposureError, ExposureWarning

# Ranks that wait for each other must all be in memory.
MOST_AT_ONCE = 64
_PROGRESS_SECONDS = 0.1
_STOP_SECONDS = 5

Result = TypeVar("Result")


class RankError(Exception):
    """Holds the traceback from the rank's own process."""


class Link:
    """A rank's end of its pipe to the caller."""

    def __init__(self, rank: int, connection: Connection) -> None:
        self.rank = rank
        self._connection, self._process, self._reported = connection, os.getpid(), 0.0

    def progress(self, steps: int, expected: int | None) -> None:
        if steps == expected or time.monotonic() - self._reported > _PROGRESS_SECONDS:
            self._reported = time.monotonic()
            self.send("progress", steps, expected)

    def exchange(self, call: Hashable, mine: bytes | None, ranks: Sequence[int]) -> list[bytes]:
        """Offer `mine` to the other ranks, and wait for what `ranks` offer in the same call."""
        self.send("exchange", call, mine, ranks)
        return [self._connection.recv_bytes() for _ in ranks]

    def fail(self, message: str) -> NoReturn:
        """Ends the preflight, even if the loader catches the exception."""
        self.send("failed", message, "".join(traceback.format_stack()))
        raise ExposureError(message)

    def send(self, *message: Any) -> None:
        if os.getpid() != self._process:
            raise ExposureError(
                "A loader's worker called a collective, which hangs or fails in a real job. "
                "Call it in the rank's own process."
            )
        self._connection.send(message)


@dataclass
class _Running:
    rank: int
    process: BaseProcess
    awaited: tuple[Hashable, Sequence[int]] | None = None


class Ranks(Generic[Result]):
    """One launch. `warnings` gathers the ranks' own, each once."""

    def __init__(
        self,
        work: Callable[[Link], Result],
        world_size: int,
        show: Callable[[int, int, int | None], None],
    ) -> None:
        self.warnings: dict[tuple[type[Warning], str], None] = {}
        self._work, self._world_size, self._show = work, world_size, show
        self._running: dict[Any, _Running] = {}
        self._results: dict[int, Result] = {}
        self._offers: dict[tuple[Hashable, int], tuple[int, int]] = {}  # places in a scratch file

    def run(self, processes: int) -> list[Result]:
        # In a file, because rank 0 may broadcast every batch before the last rank has begun.
        with tempfile.TemporaryFile() as offers:
            try:
                while len(self._results) < self._world_size:
                    self._start_more(processes)
                    for connection in wait(list(self._running)):
                        self._receive(connection, offers)
                    self._answer(offers)
            finally:
                for connection in list(self._running):
                    self._running[connection].process.terminate()
                for connection in list(self._running):
                    self._end(connection)
        return [self._results[rank] for rank in range(self._world_size)]

    def _start_more(self, processes: int) -> None:
        while True:
            running = list(self._running.values())
            begun = len(running) + len(self._results)
            stuck = all(one.awaited for one in running)
            if begun < self._world_size and len(running) < (MOST_AT_ONCE if stuck else processes):
                self._start(begun)
            elif not stuck:
                return
            elif begun < self._world_size:
                raise ExposureError(
                    f"The loader calls a collective that needs more than {MOST_AT_ONCE} ranks to "
                    f"run at once. Pass a world_size of up to {MOST_AT_ONCE}."
                )
            else:
                raise ExposureError(
                    f"Rank {running[0].rank} waits in a collective that another rank never calls, "
                    "so a real job would hang. Make every rank call the same collectives."
                )

    def _start(self, rank: int) -> None:
        ours, theirs = multiprocessing.Pipe()
        start_method = multiprocessing.get_start_method(allow_none=True)

        def main() -> None:
            multiprocessing.set_start_method(start_method, force=True)  # for the loader's workers
            for connection in (ours, *self._running):  # so that a killed caller breaks the pipe
                connection.close()
            _serve(self._work, Link(rank, theirs))

        process = multiprocessing.get_context("fork").Process(target=main, name=f"rank {rank}")
        with theirs:
            process.start()
        self._running[ours] = _Running(rank, process)

    def _receive(self, connection: Any, offers: IO[bytes]) -> None:
        running = self._running[connection]
        try:
            kind, *details = connection.recv()
        except (EOFError, ConnectionError):
            self._end(connection)
            raise ExposureError(
                f"Rank {running.rank} died with exit code {running.process.exitcode}. "
                "If memory ran out, pass processes=1."
            ) from None
        if kind == "progress":
            self._show(running.rank, *details)
        elif kind == "exchange":
            call, offer, ranks = details
            if offer is not None:
                self._offers[call, running.rank] = offers.seek(0, os.SEEK_END), offers.write(offer)
            running.awaited = (call, ranks) if ranks else None
        elif kind == "failed":
            raise ExposureError(details[0]) from RankError(f"\n{details[1]}")
        else:
            self._results[running.rank], warned = details
            self.warnings |= dict.fromkeys(warned)
            self._end(connection)

    def _answer(self, offers: IO[bytes]) -> None:
        for connection, running in self._running.items():
            call, ranks = running.awaited or (None, ())
            if all((call, rank) in self._offers for rank in ranks):
                running.awaited = None
                for rank in ranks:
                    start, size = self._offers[call, rank]
                    offers.seek(start)
                    with suppress(ConnectionError):  # it died, as `_receive` will say
                        connection.send_bytes(offers.read(size))

    def _end(self, connection: Connection) -> None:
        process = self._running.pop(connection).process
        process.join(_STOP_SECONDS)
        if process.is_alive():  # held by a thread of the loader's
            process.kill()
            process.join()
        connection.close()


def _serve(work: Callable[[Link], Any], link: Link) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller stops the ranks
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # unwinding stops the loader's workers
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", ExposureWarning)
        try:
            result = work(link)
        except ExposureError as error:
            link.send("failed", str(error).strip().splitlines()[-1], traceback.format_exc())
        except Exception as error:
            # A worker's error arrives with its whole traceback as the message.
            cause = traceback.format_exception_only(error)[-1].strip().splitlines()[-1]
            message = f"The loader failed on rank {link.rank} with {cause} (traceback above)."
            link.send("failed", message, traceback.format_exc())
        else:
            warned = [(_known(w.category), str(w.message)) for w in caught]
            link.send("done", result, warned)


def _known(category: type[Warning]) -> type[Warning]:
    """The nearest that the caller is sure to have imported."""
    return next(c for c in category.__mro__ if c is ExposureWarning or c.__module__ == "builtins")
