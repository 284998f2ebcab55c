"""Shared memory, through which one plan's large arrays pass from a worker to the training process."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.planning.plans import Plan

ALIGNMENT = 64


class Place(NamedTuple):
    """Stands for an array that lies in a room."""

    start: int
    shape: tuple[int, ...]
    dtype: str


class Room:
    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self._end = 0

    def put(self, array: Array) -> Place | Array:
        """An array that does not fit stays as it is. One that has been written where it belongs is not copied."""
        start = -(-self._end // ALIGNMENT) * ALIGNMENT
        if not array.size or start + array.nbytes > len(self.memory):
            return array
        place = Place(start, array.shape, array.dtype.str)
        if not np.may_share_memory(array, self.memory):
            self.take(place)[...] = array
        self._end = start + array.nbytes
        return place

    def take(self, given: Place | Array) -> Array:
        """The inverse of `put`."""
        if not isinstance(given, Place):
            return given
        return np.ndarray(given.shape, given.dtype, self.memory, given.start)


def change_arrays(plan: Plan, change: Callable[[Any], Any]) -> None:
    """Those that are too large for a pipe. The bundle comes first, since it was planned into a room's start."""
    plan.bundle = change(plan.bundle)
    for wanted, members in plan.images.items():
        decoded = {line: change(region) for line, region in members.decoded.items()}
        plan.images[wanted] = replace(members, data=change(members.data), decoded=decoded)
