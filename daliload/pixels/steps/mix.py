"""Mixup and CutMix."""

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.step import KernelStep
from daliload.pixels.team import columns, each, flat, rows


class Mix(KernelStep):
    """The partner's image has the weight `share`, and all the weight within `box` (top, left, height, width)."""

    parameters = {"partner": 0, "share": 0.0, "box": np.zeros(4, int)}
    normalized = paired = True

    @staticmethod
    def kernel(planes: Array, values: Array, partner: Array) -> None:
        own, other, share = flat(planes), flat(partner), values[1]
        if share != 0:
            for i in each(len(own)):
                own[i] += share * (other[i] - own[i])
        height, width = planes.shape[1], planes.shape[2]
        top, bottom = max(int(values[2]), 0), min(int(values[2] + values[4]), height)
        left, right = max(int(values[3]), 0), min(int(values[3] + values[5]), width)
        for c in range(3):
            for y in rows(top, bottom):
                start = (c * height + y) * width + left
                target, source = own[start:], other[start:]
                for x in columns(right - left):
                    target[x] = source[x]
