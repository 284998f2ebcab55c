"""A Gaussian blur of any width."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array, subkernel
from daliload.pixels.step import KernelStep
from daliload.pixels.steps.convolve import convolve
from daliload.pixels.team import each


class Blur(KernelStep):
    """With a radius of three sigmas, and borders that reflect. Sigma is at most the image's longer side."""

    parameters = {"sigma": 0.0}

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        sigma = min(values[0], np.float32(max(planes.shape[1], planes.shape[2])))
        if sigma > 0:
            weights, total = np.empty(int(np.ceil(3.0 * sigma)) + 1, np.float32), -1.0
            for k in range(len(weights)):
                total += 2.0 * _bell(k, sigma)
            for k in each(len(weights)):
                weights[k] = _bell(k, sigma) / total
            convolve(planes, weights, weights, True)


@subkernel
def _bell(distance: int, sigma: Any) -> Any:
    return np.float32(np.exp(-0.5 * (distance / sigma) * (distance / sigma)))
