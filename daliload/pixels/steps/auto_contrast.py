"""Stretches each channel over all levels."""

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.step import KernelStep
from daliload.pixels.team import channel, each, team_max


class AutoContrast(KernelStep):
    """Where `on`, each channel is stretched to the levels from 0 to 255."""

    parameters = {"on": False}
    selective = whole_levels = True

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        for c in range(3):
            plane, low, high = channel(planes, c), np.int32(255), np.int32(0)
            for i in each(len(plane)):
                low = min(low, np.int32(plane[i]))
                high = max(high, np.int32(plane[i]))
            lowest, highest = -team_max(-low), team_max(high)
            if lowest < highest:
                scale = 255 / (highest - lowest)
                for i in each(len(plane)):
                    plane[i] = np.floor(plane[i] * scale - lowest * scale)
