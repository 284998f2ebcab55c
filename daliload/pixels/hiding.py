"""The kernel behind `View.grid` and `Crops.hidden`, which runs after a view's steps."""

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.step import KernelStep
from daliload.pixels.team import columns, flat, rows


class Hide(KernelStep):
    """The `hidden` patches become 0."""

    normalized, rgb_only = True, False

    def __init__(self, grid: int) -> None:
        self.parameters = {"grid": grid, "hidden": np.zeros((grid, grid), bool)}

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        grid, hidden, levels = int(values[0]), values[1:], flat(planes)
        tall, wide = planes.shape[1] // grid, planes.shape[2] // grid
        for line in rows(planes.shape[0] * planes.shape[1]):
            first = line // tall % grid * grid
            for cell in range(grid):
                if hidden[first + cell]:
                    start = np.uint64((line * grid + cell) * wide)
                    for x in columns(np.uint64(wide)):
                        levels[start + x] = 0
