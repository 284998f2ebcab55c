"""Flattens each channel's histogram."""

from typing import Any

import numpy as np
from nvidia.dali import fn, math
from nvidia.dali import types as dali

from daliload.base.arrays import Array
from daliload.pixels.step import PixelStep, StepInputs


class Equalize(PixelStep):
    """A level becomes the number of pixels below it, in steps of a 255th of those below the highest."""

    parameters = {"on": False}
    selective = whole_levels = True

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        white, each = dali.Constant(255).uint8(), {"axes": [0, 1], "keep_dims": True}
        # DALI counts the pixels up to a level, without the lowest. On the negative, those are Pillow's counts.
        shares = 255.0 - fn.equalize(white - image)
        below = fn.cast(image < fn.reductions.max(image, **each), dtype=dali.FLOAT)
        counted = fn.reductions.sum(below, **each) / 255.0
        step = math.floor(counted)
        return fn.cast(shares * (counted / math.max(step, 1.0) * (step > 0)) + image * (step == 0), dtype=dali.UINT8)

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        flat, counts = planes.reshape(3, planes.shape[1] * planes.shape[2]), np.empty(256, np.int64)
        table = np.empty(256, np.float32)
        for c in range(3):
            plane, highest = flat[c], 255
            counts[:] = 0
            for i in range(len(plane)):
                counts[np.uint8(plane[i])] += 1
            while not counts[highest]:
                highest -= 1
            step = (len(plane) - counts[highest]) // 255
            if step > 0:
                below = step // 2
                for level in range(256):
                    table[level] = min(below // step, 255)
                    below += counts[level]
                for i in range(len(plane)):
                    plane[i] = table[np.uint8(plane[i])]
