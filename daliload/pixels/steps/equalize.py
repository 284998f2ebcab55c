"""Flattens each channel's histogram."""

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.step import KernelStep
from daliload.pixels.team import channel, each, tally


class Equalize(KernelStep):
    """A level becomes the number of pixels below it, in steps of a 255th of those below the highest."""

    parameters = {"on": False}
    selective = whole_levels = True

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        counts, table = np.empty(256, np.int32), np.empty(256, np.float32)
        for c in range(3):
            plane, highest = channel(planes, c), 255
            for level in each(256):
                counts[level] = 0
            for i in each(len(plane)):
                tally(counts, np.uint8(plane[i]))
            while not counts[highest]:
                highest -= 1
            step = (len(plane) - counts[highest]) // 255
            if step > 0:
                for level in each(256):
                    below = step // 2
                    for lower in range(level):
                        below += counts[lower]
                    table[level] = min(below // step, 255)
                for i in each(len(plane)):
                    plane[i] = table[np.uint8(plane[i])]
