"""Hides cells of a grid."""

from typing import Any

import numpy as np
from nvidia.dali import fn

from daliload.base.arrays import Array
from daliload.pixels.step import PixelStep, StepInputs


class Hide(PixelStep):
    """The `hidden` patches become 0."""

    normalized, rgb_only = True, False

    def __init__(self, grid: int, shape: tuple[int, int]) -> None:
        self.grid, self.shape = grid, shape
        self.parameters = {"grid": grid, "hidden": np.zeros((grid, grid), bool)}

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        shown = inputs.derived(lambda values: 1.0 - values["hidden"][:, :, None, :, None])
        patches = fn.reshape(image, shape=[self.grid, self.shape[0] // self.grid, self.grid, -1], layout="")
        return fn.reshape(patches * shown, shape=[*self.shape, -1], layout="HWC")

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        grid, hidden = int(values[0]), values[1:]
        tall, wide = planes.shape[1] // grid, planes.shape[2] // grid
        for cell in range(grid * grid):
            if hidden[cell]:
                top, left = cell // grid * tall, cell % grid * wide
                for c in range(3):
                    for y in range(top, top + tall):
                        planes[c, y, left : left + wide] = 0
