"""Posterising, solarising and inverting."""

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.step import KernelStep
from daliload.pixels.team import each, flat


class Tones(KernelStep):
    """A level keeps its top `bits`; below 128 it gains `add`; and from `threshold` up it is inverted."""

    parameters = {"bits": 8, "add": 0, "threshold": 256}
    selective = whole_levels = True

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        kept, add, threshold = np.int32(256 - (256 >> int(values[0]))), values[1], values[2]
        levels, middle, white = flat(planes), np.float32(128), np.float32(255)
        for i in each(len(levels)):
            level = np.float32(np.int32(np.int32(levels[i]) & kept))
            level = min(level + add, white) if level < middle else level
            levels[i] = white - level if level >= threshold else level
