"""Rotating, shearing and shifting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.base.arrays import Array, subkernel
from daliload.pixels.step import TRUNCATION, PixelStep, StepInputs

_FINER = 3


class Warp(PixelStep):
    """`matrix` maps the centre (x, y, 1) of an output pixel into the image. Beyond its edge lies `fill`."""

    selective = whole_levels = True

    def __init__(self, interpolation: str, fill: Sequence[int]) -> None:
        self.interpolation = interpolation
        cubic = interpolation not in ("nearest", "bilinear")
        self.parameters = {"matrix": np.eye(2, 3), "fill": np.array(fill, float), "cubic": cubic}

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        image, matrix = fn.cast(image, dtype=dali.FLOAT), inputs["matrix"]
        nearest = fn.warp_affine(image, matrix=matrix, interp_type=dali.INTERP_NN, fill_value=-1)
        if self.interpolation == "nearest":
            warped = nearest
        elif self.parameters["cubic"]:
            # DALI's warp has no cubic filter. So that one makes a finer image, within which a linear one will do.
            finer = inputs.derived(lambda values: _FINER * values["matrix"])
            size = inputs.derived(lambda values: values["size"].astype(float))
            warped = fn.warp_affine(_refined(image, inputs), matrix=finer, size=size)
        else:
            warped = fn.warp_affine(image, matrix=matrix)
        fill = inputs.derived(lambda values: values["fill"][:, None, None])
        return fn.cast((warped + TRUNCATION) * (nearest >= 0) + fill * (nearest < 0), dtype=dali.UINT8)

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        source, height, width, cubic = planes.copy(), planes.shape[1], planes.shape[2], values[9] != 0
        for y in range(height):
            for x in range(width):
                across = values[0] * (x + 0.5) + values[1] * (y + 0.5) + values[2]
                down = values[3] * (x + 0.5) + values[4] * (y + 0.5) + values[5]
                if not (0 <= across < width and 0 <= down < height):
                    for c in range(3):
                        planes[c, y, x] = values[6 + c]
                    continue
                (x0, x1, x2, x3), (u0, u1, u2, u3) = _taps(across - 0.5, width, cubic)
                rows, weights = _taps(down - 0.5, height, cubic)
                for c in range(3):
                    total = np.float32(1e-3)  # keeps a whole number whole when it is truncated
                    for k in range(4):
                        row = rows[k]
                        total += weights[k] * (
                            (u0 * source[c, row, x0] + u1 * source[c, row, x1])
                            + (u2 * source[c, row, x2] + u3 * source[c, row, x3])
                        )
                    planes[c, y, x] = np.floor(min(max(total, np.float32(0)), np.float32(255)))


def _cubic(t: Any) -> Any:
    """The weights of four pixels, for a point `t` beyond the second. Pillow's warps use Keys' filter with a = -1."""
    rest = np.float32(1) - t
    return -t * rest * rest, rest + t * rest * rest, t + t * t * rest, -t * t * rest


_compiled_cubic = subkernel(_cubic)


@subkernel
def _taps(at: float, size: int, cubic: bool) -> Any:
    first, zero, last = int(np.floor(at)), np.float32(0), size - 1
    t = np.float32(at - first)
    places = (max(first - 1, 0), max(first, 0), min(first + 1, last), min(first + 2, last))
    unsigned = np.uint64(places[0]), np.uint64(places[1]), np.uint64(places[2]), np.uint64(places[3])
    return unsigned, _compiled_cubic(t) if cubic else (zero, np.float32(1) - t, t, zero)


def _refined(image: Any, inputs: StepInputs) -> Any:
    """Enlarged with the cubic filter: its pixels are repeated, and then filtered with what the repeating has left."""
    weights = np.array(_cubic(np.arange(_FINER) / _FINER))[::-1].ravel()[1:]
    taps = np.polydiv(weights, np.ones(_FINER))[0]
    size = inputs.derived(lambda values: values["size"] * float(_FINER))
    image = fn.resize(image, size=size, interp_type=dali.INTERP_NN, antialias=False)
    across = inputs.derived(lambda values: np.tile(taps, (len(values["size"]), 1, 1)))
    down = inputs.derived(lambda values: np.tile(taps[:, None], (len(values["size"]), 1, 1)))
    return fn.filter(fn.filter(image, across, border="clamp"), down, border="clamp")
