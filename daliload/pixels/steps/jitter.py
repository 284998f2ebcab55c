"""Brightness, contrast, saturation and hue as one affine map of the colours."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array, subkernel
from daliload.pixels.step import LUMA, KernelStep
from daliload.pixels.steps.enhance import clipped
from daliload.pixels.team import channel, each, team_sum

_TO_GRAY = np.array([LUMA] * 3)
_TO_YIQ = np.array([LUMA, [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)


class Jitter(KernelStep):
    """A pixel becomes clip(matrix @ (pixel, 1) + means @ the image's mean). `Jitter.of` gives both."""

    parameters = {"matrix": np.eye(3, 4), "means": np.zeros((3, 3))}

    @staticmethod
    def of(
        *,
        gain: Any = 1.0,
        offset: Any = 0.0,
        contrast: Any = 1.0,
        saturation: Any = 1.0,
        hue: Any = 0.0,
        about_gray: bool = False,
    ) -> dict[str, Array]:
        """The parameters that make these changes in this order. Each is one value, or an array [batch].

        Args:
            gain, offset: A pixel, on a scale of 0 to 1, becomes gain * pixel + offset. These may be [batch, 3].
            contrast: A factor about each channel's mean, or with `about_gray` about the mean grey level.
            saturation: A factor about each pixel's grey level.
            hue: A rotation in YIQ space, in turns.
        """
        batch = np.broadcast_shapes(*(np.shape(value)[:1] for value in (gain, offset, contrast, saturation, hue)))

        def column(value: object, width: int = 1) -> Array:
            values = np.asarray(value, float)
            return np.broadcast_to(values[:, None] if values.ndim == 1 else values, (*batch, width))[..., None]

        identity, angle = np.eye(3), 2 * np.pi * column(hue)
        contrast, saturation = column(contrast), column(saturation)
        lit = np.concatenate([identity * column(gain, 3), 255 * column(offset, 3)], axis=-1)
        centre = (1 - contrast) * ((_TO_GRAY if about_gray else identity) @ lit)
        turn = (
            np.diag([1, 0, 0]) + np.cos(angle) * np.diag([0, 1, 1]) + np.sin(angle) * [[0, 0, 0], [0, 0, 1], [0, -1, 0]]
        )
        tint = _FROM_YIQ @ turn @ _TO_YIQ @ (saturation * identity + (1 - saturation) * _TO_GRAY)
        matrix, means = tint @ (contrast * lit), tint @ centre
        matrix[..., 3] += means[..., 3]
        return {"matrix": matrix, "means": means[..., :3]}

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
