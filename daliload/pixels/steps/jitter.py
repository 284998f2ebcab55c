"""Brightness, contrast, saturation and hue as one affine map of the colours."""

import numpy as np

from daliload.base.arrays import Array, subkernel
from daliload.pixels.step import KernelStep
from daliload.pixels.steps.enhance import clipped
from daliload.pixels.team import channel, each, team_sum


class Jitter(KernelStep):
    """A pixel becomes clip(matrix @ (pixel, 1) + means @ the image's mean)."""

    parameters = {"matrix": np.eye(3, 4), "means": np.zeros((3, 3))}

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        red, green, blue = channel(planes, 0), channel(planes, 1), channel(planes, 2)
        m0, m1, m2, s0 = values[0], values[1], values[2], values[3]
        m3, m4, m5, s1 = values[4], values[5], values[6], values[7]
        m6, m7, m8, s2 = values[8], values[9], values[10], values[11]
        for c in range(3):
            mean = _mean(channel(planes, c))
            s0 = np.float32(s0 + values[12 + c] * mean)
            s1 = np.float32(s1 + values[15 + c] * mean)
            s2 = np.float32(s2 + values[18 + c] * mean)
        for i in each(len(red)):
            r, g, b = red[i], green[i], blue[i]
            red[i] = clipped(m0 * r + m1 * g + m2 * b + s0)
            green[i] = clipped(m3 * r + m4 * g + m5 * b + s1)
            blue[i] = clipped(m6 * r + m7 * g + m8 * b + s2)


@subkernel
def _mean(plane: Array) -> float:
    total = np.int64(0)
    for i in each(len(plane)):
        total += np.int32(plane[i])  # Whole levels, so the sum may be taken in any order.
    return float(team_sum(total) / len(plane))
