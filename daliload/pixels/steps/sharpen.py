"""Sharpness."""

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.step import KernelStep
from daliload.pixels.steps.enhance import blend
from daliload.pixels.team import channel, columns, each, rows


class Sharpen(KernelStep):
    """A pixel's distance from the mean around it grows by `factor`. The border stays as it is."""

    parameters = {"factor": 1.0}
    selective = whole_levels = True

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        height, width, factor = planes.shape[1], planes.shape[2], values[0]
        source = np.empty(height * width, np.float32)
        for c in range(3):
            plane = channel(planes, c)
            for i in each(len(plane)):
                source[i] = plane[i]
            for y in rows(1, height - 1):
                above, own, below = source[(y - 1) * width :], source[y * width :], source[(y + 1) * width :]
                target = plane[y * width + 1 :]
                for x in columns(width - 2):
                    total = np.float32(4) * own[x + 1]
                    for k in range(3):
                        total += above[x + k] + own[x + k] + below[x + k]
                    target[x] = blend(np.rint(total / np.float32(13)), own[x + 1], factor)
