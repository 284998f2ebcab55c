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
    if not reflect:
        return min(max(i, 0), size - 1)
    period = max(2 * size - 2, 1)
    i = abs(i) % period
    return min(i, period - i)


@subkernel
def _add_pair(out: Array, first: Array, second: Array, weight: float) -> None:
    for i in range(len(out)):
        out[i] += weight * (first[i] + second[i])


@subkernel
def convolve(planes: Array, weights: Array, reflect: bool) -> None:
    height, width, radius = planes.shape[1], planes.shape[2], len(weights) - 1
    paired = weights.copy()
    paired[0] /= 2  # The centre is added twice.
    # Rows with their borders lie end to end, so that each tap is one long loop.
    span = width + 2 * radius
    padded, across = np.empty(height * span + 2 * radius, np.float32), np.empty(height * span, np.float32)
    for c in range(3):
        padded[height * span :] = 0
        for y in range(height):
            row, target = planes[c, y], padded[y * span + radius :]
            for x in range(width):
                target[x] = row[x]
            for k in range(1, radius + 1):
                padded[y * span + radius - k] = row[_inside(-k, width, reflect)]
                target[width - 1 + k] = row[_inside(width - 1 + k, width, reflect)]
        across[:] = 0
        for k in range(radius + 1):
            _add_pair(across, padded[radius - k :], padded[radius + k :], paired[k])
        for y in range(height):
            row = planes[c, y]
            row[:] = 0
            for k in range(radius + 1):
                above, below = _inside(y - k, height, reflect) * span, _inside(y + k, height, reflect) * span
                _add_pair(row, across[above:], across[below:], paired[k])
