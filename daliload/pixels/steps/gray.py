"""Grey in place of colour."""

from typing import Any

import numpy as np
from nvidia.dali import fn

from daliload.base.arrays import Array
from daliload.pixels.step import LUMA, PixelStep, StepInputs

_RED, _GREEN, _BLUE = map(np.float32, LUMA)
_MATRICES = np.array([np.eye(3), [LUMA] * 3])


class Gray(PixelStep):
    parameters = {"on": False}

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        return fn.coord_transform(image, M=inputs.derived(lambda values: _MATRICES[values["on"]]))

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        if values[0]:
            flat = planes.reshape(3, planes.shape[1] * planes.shape[2])
            red, green, blue = flat[0], flat[1], flat[2]
            for i in range(len(red)):
                red[i] = green[i] = blue[i] = _RED * red[i] + _GREEN * green[i] + _BLUE * blue[i]
