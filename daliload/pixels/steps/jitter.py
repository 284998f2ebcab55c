"""Brightness, contrast, saturation and hue as one affine map of the colours."""

from typing import Any

import numpy as np
from nvidia.dali import fn, math

from daliload.base.arrays import Array
from daliload.pixels.step import PixelStep, StepInputs


class Jitter(PixelStep):
    """A pixel becomes clip(matrix @ (pixel, 1) + means @ the image's mean)."""

    parameters = {"matrix": np.eye(3, 4), "means": np.zeros((3, 3))}

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        shift = fn.coord_transform(fn.reductions.mean(image, axes=[0, 1], keep_dims=True), M=inputs["means"])
        return math.clamp(fn.coord_transform(image, MT=inputs["matrix"]) + shift, 0.0, 255.0)

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        flat, matrix, means = planes.reshape(3, planes.shape[1] * planes.shape[2]), values[:12], values[12:]
        red, green, blue = flat[0], flat[1], flat[2]
        shifts = np.empty(3, np.float32)
        for c in range(3):
            shifts[c] = matrix[4 * c + 3]
        for k in range(3):
            plane, total = flat[k], np.int64(0)
            for i in range(len(plane)):
                total += np.int32(plane[i])  # Whole levels, so the sum may be taken in any order.
            for c in range(3):
                shifts[c] += means[3 * c + k] * total / len(plane)
        m0, m1, m2, m3, m4, m5 = matrix[0], matrix[1], matrix[2], matrix[4], matrix[5], matrix[6]
        m6, m7, m8, s0, s1, s2 = matrix[8], matrix[9], matrix[10], shifts[0], shifts[1], shifts[2]
        low, high = np.float32(0), np.float32(255)
        for i in range(len(red)):
            r, g, b = red[i], green[i], blue[i]
            red[i] = min(max(m0 * r + m1 * g + m2 * b + s0, low), high)
            green[i] = min(max(m3 * r + m4 * g + m5 * b + s1, low), high)
            blue[i] = min(max(m6 * r + m7 * g + m8 * b + s2, low), high)
