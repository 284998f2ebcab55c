"""Stretches each channel over all levels."""

from typing import Any

import numpy as np
from nvidia.dali import fn, math
from nvidia.dali import types as dali

from daliload.base.arrays import Array
from daliload.pixels.step import PixelStep, StepInputs


class AutoContrast(PixelStep):
    parameters = {"on": False}
    selective = whole_levels = True

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        low, high = (
            fn.cast(extreme(image, axes=[0, 1], keep_dims=True), dtype=dali.FLOAT)
            for extreme in (fn.reductions.min, fn.reductions.max)
        )
        # A channel of one level stays as it is.
        low, span = low * (high > low), high - low + 255.0 * (high == low)
        return fn.cast(math.floor((image - low) * 255.0 / span), dtype=dali.UINT8)

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        flat = planes.reshape(3, planes.shape[1] * planes.shape[2])
        for c in range(3):
            plane, low, high = flat[c], np.int32(255), np.int32(0)
            for i in range(len(plane)):
                low, high = min(low, np.int32(plane[i])), max(high, np.int32(plane[i]))
            if low < high:
                scale = 255 / (high - low)
                for i in range(len(plane)):
                    plane[i] = np.floor(plane[i] * scale - low * scale)
