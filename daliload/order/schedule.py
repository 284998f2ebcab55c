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

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.world_size

    def steps_from(self, offset: int) -> int:
        """How many batches an epoch has left, on every rank."""
        left = max(0, self.epoch_size - offset)
        return left // self.global_batch if self.drop_last else -(-left // self.global_batch)

    def end_of(self, step: Step) -> Step:
        """Where the stream stands after this step. A finished epoch has the offset `epoch_size`."""
        offset = step.offset + self.global_batch
        return Step(step.epoch, offset if self.steps_from(offset) else self.epoch_size)

    def after(self, step: Step) -> Step:
        """The step that an unbroken run takes next."""
        end = self.end_of(step)
        return end if end.offset < self.epoch_size else Step(step.epoch + 1, 0)

    def step_number(self, number: int) -> Step:
        """Counted from 0, through all epochs."""
        epoch, steps = divmod(number, self.steps_from(0))
        return Step(epoch, steps * self.global_batch)

    def start_of(self, step: Step) -> int:
        """A step's first position."""
        return (0 if self.fixed_epoch else step.epoch) * self.epoch_size + step.offset + self.shift

    def positions(self, step: Step) -> tuple[Array, Array]:
        """This rank's positions, and which of them only pad a short last batch."""
        count = min(self.global_batch, self.epoch_size - step.offset)
        positions = self.start_of(step) + np.arange(count)
        if self.lanes > 1:
            positions = positions[(positions % self.lanes).argsort(kind="stable")]
        share = -(-count // self.world_size)
        mine = np.arange(self.rank * share, (self.rank + 1) * share)
        # Padding repeats the last position, which lies in the lane that the padded ranks read anyway.
        return positions[np.minimum(mine, count - 1)], mine >= count
