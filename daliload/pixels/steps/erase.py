"""Random erasing."""

from functools import partial
from typing import Any

import numpy as np
from nvidia.dali import fn, math

from daliload.base.arrays import Array, kernel, subkernel
from daliload.base.draws import fold
from daliload.pixels.step import PixelStep, StepInputs, Values

_TO_UNIT = 2.0**-32


class Erase(PixelStep):
    """`box` (top, left, height, width) is filled with `fill`. With `noise`, N(0, 1) made from `seed` is added to it.

    Each line and each column has random words, and their product gives a pixel's. So DALI needs only arithmetic.
    """

    selective = normalized = True

    def __init__(self, *, noise: bool) -> None:
        self.parameters = {"box": np.zeros(4, int), "fill": np.zeros(3), "seed": np.zeros(2, int), "noise": noise}

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        box = box_arguments(inputs)
        image = fn.erase(image, fill_value=inputs["fill"], **box)
        if not self.parameters["noise"]:
            return image
        first, second = (_uniform(inputs, number, image.device) for number in range(2))
        noise = math.sqrt(-2.0 * math.log(first)) * math.cos(second * (2 * np.pi))
        return image + (noise - fn.erase(noise, fill_value=0.0, **box))

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        top, left = max(int(values[0]), 0), max(int(values[1]), 0)
        bottom = min(int(values[0] + values[2]), planes.shape[1])
        right = min(int(values[1] + values[3]), planes.shape[2])
        lines, columns = _words(values[7], values[8], planes.shape[1], planes.shape[2])
        for c in range(3):
            for y in range(top, bottom):
                for x in range(left, right):
                    planes[c, y, x] = values[4 + c]
                    if values[9]:
                        first = _unit(lines[0, y, c], columns[0, x])
                        angle = _unit(lines[1, y, c], columns[1, x]) * np.float32(2 * np.pi)
                        planes[c, y, x] += np.sqrt(np.float32(-2) * np.log(first)) * np.cos(angle)


def box_arguments(inputs: StepInputs) -> dict[str, Any]:
    """What `fn.erase` takes for the parameter "box"."""
    return {
        "anchor": inputs.derived(lambda values: values["box"][:, :2].astype(float)),
        "shape": inputs.derived(lambda values: values["box"][:, 2:].astype(float)),
        "axes": [0, 1],
    }


@kernel
def _words(high: float, low: float, height: int, width: int) -> tuple[Array, Array]:
    """uint32 [2, height, 3] and [2, width], all odd."""
    key, words = fold(int(high), int(low)), np.empty(6 * height + 2 * width, np.uint32)
    for i in range(len(words)):
        words[i] = fold(key, i) & 0xFFFFFFFF | 1
    return words[: 6 * height].reshape(2, height, 3), words[6 * height :].reshape(2, width)


@subkernel
def _unit(line: int, column: int) -> Any:
    return np.float32(np.uint32(line * column)) * np.float32(_TO_UNIT)


def _uniform(inputs: StepInputs, number: int, device: str) -> Any:
    """[height, width, 3], above 0 and up to 1."""

    def words(values: Values, axis: int) -> Array:
        chosen = values["box"][:, 2] > 0
        found = [_words(*seed, *values["size"][0])[axis][number] for seed in values["seed"][chosen].astype(np.float32)]
        shape = (values["size"][0, 0], 1, 3) if axis == 0 else (1, values["size"][0, 1], 1)
        out = np.ones((len(chosen), *shape), np.uint32)
        out[chosen] = np.reshape(found, (-1, *shape))
        return out

    lines, columns = (inputs.derived(partial(words, axis=axis)) for axis in range(2))
    return (lines.gpu() if device == "gpu" else lines) * columns * _TO_UNIT
