"""Record what a model really trained on. `exposure.analysis` reads the record."""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING, Any

# From the repository root this folder shadows an installed copy, which holds `analysis`.
__path__ = pkgutil.extend_path(__path__, __name__)
__version__ = "0.1.0"
__all__ = ["Corpus", "ExposureError", "ExposureWarning", "Recorder", "preflight"]

if TYPE_CHECKING:
    from .corpus.corpus import Corpus
    from .errors import ExposureError, ExposureWarning
    from .recording.recorder import Recorder
    from .rehearsal.preflight import preflight

# Loaded on first use, so that audits never import torch.
_HOMES = {
    "Corpus": ".corpus.corpus",
    "ExposureError": ".errors",
    "ExposureWarning": ".errors",
    "Recorder": ".recording.recorder",
    "preflight": ".rehearsal.preflight",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
