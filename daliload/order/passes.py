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
        self.size = int(self._counts.sum()) * repeats
        self._lane_starts = np.cumsum([0, *(len(range(lane, self.size, lanes)) for lane in range(lanes))])
        self._layouts: dict[int, _Layout] = {}

    def locate(self, positions: Array, attempts: Array) -> tuple[Array, Array]:
        """The shard and row at each position. An attempt above 0 picks a stand-in: from the same window, and from
        WINDOW_ATTEMPTS on from the whole pass.
        """
        shards, rows = np.empty_like(positions), np.empty_like(positions)
        turns, offsets = np.divmod(positions, self.size)
        for turn in set(turns.tolist()):
            here = turns == turn
            layout = self._layout(turn)
            slots, windows = self._slots(layout, offsets[here])
            starts = layout.window_starts[windows]
            sizes = layout.window_starts[windows + 1] - starts
            if self._shuffle:
                slots = starts + permute_each(slots - starts, sizes, fold_each(key_of(*self._labels, turn), windows))
            for i in attempts[here].nonzero()[0]:
                key = fold(key_of(*self._labels, "stand-in"), positions[here][i])
                draw = fold(key, attempts[here][i])
                slots[i] = starts[i] + draw % sizes[i] if attempts[here][i] < WINDOW_ATTEMPTS else draw % self.size
            ranks = layout.shard_starts.searchsorted(slots, "right") - 1
            shards[here] = layout.shards[ranks]
            rows[here] = (slots - layout.shard_starts[ranks]) // self._repeats
        return shards, rows

    def window_at(self, position: int) -> tuple[list[int], int]:
        """The shards of the window at a position, and the first position of that lane after the window."""
        turn, offset = divmod(position, self.size)
        layout = self._layout(turn)
        (slot,), (window,) = self._slots(layout, np.array([offset]))
        start, end = layout.window_starts[window : window + 2]
        first, last = layout.shard_starts.searchsorted([start, end - 1], "right") - 1
        return layout.shards[first : last + 1].tolist(), position + int(end - slot) * self._lanes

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
        shards = np.flatnonzero(self._counts)
        if self._shuffle:
            shards = shards[fold_each(key_of(*self._labels, "shards", turn), shards).argsort(kind="stable")]
        starts = np.concatenate([[0], np.cumsum(self._counts[shards] * self._repeats)])
        windows = []
        for begin, end in pairwise(self._lane_starts.tolist()):
            if begin < end:
                pieces = np.concatenate([[begin], starts[(starts > begin) & (starts < end)]])
                # Even windows, so that a pass does not end on a lone shard that nothing mixes with.
                count = -(-len(pieces) // self._window)
                windows.append(pieces[np.arange(count) * len(pieces) // count])
        return _Layout(shards, starts, np.concatenate([*windows, [self.size]]))
