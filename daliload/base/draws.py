"""Counter-based random numbers: a draw is a function of a key and a counter, with no state.

The order of samples depends on `fold` and `key_of`, so saved loader states rely on them never changing.
"""

import hashlib
from functools import lru_cache
from typing import Any

import numpy as np

from daliload.base.arrays import Array, kernel, subkernel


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


@subkernel
def log_gamma(alpha: float, key: int) -> float:
    """The logarithm of a Gamma(alpha) draw, by Marsaglia and Tsang. The draw itself underflows for small alphas."""
    d = (alpha + 1 if alpha < 1 else alpha) - 1 / 3
    c, counter = 1 / np.sqrt(9 * d), 0
    while True:
        counter += 3
        a, b = 2 * uniform(key, counter) - 1, 2 * uniform(key, counter + 1) - 1
        radius = a * a + b * b
        if radius >= 1 or radius == 0:
            continue
        x = a * np.sqrt(-2 * np.log(radius) / radius)
        v, u = (1 + c * x) ** 3, 1 - uniform(key, counter + 2)
        if v > 0 and (u < 1 - 0.0331 * x**4 or np.log(u) < x * x / 2 + d - d * v + d * np.log(v)):
            return np.log(d * v) + (np.log(1 - uniform(key, 0)) / alpha if alpha < 1 else 0.0)


@kernel
def _beta_rows(keys: Array, alphas: Array) -> Array:
    out = np.empty(len(keys))
    for i in range(len(keys)):
        out[i] = 1 / (1 + np.exp(log_gamma(alphas[i], fold(keys[i], 0)) - log_gamma(alphas[i], fold(keys[i], 1))))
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

    def __init__(self, seed: int, positions: Array, _groups: Array | None = None) -> None:
        self._seed, self._positions = seed, positions
        self._groups = _groups  # [batch, 2]: the first position of each row's group, and the row's place in it

    @property
    def group(self) -> "Random":
        """Draws that are the same for all rows of a group."""
        return self if self._groups is None else Random(self._seed, self._groups[:, 0])

    @property
    def places(self) -> Array:
        """int64 [batch]: each row's place in its group, from 0."""
        return np.zeros(len(self._positions), np.int64) if self._groups is None else self._groups[:, 1]

    def keys(self, purpose: str) -> Array:
        """int64 [batch]: a seed for each sample, for kernels and other generators."""
        return fold_each(key_of(self._seed, "recipe", purpose), self._positions)

    def uniform(self, purpose: str, low: Any = 0.0, high: Any = 1.0, shape: tuple[int, ...] = ()) -> Array:
        """float64 [batch, *shape] in [low, high). The limits broadcast against the result."""
        width = int(np.prod(shape)) if shape else 1
        draws = _uniform_rows(self.keys(purpose), width).reshape(len(self._positions), *shape)
        return low + draws * (high - low)

    def normal(self, purpose: str, shape: tuple[int, ...] = ()) -> Array:
        """float64 [batch, *shape], with mean 0 and standard deviation 1."""
        draws = self.uniform(purpose, shape=(*shape, 2))
        return np.sqrt(-2 * np.log1p(-draws[..., 0])) * np.cos(2 * np.pi * draws[..., 1])

    def beta(self, purpose: str, alpha: Any) -> Array:
        """float64 [batch] from Beta(alpha, alpha). `alpha` is above 0, and may differ between the rows."""
        alphas = np.full(len(self._positions), alpha, float)
        if not ((alphas > 0) & (alphas < np.inf)).all():
            raise ValueError(f"alpha must be a number above 0, not {alpha!r}.")
        return _beta_rows(self.keys(purpose), alphas)

    def integers(self, purpose: str, limit: Any, shape: tuple[int, ...] = ()) -> Array:
        """int64 [batch, *shape] in [0, limit)."""
        return self.uniform(purpose, 0, limit, shape).astype(np.int64)

    def chance(self, purpose: str, probability: float) -> Array:
        """bool [batch], True with the given probability."""
        return self.uniform(purpose) < probability

    def permutation(self, purpose: str, length: int) -> Array:
        """int64 [batch, length]: each row is a uniform permutation of range(length)."""
        return self.uniform(purpose, shape=(length,)).argsort(axis=1, kind="stable")
