"""Grey in place of colour."""

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.step import LUMA, KernelStep
from daliload.pixels.team import channel, each

_RED, _GREEN, _BLUE = map(np.float32, LUMA)


class Gray(KernelStep):
    """Where `on`, each pixel becomes its grey level."""

    parameters = {"on": False}
    selective = True

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        red, green, blue = channel(planes, 0), channel(planes, 1), channel(planes, 2)
        for i in each(len(red)):
            level = _RED * red[i] + _GREEN * green[i] + _BLUE * blue[i]
            red[i], green[i], blue[i] = level, level, level
