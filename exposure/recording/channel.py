"""The bounded queue between the training thread and the worker, and the worker itself."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from queue import LifoQueue
from typing import Any, TypeVar

from ..errors import warn
from .fields import TokenFields
from .snapshots import Block, Snapshot

BLOCK_VALUES = 1 << 20  # 4 MiB
BLOCKS = 16
MAX_CALLS = 20_000
# Waking seldom keeps the worker off the GIL, and a crash still loses under a second.
WAKE_SECONDS = 0.7

Result = TypeVar("Result")


class Channel:
    """Runs calls on one worker thread, in order. When full it blocks; it never drops."""

    def __init__(self, after_calls: Callable[[], None]) -> None:
        self.waited = 0.0
        self.saw_device = False
        self._after_calls = after_calls
        self._calls: deque[tuple[Callable[..., Any], tuple[Any, ...]]] = deque()
        self._free: LifoQueue[Block] = LifoQueue()
        for _ in range(BLOCKS):
            self._free.put(Block(0))
        self._block = self._free.get()
        self._copying = threading.Lock()  # a loader may be iterated on a thread of its own
        self._wake = threading.Event()
        self._running = True
        self._thread = threading.Thread(target=self._work, name="exposure", daemon=True)
        self._thread.start()

    def send(self, function: Callable[..., None], *args: Any) -> None:
        self._calls.append((function, args))
        if len(self._calls) > MAX_CALLS:
            began = time.perf_counter()
            self.call(int)
            self.waited += time.perf_counter() - began

    def send_nowait(self, function: Callable[..., None], *args: Any) -> None:
        """For finalizers, which may run on any thread, the worker included."""
        self._calls.append((function, args))

    def send_tokens(self, function: Callable[..., None], fields: TokenFields, *args: Any) -> None:
        """Send `fields` with copies of its tensors, which are valid only during the call."""
        tensors = fields.arrays
        fields.address = tensors["input_ids"].data_ptr()
        with self._copying:
            fields.arrays = self._block.take_plain(tensors) or self._take(tensors)
            self.send(function, fields, *args)

    def send_plain(self, function: Callable[..., None], tensors: dict[str, Any], arg: Any) -> bool:
        """The shortest way for the usual batch. False if this is not one, and nothing was sent."""
        with self._copying:
            copy = self._block.take_plain(tensors)
            if copy is None or len(self._calls) > MAX_CALLS:
                return False
            self._calls.append((function, (copy, arg)))
            return True

    def call(self, function: Callable[[], Result]) -> Result:
        """Run `function` after everything sent so far, and wait for its result."""
        result: Future[Result] = Future()

        def run() -> None:
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

        self._calls.append((run, ()))
        self._wake.set()
        return result.result()

    def close(self) -> None:
        self._running = False
        self._wake.set()
        self._thread.join()

    def _take(self, tensors: dict[str, Any]) -> Snapshot:
        needed = sum(tensor.numel() for tensor in tensors.values())
        if self._block.used + needed > self._block.size:
            self._next_block(needed)
        self.saw_device |= not all(tensor.is_cpu for tensor in tensors.values())
        return self._block.take_plain(tensors) or self._block.take(tensors)

    def _next_block(self, needed: int) -> None:
        self._calls.append((self._free.put, (self._block,)))
        self._wake.set()
        began = time.perf_counter() if self._free.empty() else None
        self._block = self._free.get()
        if began is not None:
            self.waited += time.perf_counter() - began
        if self._block.size < needed:
            self._block = Block(max(BLOCK_VALUES, needed))
        self._block.used = 0

    def _work(self) -> None:
        while self._running:
            self._wake.wait(WAKE_SECONDS)
            self._wake.clear()
            for _ in range(len(self._calls)):
                self._run(*self._calls.popleft())
            self._run(self._after_calls, ())

    @staticmethod
    def _run(function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        try:
            function(*args)
        except Exception as error:  # A dead worker would hang the job on a full queue.
            warn(f"The recorder failed ({error!r}). The audit will report what was lost.")
