"""How the package reports trouble."""

import contextlib
import warnings


class ExposureError(ValueError):
    """Bad input. The message names the cause and the fix."""


class ExposureWarning(UserWarning):
    """Trouble during training, which the recorder outlives and the audit reports."""


def warn(message: str) -> None:
    # Under `-W error` a warning is raised, and that must not stop a job or its recorder.
    with contextlib.suppress(ExposureWarning):
        warnings.warn(f"exposure: {message}", ExposureWarning, stacklevel=2)
