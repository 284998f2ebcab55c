"""Posterising, solarising and inverting."""

from typing import Any

import numpy as np
from nvidia.dali import fn, math
from nvidia.dali import types as dali

from daliload.base.arrays import Array
from daliload.pixels.step import PixelStep, StepInputs


class Tones(PixelStep):
    """A level keeps its top `bits`; below 128 it gains `add`; and from `threshold` up it is inverted."""

    parameters = {"bits": 8, "add": 0, "threshold": 256}
    selective = whole_levels = True

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        levels = image & inputs.derived(lambda values: 256 - (256 >> values["bits"]))
        levels = math.min(levels + (levels < 128) * inputs["add"], 255)
        return fn.cast(levels + (levels >= inputs["threshold"]) * (255 - 2 * levels), dtype=dali.UINT8)

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        kept, add, threshold = np.int32(256 - (256 >> int(values[0]))), values[1], values[2]
        flat, middle, white = planes.reshape(planes.size), np.float32(128), np.float32(255)
        for i in range(len(flat)):
            level = np.float32(np.int32(np.int32(flat[i]) & kept))
            level = min(level + add, white) if level < middle else level
            flat[i] = white - level if level >= threshold else level
