"""The bounded queue between the training thread and the worker, and the worker itself."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from queue import LifoQueue
from typing import Any, TypeVar

import numpy as np

from ..errors import warn
from ..kernels import Array
from .fields import TokenFields
from .late import Late

BLOCK_VALUES = 1 << 20  # 4 MiB
BLOCKS = 16
MAX_CALLS = 20_000
# Waking seldom keeps the worker off the GIL, and is still well inside the second a crash may lose.
WAKE_SECONDS = 0.4

Result = TypeVar("Result")


class Channel:
    """Runs calls on one worker thread, in order. When full it blocks; it never drops."""

    def __init__(self, after_calls: Callable[[], None]) -> None:
        self.waited = 0.0
        self.saw_device = False
        self._after_calls = after_calls
        self._calls: deque[tuple[Callable[..., Any], tuple[Any, ...]]] = deque()
        # Batches are copied into reused blocks: fresh memory would cost a page fault every 4 KiB.
        self._free: LifoQueue[Array] = LifoQueue()
        for _ in range(BLOCKS):
            self._free.put(np.empty(0, np.int32))
        self._block, self._used = self._free.get(), 0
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
        arrays = fields.arrays
        fields.address = arrays["input_ids"].data_ptr()
        with self._copying:
            needed = 0
            for tensor in arrays.values():
                needed += tensor.numel()
            if self._used + needed > len(self._block):
                self._next_block(needed)
            for name, tensor in arrays.items():
                first = self._used
                self._used += tensor.numel()
                if tensor.is_cpu and not tensor.is_floating_point():
                    values = tensor.numpy()
                    arrays[name] = copy = self._block[first : self._used].reshape(values.shape)
                    copy[...] = values
                else:
                    self.saw_device |= not tensor.is_cpu
                    arrays[name] = Late(tensor)
            self.send(function, fields, *args)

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

    def _next_block(self, needed: int) -> None:
        self._calls.append((self._free.put, (self._block,)))
        self._wake.set()
        began = time.perf_counter() if self._free.empty() else None
        self._block, self._used = self._free.get(), 0
        if began is not None:
            self.waited += time.perf_counter() - began
        if len(self._block) < needed:
            self._block = np.empty(max(BLOCK_VALUES, needed), np.int32)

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
