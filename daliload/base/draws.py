"""Counter-based random numbers: a draw is a function of a key and a counter, with no state.

The order of samples depends on `fold` and `key_of`, so saved loader states rely on them never changing.
"""

import hashlib
from functools import lru_cache
from typing import Any

import numpy as np

from daliload.base.arrays import Array, kernel


@kernel
def fold(key: Any, counter: Any) -> Any:
    """Output number `counter` of the SplitMix64 generator seeded with `key`, as int64."""
    z = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ (z >> np.uint64(31)))


@kernel
def uniform(key: int, counter: int) -> float:
    """A float in [0, 1)."""
    return ((fold(key, counter) >> 11) & (2**53 - 1)) * 2.0**-53


@kernel
def below(key: int, counter: int, limit: int) -> int:
    """An integer in [0, limit)."""
    return int(uniform(key, counter) * limit)


@kernel
def choose(items: Array, count: int, key: int) -> None:
    """Move a uniform choice of `count` items to the front, in random order."""
    for i in range(count):
        j = i + below(key, i, len(items) - i)
        items[i], items[j] = items[j], items[i]


@kernel
def fold_pairs(keys: Array, counters: Array) -> Array:
    out = np.empty(len(counters), np.int64)
    for i in range(len(counters)):
        out[i] = fold(keys[i], counters[i])
    return out


def fold_each(key: int, counters: Array) -> Array:
    return fold_pairs(np.full(len(counters), key, np.int64), counters)


@kernel
def _uniform_rows(keys: Array, width: int) -> Array:
    out = np.empty((len(keys), width))
    for i in range(len(keys)):
        for j in range(width):
            out[i, j] = uniform(keys[i], j)
    return out


@lru_cache(maxsize=4096)
def key_of(*labels: object) -> int:
    """An int64 key for a seed and the names of a purpose."""
    digest = hashlib.blake2b("\0".join(map(str, labels)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


class Random:
    """The random choices of a batch. Row i depends only on the seed, its position and the purpose.

    `purpose` is any name: the same one gives the same numbers, and different ones are independent.
    """

    def __init__(self, seed: int, positions: Array) -> None:
        self._seed = seed
        self._positions = positions

    def keys(self, purpose: str) -> Array:
        """int64 [batch]: a seed for each sample, for kernels and other generators."""
        return fold_each(key_of(self._seed, "recipe", purpose), self._positions)

    def uniform(self, purpose: str, low: Any = 0.0, high: Any = 1.0, shape: tuple[int, ...] = ()) -> Array:
        """float64 [batch, *shape] in [low, high). The limits broadcast against the result."""
        width = int(np.prod(shape)) if shape else 1
        draws = _uniform_rows(self.keys(purpose), width).reshape(len(self._positions), *shape)
        return low + draws * (high - low)

    def integers(self, purpose: str, limit: Any, shape: tuple[int, ...] = ()) -> Array:
        """int64 [batch, *shape] in [0, limit)."""
        return self.uniform(purpose, 0, limit, shape).astype(np.int64)

    def chance(self, purpose: str, probability: float) -> Array:
        """bool [batch], True with the given probability."""
        return self.uniform(purpose) < probability

    def permutation(self, purpose: str, length: int) -> Array:
        """int64 [batch, length]: each row is a uniform permutation of range(length)."""
        return self.uniform(purpose, shape=(length,)).argsort(axis=1, kind="stable")
