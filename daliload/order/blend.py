"""Which part of a mixture stands at a position, found without walking the positions before it."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import fold, key_of
from daliload.order.permutation import permute_each

BLOCK = 1024


class Blend:
    """Maps a position to a part and to a position in that part's own passes, in the same lane."""

    def __init__(self, weights: Sequence[float], *, seed: int, lanes: int = 1) -> None:
        self._weights = [Fraction(str(weight)) for weight in weights]
        self._seed, self._lanes = seed, lanes

    def share(self, part: int) -> float:
        return float(self._weights[part] / sum(self._weights))

    def locate(self, positions: Array) -> tuple[Array, Array]:
        if len(self._weights) == 1:
            return np.zeros_like(positions), positions
        steps, lanes = np.divmod(positions, self._lanes)
        blocks, offsets = np.divmod(steps, BLOCK)
        parts, inner = np.empty_like(positions), np.empty_like(positions)
        for block, lane in set(zip(blocks.tolist(), lanes.tolist(), strict=True)):
            here = (blocks == block) & (lanes == lane)
            before = self._counts(block * BLOCK)
            shares = self._counts((block + 1) * BLOCK) - before
            key = fold(key_of(self._seed, "blend", lane), block)
            shuffled = permute_each(np.arange(BLOCK), np.full(BLOCK, BLOCK), np.full(BLOCK, key))
            owners = np.cumsum(shares).searchsorted(shuffled, "right")
            # A part's slots take its positions in ascending order, which keeps its reads local.
            drawn = np.empty(BLOCK, np.int64)
            drawn[owners.argsort(kind="stable")] = np.arange(BLOCK) + np.repeat(
                before + shares - shares.cumsum(), shares
            )
            parts[here], inner[here] = owners[offsets[here]], drawn[offsets[here]] * self._lanes + lane
        return parts, inner

    def _counts(self, total: int) -> Array:
        """Each part's share of the first `total` slots. Splitting off a part at a time keeps them monotonic."""
        counts, remaining = [], sum(self._weights, Fraction())
        for weight in self._weights:
            counts.append(total * weight // remaining if weight else 0)
            total, remaining = total - counts[-1], remaining - weight
        return np.array(counts)
