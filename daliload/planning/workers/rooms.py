"""Shared memory, through which one plan's large arrays pass from a worker to the training process."""

from collections.abc import Mapping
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


class Places(NamedTuple):
    """Stands for images of one type that lie end to end. A place for each would cost more than a small one's copy."""

    lines: list[int]
    shapes: Array
    values: Place


class Room:
    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self._end = 0

    def put(self, plan: Plan) -> None:
        """Its arrays that are too large for a pipe. One that does not fit stays as it is."""
        plan.bundle = self._put_array(plan.bundle)  # first, since it may have been planned into the room's start
        for wanted, members in plan.images.items():
            data = self._put_array(members.data)
            decoded = self._put_images(members.decoded)
            plan.images[wanted] = replace(members, data=data, decoded=decoded)

    def take(self, plan: Plan) -> None:
        """The inverse of `put`."""
        plan.bundle = self._take_array(plan.bundle)
        for wanted, members in plan.images.items():
            data = self._take_array(members.data)
            decoded = self._take_images(members.decoded)
            plan.images[wanted] = replace(members, data=data, decoded=decoded)

    def _reserve(self, shape: tuple[int, ...], dtype: np.dtype[Any], size: int) -> Place | None:
        start = -(-self._end // ALIGNMENT) * ALIGNMENT
        if not size or start + size > len(self.memory):
            return None
        self._end = start + size
        return Place(start, shape, dtype.str)

    def _put_array(self, array: Array) -> Any:
        place = self._reserve(array.shape, array.dtype, array.nbytes)
        if place and not np.may_share_memory(array, self.memory):
            self._take_array(place)[...] = array
        return place or array

    def _put_images(self, images: Mapping[int, Any]) -> Any:
        if not images:
            return images
        regions = list(images.values())
        count = sum(region.size for region in regions)
        dtype = regions[0].dtype
        place = self._reserve((count,), dtype, count * dtype.itemsize)
        if place is None:
            return images
        np.concatenate(regions, axis=None, out=self._take_array(place), casting="no")
        return Places(list(images), np.array([region.shape for region in regions]), place)

    def _take_array(self, given: Any) -> Any:
        if not isinstance(given, Place):
            return given
        return np.ndarray(given.shape, given.dtype, self.memory, given.start)

    def _take_images(self, given: Any) -> Any:
        if not isinstance(given, Places):
            return given
        values = self._take_array(given.values)
        ends = given.shapes.prod(axis=1).cumsum().tolist()
        spans = zip(given.lines, [0, *ends], ends, given.shapes.tolist(), strict=False)
        return {line: values[start:end].reshape(shape) for line, start, end, shape in spans}
