"""A symmetric filter down the columns and along the rows."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array, inner_loop, subkernel
from daliload.pixels.step import KernelStep
from daliload.pixels.team import channel, columns, each, flat, rows


class Convolve(KernelStep):
    """`weights` run from the centre outwards. Borders `reflect` about their last pixel, or else repeat it."""

    selective = whole_levels = True

    def __init__(self, radius: int, *, reflect: bool) -> None:
        self.parameters = {"reflect": reflect, "weights": np.eye(1, radius + 1)[0]}

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        convolve(planes, values[1:], values[1:], values[0] != 0)
        levels = flat(planes)
        for i in each(len(levels)):
            levels[i] = np.rint(levels[i])


class ConvolveAxes(KernelStep):
    """As `Convolve`, with other weights `down` than `across`. Borders reflect, and the result is not rounded."""

    selective = True

    def __init__(self, radius_down: int, radius_across: int) -> None:
        self.parameters = {
            "radius_down": radius_down,
            "down": np.eye(1, radius_down + 1)[0],
            "across": np.eye(1, radius_across + 1)[0],
        }

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        middle = int(values[0]) + 2
        convolve(planes, values[1:middle], values[middle:], True)


@subkernel
def _inside(i: int, size: int, reflect: bool) -> int:
    if 0 <= i < size:
        return i
    if not reflect:
        return min(max(i, 0), size - 1)
    if -size < i < 2 * size - 1:
        return -i if i < 0 else 2 * size - 2 - i
    period = max(2 * size - 2, 1)
    return min(abs(i) % period, period - abs(i) % period)


@subkernel
def _place(centre: int, distance: int, stride: int, size: int, reflect: bool) -> Any:
    """Where a tap begins: so many rows from row `centre`, or without a `stride` so many pixels along a padded row."""
    # Unsigned indices spare Numba the test for negative ones, which keeps it from using vectors.
    if stride:
        return np.uint64(_inside(centre + distance, size, reflect) * stride)
    return np.uint64(centre + (1 if distance > 0 else -1) * _inside(abs(distance), size, reflect))


@inner_loop
def _weight(weights: Array, distance: int) -> Any:
    return weights[distance] if distance < len(weights) else np.float32(0)


@inner_loop
def _filter_row(
    out: Array, to: int, width: int, source: Array, centre: int, stride: int, size: int, weights: Array, reflect: bool
) -> None:
    """`width` outputs from number `to` on. Four pairs of taps are added at a time."""
    first, middle, own = np.uint64(to), _place(centre, 0, stride, size, reflect), weights[0]
    for x in columns(np.uint64(width)):
        out[first + x] = own * source[middle + x]
    for k in range(1, len(weights), 4):
        a0, b0 = _place(centre, -k, stride, size, reflect), _place(centre, k, stride, size, reflect)
        a1, b1 = _place(centre, -k - 1, stride, size, reflect), _place(centre, k + 1, stride, size, reflect)
        a2, b2 = _place(centre, -k - 2, stride, size, reflect), _place(centre, k + 2, stride, size, reflect)
        a3, b3 = _place(centre, -k - 3, stride, size, reflect), _place(centre, k + 3, stride, size, reflect)
        w0, w1, w2, w3 = weights[k], _weight(weights, k + 1), _weight(weights, k + 2), _weight(weights, k + 3)
        for x in columns(np.uint64(width)):
            near = w0 * (source[a0 + x] + source[b0 + x]) + w1 * (source[a1 + x] + source[b1 + x])
            far = w2 * (source[a2 + x] + source[b2 + x]) + w3 * (source[a3 + x] + source[b3 + x])
            out[first + x] += near + far


@subkernel
def convolve(planes: Array, down: Array, across: Array, reflect: bool) -> None:
    height, width = planes.shape[1], planes.shape[2]
    # Further out, the padding would only repeat itself.
    margin = min((len(across) + 2) // 4 * 4, width - 1)
    span = width + 2 * margin
    padded = np.empty(height * span, np.float32)
    for c in range(3):
        plane = channel(planes, c)
        for y in rows(height):
            _filter_row(padded, y * span + margin, width, plane, y, width, height, down, reflect)
        for y in rows(height):
            start = y * span + margin
            for k in columns(margin):
                padded[start - k - 1] = padded[start + _inside(-k - 1, width, reflect)]
                padded[start + width + k] = padded[start + _inside(width + k, width, reflect)]
        for y in rows(height):
            _filter_row(plane, y * width, width, padded, y * span + margin, 0, width, across, reflect)
