"""Inverts the upper half of the levels."""

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.step import KernelStep
from daliload.pixels.team import each, flat


class Solarize(KernelStep):
    """Where `on`, the upper half of the levels is inverted."""

    parameters = {"on": False}
    selective = True

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        levels = flat(planes)
        for i in each(len(levels)):
            levels[i] = min(levels[i], np.float32(255) - levels[i])
