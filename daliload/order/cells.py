"""Passes in which a shard's rows are not simply used once each: they have weights, or buckets.

A cell is the rows of one shard that share a bucket. Each pass gives each cell a number of uses.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import fold_each, key_of, uniform
from daliload.order.passes import Passes

_Value = TypeVar("_Value")
_HELD = 256


class Cells(NamedTuple):
    sizes: Array  # int64 [shards, buckets]: their rows
    buckets_of: Callable[[int], Array]  # those of a shard's rows
    masses: Array | None = None  # float64 [shards, buckets]: the sums of their weights
    # A shard's weights, and its strata: rows of one stratum get their share within the rounding.
    weights_of: Callable[[int], tuple[Array, Array]] | None = None


class CellPasses(Passes):
    """Each cell's uses are a multiple of `unit`, and all of them together of `unit` x `lanes` if that is above 1."""

    def __init__(self, cells: Cells, *, unit: int = 1, **order: Any) -> None:
        self._cells, self._unit = cells, unit
        self._held: dict[Any, Any] = {}
        self._whole = -(-cells.sizes // unit)  # in units
        units = int(self._whole.sum()) if cells.masses is None else max(round(cells.masses.sum() / unit), 1)
        spare = -units % order.get("lanes", 1) if unit > 1 else 0
        self._whole.flat[cells.sizes.argmax()] += spare
        self._units = units + spare
        super().__init__(np.array([self._units * unit]), **order)

    def _uses(self, turn: int) -> Array:
        """int64 [shards, buckets]. Weights are rounded as a running sum, from an offset that each pass draws."""

        def rounded() -> Array:
            if (masses := self._cells.masses) is None:
                return self._whole * self._unit
            sums = masses.cumsum()
            ends = np.floor(sums / sums[-1] * self._units + uniform(key_of(*self._labels, "uses"), turn))
            return np.diff(ends.clip(0, self._units), prepend=0).astype(np.int64).reshape(masses.shape) * self._unit

        turn = turn if self._shuffle and self._cells.masses is not None else 0
        return self._kept(("uses", turn % 2), rounded, turn)

    def _counts_in(self, turn: int) -> Array:
        return self._uses(turn).sum(axis=1)

    def _rows(self, turn: int, shards: Array, places: Array) -> Array:
        rows = np.empty_like(places)
        for shard in set(shards.tolist()):
            here, sizes = shards == shard, self._cells.sizes[shard]
            buckets, within = self._in_cells(turn, shard, places[here])
            firsts, (order, sums) = (sizes.cumsum() - sizes)[buckets], self._line(turn, shard)
            offset = uniform(key_of(*self._labels, "offset", turn), shard)
            if sums is None:  # Uses beyond a cell's rows repeat some, and in each pass others.
                rows[here] = order[
                    firsts + (within + (offset * self._shuffle * sizes[buckets]).astype(int)) % sizes[buckets]
                ]
            else:
                low, high = sums[firsts], sums[firsts + sizes[buckets]]
                points = low + (within + offset) / self._uses(turn)[shard, buckets] * (high - low)
                rows[here] = order[sums.searchsorted(np.minimum(points, np.nextafter(high, 0)), "right") - 1]
        return rows

    def _in_cells(self, turn: int, shard: int, places: Array) -> tuple[Array, Array]:
        """The bucket of each of a shard's uses, and its number in that cell."""
        uses = self._uses(turn)[shard]
        buckets = uses.cumsum().searchsorted(places, "right")
        return buckets, places - (uses.cumsum() - uses)[buckets]

    def _line(self, turn: int, shard: int) -> tuple[Array, Array | None]:
        """A shard's rows by cell; and with weights, the running sum of those from 0."""

        def lined_up() -> tuple[Array, Array | None]:
            buckets = self._cells.buckets_of(shard)
            if not self._cells.weights_of:
                return buckets.argsort(kind="stable").astype(np.uint32), None
            weights, strata = self._cells.weights_of(shard)
            draws = fold_each(key_of(*self._labels, "line", turn, shard), np.arange(len(buckets)))
            order = np.lexsort((draws, strata, buckets) if self._shuffle else (buckets,))
            return order.astype(np.uint32), np.append(0, weights[order].cumsum())

        turn = turn if self._shuffle and self._cells.weights_of else 0
        return self._kept(("line", shard), lined_up, turn)

    def _kept(self, name: Any, make: Callable[[], _Value], version: int = 0) -> _Value:
        known = self._held.get(name)
        if known is None or known[0] != version:
            known = version, make()
            self._held = {**dict(list(self._held.items())[-_HELD:]), name: known}
        found: _Value = known[1]
        return found
