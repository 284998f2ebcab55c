"""`Color`: a short way to choose the commonest steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.ordered_jitter import ordered_steps, ordered_values
from daliload.pixels.step import LUMA, PixelStep
from daliload.pixels.steps.blur import Blur
from daliload.pixels.steps.gray import Gray
from daliload.pixels.steps.jitter import Jitter
from daliload.pixels.steps.solarize import Solarize

COLOR_STEPS: dict[str, Sequence[PixelStep]] = {
    "jitter": [Jitter()],
    "hsv_jitter": ordered_steps(hue=True),
    "gray": [Gray()],
    "blur": [Blur()],
    "solarize": [Solarize()],
}
_TO_GRAY = np.array([LUMA] * 3)
_TO_YIQ = np.array([LUMA, [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)


@dataclass(kw_only=True)
class Color:
    """The colour steps of a batch, in the order in which they run. Each is one value, or an array [batch].

    Args:
        gain, offset: A pixel, on a scale of 0 to 1, becomes gain * pixel + offset. These may be [batch, 3].
        contrast: A factor about each channel's mean, or with `contrast_about_gray` about the mean grey level.
        saturation: A factor about each pixel's grey level.
        hue: A rotation in YIQ space, in turns. The step "jitter" is all of the above, and then clips.
        gray: Whether to replace the colours with their grey level.
        blur: The Gaussian's sigma in pixels; 0 for none.
        solarize: Whether to invert the values from 0.5 up.
        order: int [batch, 4]. With it, the step is "hsv_jitter", which is torchvision's: gain (0), contrast about the
            mean grey (1), saturation (2) and a hue turned in HSV (3) run in this order, and each one clips.
    """

    gain: Any = 1.0
    offset: Any = 0.0
    contrast: Any = 1.0
    contrast_about_gray: bool = False
    saturation: Any = 1.0
    hue: Any = 0.0
    gray: Any = False
    blur: Any = 0.0
    solarize: Any = False
    order: Array | None = None


def color_values(color: Color, count: int, side: int) -> dict[str, list[dict[str, Any]]]:
    """The parameters of each of COLOR_STEPS that changes any of `count` images, whose longer side is `side`."""
    found: dict[str, list[dict[str, Any]]] = {}
    if color.order is not None:
        if np.any(color.offset) or np.ndim(color.gain) > 1 or not np.all(np.sort(color.order) == np.arange(4)):
            raise ValueError("`order` must hold 0 to 3 for each image, and goes with no offset and one gain for each.")
        amounts = [np.broadcast_to(own, count) for own in (color.gain, color.contrast, color.saturation, color.hue)]
        found["hsv_jitter"] = ordered_values(np.column_stack(amounts), np.broadcast_to(color.order, (count, 4)))
    else:
        matrix, means = _matrices(color, count)
        if not np.allclose(matrix, np.eye(3, 4)) or means.any():
            found["jitter"] = [{"matrix": matrix, "means": means}]
    if np.any(color.gray):
        found["gray"] = [{"on": np.asarray(color.gray, bool)}]
    if np.any(color.blur):
        found["blur"] = [{"sigma": np.clip(color.blur, 0, side)}]
    if np.any(color.solarize):
        found["solarize"] = [{"on": np.asarray(color.solarize, bool)}]
    return found


def _matrices(color: Color, count: int) -> tuple[Array, Array]:
    """The jitter as one affine map: [count, 3, 4] on the pixel, plus [count, 3, 3] on the image's mean."""

    def column(value: object, width: int = 1) -> Array:
        values = np.asarray(value, float)
        return np.broadcast_to(values[:, None] if values.ndim == 1 else values, (count, width))[..., None]

    identity = np.eye(3)
    lit = np.concatenate([identity * column(color.gain, 3), 255 * column(color.offset, 3)], axis=2)
    contrast, saturation, angle = column(color.contrast), column(color.saturation), 2 * np.pi * column(color.hue)
    centre = (1 - contrast) * ((_TO_GRAY if color.contrast_about_gray else identity) @ lit)
    turn = np.diag([1, 0, 0]) + np.cos(angle) * np.diag([0, 1, 1]) + np.sin(angle) * [[0, 0, 0], [0, 0, 1], [0, -1, 0]]
    tint = _FROM_YIQ @ turn @ _TO_YIQ @ (saturation * identity + (1 - saturation) * _TO_GRAY)
    matrix, means = tint @ (contrast * lit), tint @ centre
    matrix[..., 3] += means[..., 3]
    return matrix, means[..., :3]
