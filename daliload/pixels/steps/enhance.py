"""Brightness, saturation or contrast."""

from typing import Any

import numpy as np
from nvidia.dali import fn, math
from nvidia.dali import types as dali

from daliload.base.arrays import Array, subkernel
from daliload.pixels.step import LUMA, TRUNCATION, PixelStep, StepInputs

BRIGHTNESS, SATURATION, CONTRAST = range(3)
_RED, _GREEN, _BLUE = (np.float32(weight / 65536) for weight in (19595, 38470, 7471))


class Enhance(PixelStep):
    """A pixel's distance grows by `factor`: from black, from its own grey or from the mean grey, as `kind` says."""

    parameters = {"kind": BRIGHTNESS, "factor": 1.0}
    selective = whole_levels = True

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        def share_of(kind: int) -> Any:
            return inputs.derived(lambda values: (values["kind"] == kind) * (1 - values["factor"]))

        gray = fn.coord_transform(image, M=list(LUMA), dtype=dali.UINT8)
        mean = math.floor(fn.reductions.mean(gray) + 0.5)
        base = gray * share_of(SATURATION) + (mean * share_of(CONTRAST) + TRUNCATION)
        return fn.cast(image * inputs["factor"] + base, dtype=dali.UINT8)

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        flat, kind, factor = planes.reshape(3, planes.shape[1] * planes.shape[2]), values[0], values[1]
        red, green, blue = flat[0], flat[1], flat[2]
        total = np.int64(0)
        if kind == CONTRAST:
            for i in range(len(red)):
                total += np.int32(_gray(red[i], green[i], blue[i]))
        mean, own = np.float32(np.floor(total / len(red) + 0.5)), np.float32(kind == SATURATION)
        for i in range(len(red)):
            r, g, b = red[i], green[i], blue[i]
            base = mean + own * _gray(r, g, b)
            red[i], green[i], blue[i] = blend(base, r, factor), blend(base, g, factor), blend(base, b, factor)


@subkernel
def _gray(red: Any, green: Any, blue: Any) -> Any:
    return np.floor(_RED * red + _GREEN * green + _BLUE * blue + np.float32(0.5))


@subkernel
def blend(base: Any, level: Any, factor: Any) -> Any:
    return np.floor(min(max(base + factor * (level - base), np.float32(0)), np.float32(255)))
