"""Random erasing."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array, subkernel
from daliload.base.draws import fold
from daliload.pixels.step import KernelStep
from daliload.pixels.team import columns, each, rows


class Erase(KernelStep):
    """`box` (top, left, height, width) is filled with `fill`. With `noise`, N(0, 1) made from `seed` is added to it."""

    selective = normalized = True

    def __init__(self, *, noise: bool) -> None:
        self.parameters = {"box": np.zeros(4, int), "fill": np.zeros(3), "seed": np.zeros(2, int), "noise": noise}

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        height, width = planes.shape[1], planes.shape[2]
        top, bottom = max(int(values[0]), 0), min(int(values[0] + values[2]), height)
        left, right = max(int(values[1]), 0), min(int(values[1] + values[3]), width)
        # Two odd words for each line of each channel, and two for each column. A pixel's are their products.
        key, words = fold(int(values[7]), int(values[8])), np.empty(6 * height + 2 * width, np.uint32)
        for i in each(len(words)):
            words[i] = fold(key, i) & 0xFFFFFFFF | 1
        for c in range(3):
            for y in rows(top, bottom):
                for x in columns(left, right):
                    planes[c, y, x] = values[4 + c]
                    if values[9]:
                        first = _unit(words[3 * y + c], words[6 * height + x])
                        angle = _unit(words[3 * (height + y) + c], words[6 * height + width + x]) * np.float32(
                            2 * np.pi
                        )
                        planes[c, y, x] += np.sqrt(np.float32(-2) * np.log(first)) * np.cos(angle)


@subkernel
def _unit(line: int, column: int) -> Any:
    """Above 0, and up to 1."""
    return np.float32(np.uint32(line * column)) * np.float32(2.0**-32)
