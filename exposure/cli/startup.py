"""A look-up spends more time on starting and stopping Python than on its answer."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# pyarrow imports the first and numba the second if they are installed, and neither needs them.
_OPTIONAL = ("pandas", "scipy")


class _Unavailable:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in _OPTIONAL and "transformers" not in sys.modules:
            raise ModuleNotFoundError(name=name)


@contextmanager
def quickly() -> Iterator[None]:
    """Leaves out those imports, and the collector's passes over the modules that are loaded."""
    sys.meta_path.insert(0, finder := _Unavailable())
    gc.disable()
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        gc.enable()
        atexit.register(gc.freeze)
