"""A Gaussian blur of any width."""

from typing import Any

import numpy as np
from nvidia.dali import fn

from daliload.base.arrays import Array
from daliload.pixels.step import PixelStep, StepInputs
from daliload.pixels.steps.convolve import convolve

_NO_BLUR = 0.01  # DALI refuses a sigma of 0, and this one leaves all the weight on the centre.


class Blur(PixelStep):
    """With a radius of three sigmas, and borders that reflect about their last pixel."""

    parameters = {"sigma": 0.0}

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        return fn.gaussian_blur(image, sigma=inputs.derived(lambda values: np.maximum(values["sigma"], _NO_BLUR)))

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        sigma = values[0]
        if sigma > 0:
            weights, total = np.empty(int(np.ceil(3 * sigma)) + 1, np.float32), -1.0
            for k in range(len(weights)):
                weights[k] = np.exp(-0.5 * (k / sigma) ** 2)
                total += 2 * weights[k]
            for k in range(len(weights)):
                weights[k] /= total
            convolve(planes, weights, True)
