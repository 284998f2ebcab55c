"""Keyed permutations that are addressed one element at a time, without a table."""

import numpy as np

from daliload.base.arrays import Array, kernel
from daliload.base.draws import fold

_ROUNDS = 8


@kernel
def permute(index: int, size: int, key: int) -> int:
    """Element `index` of a permutation of range(size): a Feistel network, walked until it lands inside."""
    half = 3  # Narrower halves give visibly uneven permutations of small ranges.
    while 1 << (2 * half) < size:
        half += 1
    mask = (1 << half) - 1
    while True:
        left, right = index >> half, index & mask
        for turn in range(_ROUNDS):
            left, right = right, left ^ (fold(key, right * _ROUNDS + turn) & mask)
        index = (left << half) | right
        if index < size:
            return index


@kernel
def permute_each(indices: Array, sizes: Array, keys: Array) -> Array:
    out = np.empty(len(indices), np.int64)
    for i in range(len(indices)):
        out[i] = permute(indices[i], sizes[i], keys[i])
    return out
