"""Inverts the upper half of the levels."""

from typing import Any

import numpy as np
from nvidia.dali import math

from daliload.base.arrays import Array
from daliload.pixels.step import PixelStep, StepInputs


class Solarize(PixelStep):
    parameters = {"on": False}

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        # Without solarising, the second term is never the smaller.
        return math.min(image, inputs.derived(lambda values: np.where(values["on"], 255.0, 510.0)) - image)

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        if values[0]:
            flat = planes.reshape(planes.size)
            for i in range(len(flat)):
                flat[i] = min(flat[i], np.float32(255) - flat[i])
