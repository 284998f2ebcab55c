"""Mixup and CutMix."""

from typing import Any

import numpy as np
from nvidia.dali import fn

from daliload.base.arrays import Array
from daliload.pixels.step import PixelStep, StepInputs
from daliload.pixels.steps.erase import box_arguments


class Mix(PixelStep):
    """The partner's image has the weight `share`, and all the weight within `box` (top, left, height, width)."""

    parameters = {"partner": 0, "share": 0.0, "box": np.zeros(4, int)}
    normalized = paired = True

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        other, box = inputs.partner(image), box_arguments(inputs)
        blended = image + inputs["share"] * (other - image)
        return fn.erase(blended, fill_value=0.0, **box) + (other - fn.erase(other, fill_value=0.0, **box))

    @staticmethod
    def kernel(planes: Array, values: Array, partner: Array) -> None:
        share = values[1]
        if share != 0:
            own, other = planes.reshape(planes.size), partner.reshape(planes.size)
            for i in range(len(own)):
                own[i] += share * (other[i] - own[i])
        top, left = max(int(values[2]), 0), max(int(values[3]), 0)
        bottom = min(int(values[2] + values[4]), planes.shape[1])
        right = min(int(values[3] + values[5]), planes.shape[2])
        for c in range(3):
            for y in range(top, bottom):
                target, source = planes[c, y, left:right], partner[c, y, left:right]
                for x in range(len(target)):
                    target[x] = source[x]
