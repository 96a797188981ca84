"""Records what a Lightning `Trainer` trains on. See docs/lightning.md."""

from .callback import CURSOR_KEY, ExposureCallback

__all__ = ["CURSOR_KEY", "ExposureCallback"]
