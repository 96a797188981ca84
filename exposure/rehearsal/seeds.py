"""The global random state that a launched process would begin with.

A generator that the script seeded is the same on every rank and after every restart. One that it
did not is different each time. Treating either as the other would hide a fault or invent one.
"""

import random
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch

from ..kernels import Array

_WORDS, _MIDDLE = 624, 397  # of the Mersenne Twister
_MOST_TWISTS = 5000  # three million draws since `random.seed`


@dataclass(frozen=True)
class Seeds:
    seeded: tuple[str, ...]
    python_state: Any  # Python reseeds `random` in a fork

    @classmethod
    def of_caller(cls) -> "Seeds":
        state, numpy_random = random.getstate(), cast(Any, np.random)
        found = {
            "torch": torch.initial_seed() < 1 << 44,  # left alone, it is 64 random bits
            "numpy": numpy_random.get_bit_generator()._seed_seq is None,  # seeding drops it
            "random": _grew_from_a_seed(np.array(state[1][:_WORDS], np.uint32)),
        }
        return cls(tuple(name for name, seeded in found.items() if seeded), state)

    def begin_process(self) -> None:
        if "torch" not in self.seeded:
            torch.default_generator.seed()
        if "numpy" not in self.seeded:
            np.random.seed()
        if "random" in self.seeded:
            random.setstate(self.python_state)


def _grew_from_a_seed(state: Array) -> bool:
    """`random` keeps no note of its seed, so the generator is run backwards to look for one."""
    start = np.random.RandomState(19650218).get_state(legacy=False)["state"]["key"][:16]
    for _ in range(_MOST_TWISTS):
        if _has_short_key(state[:16], start):
            return True
        if state[0] == 1 << 31:  # as seeding leaves it, here from the system's entropy
            break
        state = _half_twist_back(_half_twist_back(state))
    return False


def _has_short_key(words: Array, start: Array) -> bool:
    """Undoes both mixing loops of `init_by_array`. A seed of up to 64 bits repeats in its key."""
    mixed = (words[4:] + np.arange(4, 16, dtype=np.uint32)) ^ _spread(words[3:-1], 1566083941)
    key = mixed[1:] - (start[5:] ^ _spread(mixed[:-1], 1664525))
    return bool((key[2:] == key[:-2]).all())


def _spread(words: Array, factor: int) -> Array:
    return np.asarray((words ^ (words >> 30)) * np.uint32(factor))


def _half_twist_back(state: Array) -> Array:
    """Word k + 624 is word k + 397, xor a function of word k's top bit and word k + 1's others."""
    half = _WORDS // 2
    twisted = state[half - 1 :] ^ state[_MIDDLE - half - 1 : _MIDDLE]
    odd = twisted >> 31
    joined = (twisted ^ odd * np.uint32(0x9908B0DF)) << 1 | odd
    earlier = joined[1:] & np.uint32(1 << 31) | joined[:-1] & np.uint32((1 << 31) - 1)
    return np.concatenate([earlier, state[:half]])
