"""A symmetric filter down the columns and along the rows."""

from typing import Any

import numpy as np
from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.base.arrays import Array, subkernel
from daliload.pixels.step import PixelStep, StepInputs, Values


class Convolve(PixelStep):
    """`weights` run from the centre outwards. Borders `reflect` about their last pixel, or else repeat it."""

    selective = whole_levels = True

    def __init__(self, radius: int, *, reflect: bool) -> None:
        self.parameters = {"reflect": reflect, "weights": np.eye(1, radius + 1)[0]}

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        def taps(values: Values) -> Array:
            return np.concatenate([values["weights"][:, :0:-1], values["weights"]], axis=1)

        border = "reflect_101" if self.parameters["reflect"] else "clamp"
        image = fn.filter(image, inputs.derived(lambda values: taps(values)[:, None]), border=border, dtype=dali.FLOAT)
        image = fn.filter(image, inputs.derived(lambda values: taps(values)[..., None]), border=border)
        return fn.cast(image, dtype=dali.UINT8)

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        convolve(planes, values[1:], values[0] != 0)
        flat = planes.reshape(planes.size)
        for i in range(len(flat)):
            flat[i] = np.rint(flat[i])


@subkernel
def _inside(i: int, size: int, reflect: bool) -> int:
    if 0 <= i < size:
        return i
    if not reflect:
        return min(max(i, 0), size - 1)
    if -size < i < 2 * size - 1:
        return -i if i < 0 else 2 * size - 2 - i
    period = max(2 * size - 2, 1)
    i = abs(i) % period
    return min(i, period - i)


@subkernel
def _add_pairs(out: Array, to: int, source: Array, places: Array, weights: Array, first: int, count: int) -> None:
    """Add four pairs of taps, from number `first` on, to `count` outputs. `places` [taps, 2] says where each starts."""
    u = np.uint64  # Unsigned indices spare Numba the test for negative ones, which keeps it from using vectors.
    a0, a1, a2, a3 = u(places[first, 0]), u(places[first + 1, 0]), u(places[first + 2, 0]), u(places[first + 3, 0])
    b0, b1, b2, b3 = u(places[first, 1]), u(places[first + 1, 1]), u(places[first + 2, 1]), u(places[first + 3, 1])
    w0, w1, w2, w3 = weights[first], weights[first + 1], weights[first + 2], weights[first + 3]
    for x in range(u(count)):
        near = w0 * (source[a0 + x] + source[b0 + x]) + w1 * (source[a1 + x] + source[b1 + x])
        far = w2 * (source[a2 + x] + source[b2 + x]) + w3 * (source[a3 + x] + source[b3 + x])
        out[u(to) + x] += near + far


@subkernel
def _scale(out: Array, to: int, source: Array, at: int, weight: float, count: int) -> None:
    for x in range(np.uint64(count)):
        out[np.uint64(to) + x] = weight * source[np.uint64(at) + x]


@subkernel
def convolve(planes: Array, weights: Array, reflect: bool) -> None:
    height, width, radius = planes.shape[1], planes.shape[2], (len(weights) + 2) // 4 * 4
    outer, flat = np.zeros(radius, np.float32), planes.reshape(planes.size)
    for k in range(1, len(weights)):
        outer[k - 1] = weights[k]
    span, places = width + 2 * radius, np.empty((radius, 2), np.int64)
    padded = np.empty(height * span, np.float32)
    for c in range(3):
        for y in range(height):
            start = y * span + radius
            for k in range(radius):
                places[k, 0] = (c * height + _inside(y - k - 1, height, reflect)) * width
                places[k, 1] = (c * height + _inside(y + k + 1, height, reflect)) * width
            _scale(padded, start, flat, (c * height + y) * width, weights[0], width)
            for first in range(0, radius, 4):
                _add_pairs(padded, start, flat, places, outer, first, width)
            for k in range(1, radius + 1):
                padded[start - k] = padded[start + _inside(-k, width, reflect)]
                padded[start + width - 1 + k] = padded[start + _inside(width - 1 + k, width, reflect)]
        for y in range(height):
            start = y * span + radius
            for k in range(radius):
                places[k, 0], places[k, 1] = start - k - 1, start + k + 1
            _scale(flat, (c * height + y) * width, padded, start, weights[0], width)
            for first in range(0, radius, 4):
                _add_pairs(flat, (c * height + y) * width, padded, places, outer, first, width)
