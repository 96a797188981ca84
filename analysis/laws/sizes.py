"""Which size of a sparse model stands for N. Compute always uses the active parameters."""

from typing import Any

import numpy as np

from exposure.errors import ExposureError

SIZES = {
    "total": "N counts all parameters, active or not.",
    "active": "N counts active parameters.",
    "geometric": "N is sqrt(total*active), which is only a rule of thumb for sparse models.",
}
FLOPS_PER_PARAMETER = 6  # for each token, forward and backward


def model_size(total: Any, active: Any, size: str) -> Any:
    if size not in SIZES:
        raise ExposureError(f"There is no size {size!r}. Choose from: {', '.join(SIZES)}.")
    return {"total": total, "active": active, "geometric": np.sqrt(total * active)}[size]
