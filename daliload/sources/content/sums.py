"""A few numbers that stand for a long list of rows, and that tell one changed row from rows that have moved."""

from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array, Ragged, kernel

_MODULUS = 1 << 32
_SAMPLED = 256  # bytes of a long value


@kernel
def hashed(contents: Ragged) -> Array:
    """uint64 [rows]. Of an absolute path only the file's name counts, since data may move."""
    values, bounds = contents
    hashes = np.empty(len(bounds) - 1, np.uint64)
    for row in range(len(hashes)):
        start = bounds[row]
        end = bounds[row + 1]
        if end > start and values[start] == ord("/"):
            start = end
            while values[start - 1] != ord("/"):
                start -= 1
        own = np.uint64(end - start)
        for at in range(start, end, (end - start) // _SAMPLED + 1):
            own = (own ^ np.uint64(values[at])) * np.uint64(0x100000001B3)
        hashes[row] = own
    return hashes


def mixed(hashes: Array, more: Array | int = 0) -> Array:
    """One hash of two."""
    both = (hashes.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + np.asarray(more, np.uint64)
    return both ^ both >> np.uint64(29)


class Sums(NamedTuple):
    """Of each row's hash; of that times the row's number; and of that times its square."""

    plain: int = 0
    first: int = 0
    second: int = 0

    @classmethod
    def of(cls, hashes: Array) -> "Sums":
        rows = np.arange(len(hashes), dtype=np.uint64)
        hashes = mixed(hashes)
        return cls(*(int(own.sum()) % _MODULUS for own in (hashes, hashes * rows, hashes * rows * rows)))

    def followed_by(self, other: "Sums", start: int) -> "Sums":
        """With `other`'s rows from number `start` on."""
        plain, first, second = other
        return Sums(
            (self.plain + plain) % _MODULUS,
            (self.first + first + start * plain) % _MODULUS,
            (self.second + second + start * (2 * first + start * plain)) % _MODULUS,
        )

    def only_moved(self, other: "Sums") -> bool:
        return self != other and self.plain == other.plain

    def differs_in_several(self, other: "Sums") -> bool:
        """If row i alone has changed, by d, the differences are d, d*i and d*i*i."""
        plain, first, second = (a - b for a, b in zip(self, other, strict=True))
        return self.only_moved(other) or (first * first - plain * second) % _MODULUS != 0
