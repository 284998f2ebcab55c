"""The two-level shuffle: an endless run of passes over one set of shards."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import fold, fold_each, key_of
from daliload.order.permutation import permute_each

WINDOW_ATTEMPTS = 100


class _Layout(NamedTuple):
    """One pass as a line of slots. Each sample has `repeats` neighbouring slots."""

    shards: Array  # in this pass's order
    shard_starts: Array  # the first slot of each of them, and the total
    window_starts: Array  # likewise; a window never crosses a lane's end


class Passes:
    """Maps positions to (shard, row). Memory grows with the shards, never with the samples."""

    def __init__(
        self, counts: Array, *, seed: int, shuffle: bool, window: int, lanes: int = 1, repeats: int = 1, part: int = 0
    ) -> None:
        self._counts = np.asarray(counts, np.int64)
        self._labels = (seed, "order", part)
        self._shuffle, self._window, self._lanes, self._repeats = shuffle, window, lanes, repeats
        self.size = self.used = int(self._counts.sum()) * repeats  # a pass's positions, and its slots
        self._lane_starts = np.cumsum([0, *(len(range(lane, self.size, lanes)) for lane in range(lanes))])
        self._layouts: dict[int, _Layout] = {}

    def locate(self, positions: Array, attempts: Array) -> tuple[Array, Array]:
        """The shard and row at each position. An attempt above 0 picks a stand-in: from the same window, and from
        WINDOW_ATTEMPTS on from the whole pass.
        """
        shards, rows = np.empty_like(positions), np.empty_like(positions)
        for turn, here in self._turns(positions):
            shards[here], places = self._places(turn, positions[here], attempts[here])
            rows[here] = self._rows(turn, shards[here], places)
        return shards, rows

    def window_at(self, position: int) -> tuple[list[int], int]:
        """The shards of the window at a position, and the first position of that lane after the window."""
        turn, offset = divmod(position, self.size)
        layout = self._layout(turn)
        (slot,), (window,) = self._slots(layout, np.array([offset]))
        start, end = layout.window_starts[window : window + 2]
        first, last = layout.shard_starts.searchsorted([start, end - 1], "right") - 1
        return layout.shards[first : last + 1].tolist(), position + int(end - slot) * self._lanes

    @property
    def repeats(self) -> int:
        return self._repeats

    def windows_at(self, positions: Array) -> set[frozenset[int]]:
        """The shards of each window that any of these positions lies in."""
        windows = set()
        for turn, here in self._turns(positions):
            numbers = self._slots(self._layout(turn), positions[here] % self.size)[1]
            examples = positions[here][np.unique(numbers, return_index=True)[1]]
            windows |= {frozenset(self.window_at(position)[0]) for position in examples.tolist()}
        return windows

    def _turns(self, positions: Array) -> list[tuple[int, Array]]:
        turns = positions // self.size
        return [(turn, turns == turn) for turn in set(turns.tolist())]

    def _places(self, turn: int, positions: Array, attempts: Array) -> tuple[Array, Array]:
        """Each one's shard, and its place among that shard's uses in this pass."""
        layout = self._layout(turn)
        slots, windows = self._slots(layout, positions % self.size)
        slots = self._shuffled(turn, slots, windows)
        for i in attempts.nonzero()[0]:
            draw = fold(fold(key_of(*self._labels, "stand-in"), positions[i]), attempts[i])
            slots[i] = self._stand_in(turn, int(slots[i]), int(windows[i]), draw, near=attempts[i] < WINDOW_ATTEMPTS)
        ranks = layout.shard_starts.searchsorted(slots, "right") - 1
        return layout.shards[ranks], (slots - layout.shard_starts[ranks]) // self._repeats

    def _shuffled(self, turn: int, slots: Array, windows: Array) -> Array:
        if not self._shuffle:
            return slots
        bounds = self._layout(turn).window_starts
        starts, keys = bounds[windows], fold_each(key_of(*self._labels, turn), windows)
        return starts + permute_each(slots - starts, bounds[windows + 1] - starts, keys)

    def _stand_in(self, turn: int, slot: int, window: int, draw: int, *, near: bool) -> int:
        start, end = self._layout(turn).window_starts[window : window + 2].tolist() if near else (0, self.used)
        return start + draw % (end - start)

    def _rows(self, turn: int, shards: Array, places: Array) -> Array:
        return places

    def _counts_in(self, turn: int) -> Array:
        return self._counts

    def _slots(self, layout: _Layout, offsets: Array) -> tuple[Array, Array]:
        steps, lanes = np.divmod(offsets, self._lanes)
        slots = self._lane_starts[lanes] + steps
        return slots, layout.window_starts.searchsorted(slots, "right") - 1

    def _layout(self, turn: int) -> _Layout:
        turn = turn if self._shuffle else 0
        layout = self._layouts.get(turn)
        if layout is None:
            layout = self._lay_out(turn)
            self._layouts = {**dict(list(self._layouts.items())[-2:]), turn: layout}
        return layout

    def _lay_out(self, turn: int) -> _Layout:
        shards = np.flatnonzero(counts := self._counts_in(turn))
        if self._shuffle:
            shards = shards[fold_each(key_of(*self._labels, "shards", turn), shards).argsort(kind="stable")]
        starts = np.concatenate([[0], np.cumsum(counts[shards] * self._repeats)])
        windows = []
        for begin, end in pairwise(self._lane_starts.tolist()):
            if begin < end:
                pieces = np.concatenate([[begin], starts[(starts > begin) & (starts < end)]])
                # Even windows, so that a pass does not end on a lone shard that nothing mixes with.
                count = -(-len(pieces) // self._window)
                windows.append(pieces[np.arange(count) * len(pieces) // count])
        return _Layout(shards, starts, np.concatenate([*windows, [self.used]]))
