"""Epochs, steps and ranks: the positions that each batch takes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array


class Step(NamedTuple):
    """A global batch, named by its epoch and by how many of that epoch's positions come before it."""

    epoch: int
    offset: int


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How an epoch is cut into global batches, and which share of each is one rank's."""

    epoch_size: int
    batch_size: int
    drop_last: bool
    rank: int = 0
    world_size: int = 1
    lanes: int = 1
    shift: int = 0  # of all positions, in a run whose epochs once had another size
    fixed_epoch: bool = False
    group_size: int = 1  # rows that stay together: neighbours in one lane
    even: bool = False  # share out a short last batch so that no rank goes without, where that can be done

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.world_size

    def steps_from(self, offset: int) -> int:
        """How many batches an epoch has left, on every rank."""
        left = max(0, self.epoch_size - offset)
        return left // self.global_batch if self.drop_last else -(-left // self.global_batch)

    def end_of(self, step: Step) -> Step:
        """Where the stream stands after this step. A finished epoch has the offset `epoch_size`."""
        offset = step.offset + self._size_at(step.offset)
        return Step(step.epoch, offset if self.steps_from(offset) else self.epoch_size)

    def after(self, step: Step) -> Step:
        """The step that an unbroken run takes next."""
        end = self.end_of(step)
        return end if end.offset < self.epoch_size else Step(step.epoch + 1, 0)

    def step_number(self, number: int) -> Step:
        """Counted from 0, through all epochs."""
        epoch, steps = divmod(number, self.steps_from(0))
        return self.end_of(Step(epoch, (steps - 1) * self.global_batch)) if steps else Step(epoch, 0)

    def start_of(self, step: Step) -> int:
        """A step's first position."""
        return (0 if self.fixed_epoch else step.epoch) * self.epoch_size + step.offset + self.shift

    def positions(self, step: Step) -> tuple[Array, Array]:
        """This rank's positions, and which of them only pad a short last batch."""
        count = self._size_at(step.offset)
        positions = self.start_of(step) + np.arange(count)
        if self.lanes > 1:
            positions = positions[(positions % self.lanes).argsort(kind="stable")]
        padding = np.zeros(count, bool)
        if count % (self.lanes * self.group_size) and self.group_size > 1:
            positions, padding = self._in_whole_groups(positions)
        share, spare = divmod(len(positions) // self.group_size, self.world_size)  # in groups
        if self.even:
            first, share = self.rank * share + min(self.rank, spare), max(share + (self.rank < spare), 1)
        else:
            share += spare > 0
            first = self.rank * share
        mine = np.arange(first * self.group_size, (first + share) * self.group_size)
        # Padding repeats the last position, which lies in the lane that the padded ranks read anyway.
        taken = np.minimum(mine, len(positions) - 1)
        return positions[taken], padding[taken] | (mine > taken)

    def groups(self, positions: Array) -> Array:
        """int [rows, 2], for a rank's positions: the first one of each row's group, and the row's place in it."""
        places = np.arange(len(positions)) % self.group_size
        return np.column_stack([positions[np.arange(len(positions)) - places], places])

    def _size_at(self, offset: int) -> int:
        """The positions of the step there. With `even`, the last but one leaves a position for every rank."""
        left = self.epoch_size - offset
        if self.even and self.batch_size > self.group_size == 1 and 0 < left - self.global_batch < self.world_size:
            return left - self.world_size
        return min(self.global_batch, left)

    def _in_whole_groups(self, positions: Array) -> tuple[Array, Array]:
        """Each lane's last position, repeated until its group is full."""
        lanes, uses = positions % self.lanes, np.ones_like(positions)
        last = np.append(lanes[1:] != lanes[:-1], True)
        uses[last] += -np.bincount(lanes)[lanes[last]] % self.group_size
        positions = positions.repeat(uses)
        return positions, np.append(False, positions[1:] == positions[:-1])


@dataclass(frozen=True, kw_only=True)
class BucketSchedule(Schedule):
    """A rank's batch lies within one lane, and never across a multiple of the batch size there."""

    used: int  # an epoch's positions, without those that only pad it to whole groups

    def steps_from(self, offset: int) -> int:
        short = self._to_whole_batches(offset) if offset < self.used else 0
        left = max(0, self.used - offset - short)
        return bool(short) + (left // self.global_batch if self.drop_last else -(-left // self.global_batch))

    def positions(self, step: Step) -> tuple[Array, Array]:
        start, count, ranks = self.start_of(step), self._size_at(step.offset), self.world_size // self.lanes
        lane, rank = divmod(self.rank, ranks)
        in_lane = np.arange(start + lane, start + count, self.lanes)
        share = self.batch_size
        if self._to_whole_batches(step.offset):
            share = -(-len(in_lane) // (ranks * self.group_size)) * self.group_size
        mine = in_lane[rank * share : (rank + 1) * share]
        if not len(mine):
            return np.full(self.group_size, start + lane), np.ones(self.group_size, bool)
        # The last position is repeated until its group is full.
        places = np.arange(len(mine) + -len(mine) % self.group_size)
        return mine[places.clip(max=len(mine) - 1)], places >= len(mine)

    def _size_at(self, offset: int) -> int:
        return min(self._to_whole_batches(offset) or self.global_batch, self.used - offset)

    def _to_whole_batches(self, offset: int) -> int:
        """A run of smaller batches may have stopped within one of ours. The first step then only completes that."""
        return -offset % (self.batch_size * self.lanes)
