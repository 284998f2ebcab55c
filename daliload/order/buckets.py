"""Passes in which every `group` neighbouring positions of a lane share a bucket.

A window's slots are split by bucket and cut into groups, and the groups are shuffled. What each bucket leaves over is
lined up by aspect and cut into groups too, each of which has its median's bucket. A group that a window's end cuts has
the data's most common bucket, and the samples that are nearest to that. So no sample is dropped, and no window needs
to know of another.
"""

from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import fold_each, key_of
from daliload.order.cells import CellPasses, Cells
from daliload.order.permutation import permute_each


class _Runs(NamedTuple):
    """Runs of neighbouring numbers, laid end to end."""

    firsts: Array
    ends: Array  # in that line

    @classmethod
    def of(cls, firsts: Array, lengths: Array) -> "_Runs":
        return cls(firsts.ravel(), lengths.cumsum())

    def at(self, places: Any) -> tuple[Array, Array]:
        """The run at each place of the line, and the number there."""
        runs = self.ends.searchsorted(places, "right")
        return runs, self.firsts[runs] + places - np.append(0, self.ends)[runs]


class _Window(NamedTuple):
    head: int  # its positions before its first whole group
    groups: int
    totals: Array  # the slots of each bucket, where buckets go by aspect
    slots: _Runs  # those of one bucket after another
    line: _Runs  # numbers within a bucket: of each one's whole groups, then of their leftovers, then for cut groups


class BucketPasses(CellPasses):
    """With `rigid`, no sample takes another bucket: a cell repeats some of its rows until its groups are whole.

    A pass is padded to whole groups in every lane. An epoch of one pass ends before that padding.
    """

    def __init__(self, cells: Cells, aspects: Array, group: int, *, rigid: bool, **order: Any) -> None:
        super().__init__(cells, unit=group if rigid else 1, **order)
        if self.used < self._lanes:
            raise ValueError(f"With buckets, {self.used} samples cannot fill {self._lanes} lanes. Lower lanes.")
        self.group, self._rigid, self._by_aspect = group, rigid, aspects.argsort(kind="stable")
        self._home = int((cells.sizes if cells.masses is None else cells.masses).sum(axis=0).argmax())
        self._by_nearness = np.abs(np.log(aspects / aspects[self._home]))[self._by_aspect].argsort(kind="stable")
        self.size += -self.size % (group * self._lanes)

    def buckets(self, positions: Array) -> Array:
        found = np.full(len(positions), self._home)
        for turn, here in self._turns(positions):
            slots, windows = self._slots(self._layout(turn), positions[here] % self.size)
            for number in set(windows.tolist()):
                window, places = self._window_of(turn, number), self._in_line(turn, number, slots[windows == number])
                whole = places < window.groups * self.group
                medians = window.line.at(places[whole] // self.group * self.group + self.group // 2)[0]
                found[here.nonzero()[0][windows == number][whole]] = self._by_aspect[medians % len(window.totals)]
        return found

    def repeated(self, positions: Array) -> Array:
        """Whether each position only fills a group, with a sample that the pass has elsewhere."""
        found = positions % self.size >= self.used
        for turn, here in self._turns(positions) if self._rigid and self._cells.masses is None else ():
            shards, places = self._places(turn, positions[here], np.zeros(here.sum(), np.int64))
            for shard in set(shards.tolist()):
                buckets, within = self._in_cells(turn, shard, places[shards == shard])
                found[here.nonzero()[0][shards == shard]] |= within >= self._cells.sizes[shard, buckets]
        return found

    def _slots(self, layout: Any, offsets: Array) -> tuple[Array, Array]:
        """The padding repeats its lane's last group."""
        steps, lanes = np.divmod(offsets, self._lanes)
        lengths = np.diff(self._lane_starts)[lanes]
        last = (lengths - 1) // self.group * self.group
        steps = np.where(steps < lengths, steps, last + (steps - last) % (lengths - last))
        return super()._slots(layout, steps * self._lanes + lanes)

    def _shuffled(self, turn: int, slots: Array, windows: Array) -> Array:
        found = np.empty_like(slots)
        for number in set(windows.tolist()):
            here, window = windows == number, self._window_of(turn, number)
            runs, within = window.line.at(self._in_line(turn, number, slots[here]))
            buckets = runs % len(window.totals)
            if self._shuffle:
                keys = fold_each(key_of(*self._labels, "bucket", turn, number), buckets)
                within = permute_each(within, window.totals[buckets], keys)
            found[here] = window.slots.at((window.totals.cumsum() - window.totals)[buckets] + within)[1]
        return found

    def _stand_in(self, turn: int, slot: int, window: int, draw: int, *, near: bool) -> int:
        if not self._rigid:
            return super()._stand_in(turn, slot, window, draw, near=near)
        own = self._window_of(turn, window)
        lengths = np.diff(own.slots.ends, prepend=0)
        run = ((own.slots.firsts <= slot) & (slot < own.slots.firsts + lengths)).argmax()
        bucket = run // (len(lengths) // len(own.totals))
        return int(own.slots.at(own.totals[:bucket].sum() + draw % int(own.totals[bucket]))[1])

    def _in_line(self, turn: int, number: int, slots: Array) -> Array:
        """The places in a window's line that the positions of these slots take."""
        window, group = self._window_of(turn, number), self.group
        places = (slots - self._layout(turn).window_starts[number] - window.head) % window.totals.sum()
        whole = places < window.groups * group
        if self._shuffle and (count := int(whole.sum())):
            keys = np.full(count, key_of(*self._labels, "groups", turn, number))
            places[whole] = (
                permute_each(places[whole] // group, np.full(count, window.groups), keys) * group
                + places[whole] % group
            )
        return places

    def _window_of(self, turn: int, number: int) -> _Window:
        return self._kept(("window", number), lambda: self._arranged(turn, number), turn)

    def _arranged(self, turn: int, number: int) -> _Window:
        layout, group = self._layout(turn), self.group
        start, end = layout.window_starts[number : number + 2].tolist()
        first, last = layout.shard_starts.searchsorted([start, end - 1], "right") - 1
        uses = self._uses(turn)[layout.shards[first : last + 1]] * self._repeats
        ends = layout.shard_starts[first : last + 1, None] + uses.cumsum(axis=1)
        firsts, ends = (own.clip(start, end).T[self._by_aspect] for own in (ends - uses, ends))
        totals = (ends - firsts).sum(axis=1)
        lane_start = self._lane_starts[self._lane_starts.searchsorted(start, "right") - 1]
        head = min(int(lane_start - start) % group, end - start)
        groups = (end - start - head) // group
        cut = np.empty_like(totals)
        cut[self._by_nearness] = np.diff(
            totals[self._by_nearness].cumsum().clip(0, end - start - groups * group), prepend=0
        )
        whole = (totals - cut) // group * group
        line = _Runs.of(np.stack([0 * totals, whole, totals - cut]), np.stack([whole, totals - cut - whole, cut]))
        return _Window(head, groups, totals, _Runs.of(firsts, ends - firsts), line)
