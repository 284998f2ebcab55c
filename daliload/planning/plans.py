"""A planned batch: all that the pipeline needs, in a form that travels between processes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Address, Array
from daliload.base.errors import BadSample
from daliload.pixels.views import Input
from daliload.sources.content.members import Members

ABSENT = "__absent__"  # with a view's name: the address of the bool array that says where the view is 0
READER_EXTENSION = "image"  # what the index files of DALI's own reader call every member
_ALIGNMENT = 64


class Slot(NamedTuple):
    """Where an array lies in a plan's bundle bytes."""

    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int


@cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # slow enough to show in a profile


def bundle_arrays(
    arrays: Mapping[Address, Array], rows: int, room: Array | None = None
) -> tuple[Array, dict[Address, Slot]]:
    """All arrays in one uint8 [rows, n], since DALI charges for each sample of each output.

    They lie one after another, across the rows, so that each is a contiguous slice of the flattened result.
    That is the start of `room`, if it fits there.
    """
    slots = {}
    end = 0
    for address, array in arrays.items():
        start = -(-end // _ALIGNMENT) * _ALIGNMENT
        end = start + array.nbytes
        slots[address] = Slot(_name(array.dtype), array.shape, start, end)
    size = -(-max(end, 1) // rows) * rows
    bundle = room[:size] if room is not None and size <= len(room) else np.empty(size, np.uint8)
    for array, slot in zip(arrays.values(), slots.values(), strict=True):
        bundle[slot.start : slot.end].view(slot.dtype).reshape(slot.shape)[...] = array
    return bundle.reshape(rows, -1), slots


@dataclass
class Plan:
    """One step of one rank, with every choice made. Only the pixel work is left."""

    size: int  # in samples
    table: Array  # see Columns
    images: dict[Input, Members]
    seats: dict[str, Array]  # see Pixels
    leading: dict[str, tuple[int, ...]]
    bundle: Any = None  # see bundle_arrays; on its way from a worker, its place in shared memory
    slots: dict[Address, Slot] = field(default_factory=dict)
    lists: dict[Address, list[Any]] = field(default_factory=dict)
    order: list[Address] = field(default_factory=list)  # the batch's keys, as the recipe gave them
    attempts: list[int] = field(default_factory=list)  # for each of the step's positions, how many were passed over
    fillers: list[bool] = field(default_factory=list)  # for each row, whether it is a stand-in or padding
    bad: list[BadSample] = field(default_factory=list)
    remarks: list[BadSample] = field(default_factory=list)  # samples that are used, but look wrong
    tried: int = 0  # `size`, and the bad samples that were dropped from packed rows
    skipped: int = 0
    lost: int = 0  # those of the skipped that a damaged shard no longer has
    cut: int = 0  # the samples that the recipe has cut to fit
    read_seconds: float = 0.0
    plan_seconds: float = 0.0

    @property
    def comes_decoded(self) -> bool:
        """Whether planning has decoded most images of any input, which is then most of its work."""
        return any(2 * len(members.decoded) > len(members.size) for members in self.images.values())
