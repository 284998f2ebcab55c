"""The steps that move pixels: rotating, shearing, shifting and mirroring."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daliload.base.arrays import Array, subkernel
from daliload.pixels.step import KernelStep
from daliload.pixels.steps.enhance import clipped
from daliload.pixels.team import columns, each, flat, rows

NEAREST, LINEAR, CUBIC = range(3)
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_CONSTANT, _EDGE, _REFLECT = range(3)


class Warp(KernelStep):
    """`matrix` maps the centre (x, y, 1) of an output pixel into the image. Beyond its edge lies `fill`."""

    selective = whole_levels = True

    def __init__(self, interpolation: str, fill: Sequence[int]) -> None:
        order = {"nearest": NEAREST, "bilinear": LINEAR}.get(interpolation, CUBIC)
        self.parameters = {"matrix": np.eye(2, 3), "fill": np.array(fill, float), "filter": order}

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        height, width, order = planes.shape[1], planes.shape[2], int(values[9])
        levels, source = flat(planes), np.empty(planes.size, np.float32)
        for i in each(len(source)):
            source[i] = levels[i]
        for y in rows(height):
            for x in columns(width):
                across = values[0] * (x + 0.5) + values[1] * (y + 0.5) + values[2]
                down = values[3] * (x + 0.5) + values[4] * (y + 0.5) + values[5]
                if not (0 <= across < width and 0 <= down < height):
                    for c in range(3):
                        planes[c, y, x] = values[6 + c]
                    continue
                left, top = int(np.floor(across - 0.5)), int(np.floor(down - 0.5))
                s, t = np.float32(across - 0.5 - left), np.float32(down - 0.5 - top)
                if order == NEAREST:
                    nearest = _held(top + int(t >= 0.5), height) * np.uint64(width) + _held(left + int(s >= 0.5), width)
                    for c in range(3):
                        planes[c, y, x] = source[np.uint64(c * height * width) + nearest]
                    continue
                x0, x1 = _held(left - 1, width), _held(left, width)
                x2, x3 = _held(left + 1, width), _held(left + 2, width)
                u0, u1, u2, u3 = _weight(0, s, order), _weight(1, s, order), _weight(2, s, order), _weight(3, s, order)
                for c in range(3):
                    total = np.float32(1e-3)  # keeps a whole number whole when it is truncated
                    for k in range(4):
                        row = (np.uint64(c * height) + _held(top - 1 + k, height)) * np.uint64(width)
                        near = u0 * source[row + x0] + u1 * source[row + x1]
                        total += _weight(k, t, order) * (near + (u2 * source[row + x2] + u3 * source[row + x3]))
                    planes[c, y, x] = np.floor(clipped(total))


@subkernel
def _held(place: int, size: int) -> Any:
    return np.uint64(min(max(place, 0), size - 1))


@subkernel
def _weight(k: int, t: Any, order: int) -> Any:
    """Of pixel `k` of four, for a point `t` beyond the second. Pillow's warps use Keys' filter with a = -1."""
    rest, bend = np.float32(1) - t, np.float32(order == CUBIC)
    if k == 0:
        return bend * (-t * rest * rest)
    if k == 1:
        return rest + bend * (t * rest * rest)
    if k == 2:
        return t + bend * (t * t * rest)
    return bend * (-t * t * rest)


class FlipVertically(KernelStep):
    """Where `on`, the image is mirrored top to bottom."""

    parameters = {"on": False}
    selective = whole_levels = True

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        height = planes.shape[1]
        for c in range(3):
            for y in rows(height // 2):
                for x in columns(planes.shape[2]):
                    upper = planes[c, y, x]
                    planes[c, y, x] = planes[c, height - 1 - y, x]
                    planes[c, height - 1 - y, x] = upper


class FlipHorizontally(KernelStep):
    """Where `on`, the image is mirrored left to right. Before any other step, `Crops.flip` does that for nothing."""

    parameters = {"on": False}
    selective = True

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        width = planes.shape[2]
        for c in range(3):
            for y in rows(planes.shape[1]):
                for x in columns(width // 2):
                    left = planes[c, y, x]
                    planes[c, y, x] = planes[c, y, width - 1 - x]
                    planes[c, y, width - 1 - x] = left


class Pad(KernelStep):
    """The image loses its last `cut` rows and columns, is padded as by `np.pad`, and is shown from `corner` on."""

    selective = True

    def __init__(self, mode: str, fill: Sequence[float]) -> None:
        self.parameters = {
            "corner": np.zeros(2, int),
            "cut": np.zeros(2, int),
            "fill": np.array(fill, float),
            "mode": PADDING_MODES.index(mode),
        }

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        height, width, mode = planes.shape[1], planes.shape[2], int(values[7])
        levels, source = flat(planes), np.empty(planes.size, np.float32)
        for i in each(len(source)):
            source[i] = levels[i]
        for y in rows(height):
            down = _unpadded(y + int(values[0]), height - int(values[2]), mode)
            for x in columns(width):
                across = _unpadded(x + int(values[1]), width - int(values[3]), mode)
                for c in range(3):
                    if down < 0 or across < 0:
                        planes[c, y, x] = values[4 + c]
                    else:
                        planes[c, y, x] = source[(c * height + down) * width + across]


@subkernel
def _unpadded(place: int, size: int, mode: int) -> int:
    """The pixel that padding repeats at this place, or -1 for the fill."""
    if 0 <= place < size:
        return place
    if mode == _CONSTANT:
        return -1
    if mode == _EDGE:
        return min(max(place, 0), size - 1)
    if mode == _REFLECT:
        period = max(2 * size - 2, 1)
        return min(abs(place) % period, period - abs(place) % period)
    mirrored = max(place, -1 - place) % (2 * size)
    return min(mirrored, 2 * size - 1 - mirrored)
