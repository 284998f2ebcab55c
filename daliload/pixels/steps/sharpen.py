"""Sharpness."""

from typing import Any

import numpy as np
from nvidia.dali import fn, math
from nvidia.dali import types as dali

from daliload.base.arrays import Array
from daliload.pixels.step import TRUNCATION, PixelStep, StepInputs
from daliload.pixels.steps.enhance import blend

_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13


class Sharpen(PixelStep):
    """A pixel's distance from the mean around it grows by `factor`. The border stays as it is."""

    parameters = {"factor": 1.0}
    selective = whole_levels = True

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        taps = inputs.derived(lambda values: np.tile(np.pad([[1]], 1) - _SMOOTH, (len(values["factor"]), 1, 1)))
        detail = math.floor(fn.filter(image, taps, mode="valid", dtype=dali.FLOAT) + 0.5)
        detail = fn.slice(detail, start=[-1, -1], shape=inputs["size"], axes=[0, 1], out_of_bounds_policy="pad")
        gain = inputs.derived(lambda values: values["factor"] - 1)
        return fn.cast(image + detail * gain + TRUNCATION, dtype=dali.UINT8)

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        factor = values[0]
        for c in range(3):
            source = planes[c].copy()
            for y in range(1, len(source) - 1):
                above, own, below, target = source[y - 1], source[y], source[y + 1], planes[c, y, 1:]
                for x in range(len(own) - 2):
                    total = np.float32(4) * own[x + 1]
                    for k in range(3):
                        total += above[x + k] + own[x + k] + below[x + k]
                    target[x] = blend(np.rint(total / np.float32(13)), own[x + 1], factor)
