"""What a clustering is made with. datasketch supplies the bands and the permutations."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..checks import whole_number
from ..errors import ExposureError
from ..kernels import Array
from .shingles import LONGEST_SHINGLE

THRESHOLD, PERMUTATIONS, SEED, SCHEME = 0.8, 128, 1, "affine32"
_TOKEN_SHINGLE, _BYTE_SHINGLE = 5, 20  # about as much text
_BYTE_IDS = 300  # bytes or characters, and some special tokens
# A false candidate costs a comparison, and a missed one is a wrong count.
_ERROR_WEIGHTS = (1 / 64, 63 / 64)


@dataclass(frozen=True)
class Settings:
    threshold: float
    shingle: int
    permutations: int
    seed: int
    bands: int
    rows: int  # of the signature, in each band

    @classmethod
    def choose(
        cls,
        largest_id: int,
        threshold: Any = THRESHOLD,
        shingle: Any = None,
        permutations: Any = PERMUTATIONS,
        seed: Any = SEED,
    ) -> "Settings":
        is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
        if not is_number or not 0.5 <= threshold <= 1:
            raise ExposureError(
                f"The threshold is {threshold!r}. Pass a Jaccard similarity from 0.5 to 1."
            )
        if shingle is None:
            shingle = _BYTE_SHINGLE if largest_id < _BYTE_IDS else _TOKEN_SHINGLE
        shingle = _within("The shingle size", shingle, 1, LONGEST_SHINGLE)
        permutations = _within("The number of permutations", permutations, 16, 1024)
        seed = _within("The seed", seed, 0, (1 << 32) - 1)
        bands, rows = _banding(float(threshold), permutations)
        return cls(float(threshold), shingle, permutations, seed, bands, rows)

    def permutation_table(self) -> Array:
        from datasketch import MinHash

        table = MinHash(self.permutations, self.seed, scheme=SCHEME).permutations
        return np.ascontiguousarray(table, np.uint32)


def _within(name: str, value: Any, least: int, most: int) -> int:
    try:
        if least <= whole_number(name, value) <= most:
            return int(value)
    except ExposureError:
        pass
    raise ExposureError(f"{name} is {value!r}. Pass a whole number from {least} to {most:,}.")


def _banding(threshold: float, permutations: int) -> tuple[int, int]:
    from datasketch import MinHashLSH

    try:
        lsh = MinHashLSH(threshold, permutations, _ERROR_WEIGHTS)
    except ValueError:  # near a threshold of 1 it would choose one band, which it refuses
        return 2, permutations // 2
    return int(lsh.b), int(lsh.r)
