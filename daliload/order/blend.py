"""Which part of a mixture stands at a position, found without walking the positions before it."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import fold, key_of
from daliload.order.permutation import permute_each

BLOCK = 1024


class Blend:
    """Maps a position to a part and to a position in that part's own passes, in the same lane.

    It holds from position `start` on, by which each part had given `drawn[part][lane]` samples. A part is
    chosen for `group` positions of a lane at a time.
    """

    def __init__(
        self,
        weights: Sequence[float],
        *,
        seed: int,
        lanes: int = 1,
        start: int = 0,
        drawn: Sequence[Sequence[int]] = (),
        group: int = 1,
    ) -> None:
        self._group = group
        self._weights = [Fraction(str(weight)) for weight in weights]
        self._labels, self._lanes, self._start = (seed, "blend", *([start] if start else [])), lanes, start
        self._drawn = np.array(drawn, np.int64) if len(drawn) else np.zeros((len(weights), lanes), np.int64)

    def locate(self, positions: Array) -> tuple[Array, Array]:
        steps, lanes = (positions - self._start) // self._lanes, positions % self._lanes
        if len(self._weights) == 1:
            return np.zeros_like(positions), (self._drawn[0, lanes] + steps) * self._lanes + lanes
        groups, within = np.divmod(steps, self._group)
        blocks, offsets = np.divmod(groups, BLOCK)
        parts, drawn = np.empty_like(positions), np.empty_like(positions)
        for block, lane in set(zip(blocks.tolist(), lanes.tolist(), strict=True)):
            here = (blocks == block) & (lanes == lane)
            owners, before, shares = self._block(block, lane)
            # A part's slots take its positions in ascending order, which keeps its reads local.
            own = np.empty(BLOCK, np.int64)
            own[owners.argsort(kind="stable")] = np.arange(BLOCK) + np.repeat(before + shares - shares.cumsum(), shares)
            parts[here], drawn[here] = owners[offsets[here]], own[offsets[here]]
        return parts, (self._drawn[parts, lanes] + drawn * self._group + within) * self._lanes + lanes

    def drawn_by(self, position: int) -> Array:
        """int64 [parts, lanes]: the samples that each part has given before a position."""
        drawn = self._drawn.copy()
        for lane in range(self._lanes):
            first = self._start + (lane - self._start) % self._lanes
            block, offset = divmod(len(range(first, position, self._lanes)) // self._group, BLOCK)
            owners, before, _ = self._block(block, lane)
            drawn[:, lane] += (before + np.bincount(owners[:offset], minlength=len(drawn))) * self._group
        return drawn

    def _block(self, block: int, lane: int) -> tuple[Array, Array, Array]:
        """The part of each of a block's slots; and how many each part has had before the block, and has in it."""
        before = self._counts(block * BLOCK)
        shares = self._counts((block + 1) * BLOCK) - before
        key = fold(key_of(*self._labels, lane), block)
        shuffled = permute_each(np.arange(BLOCK), np.full(BLOCK, BLOCK), np.full(BLOCK, key))
        return np.cumsum(shares).searchsorted(shuffled, "right"), before, shares

    def _counts(self, total: int) -> Array:
        """Each part's share of the first `total` slots. Splitting off a part at a time keeps them monotonic."""
        counts, remaining = [], sum(self._weights, Fraction())
        for weight in self._weights:
            counts.append(total * weight // remaining if weight else 0)
            total, remaining = total - counts[-1], remaining - weight
        return np.array(counts)
