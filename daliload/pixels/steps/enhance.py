"""Brightness, saturation or contrast."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array, subkernel
from daliload.pixels.step import KernelStep
from daliload.pixels.team import channel, each, team_sum

BRIGHTNESS, SATURATION, CONTRAST = range(3)
_RED, _GREEN, _BLUE = (np.float32(weight / 65536) for weight in (19595, 38470, 7471))


class Enhance(KernelStep):
    """A pixel's distance grows by `factor`: from black, its own grey or the mean grey, as `kind` (0, 1 or 2) says."""

    parameters = {"kind": BRIGHTNESS, "factor": 1.0}
    selective = whole_levels = True

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        red, green, blue = channel(planes, 0), channel(planes, 1), channel(planes, 2)
        kind, factor, total = values[0], values[1], np.int64(0)
        if kind == CONTRAST:
            for i in each(len(red)):
                total += np.int32(_gray(red[i], green[i], blue[i]))
            total = team_sum(total)
        mean, own = np.float32(np.floor(total / len(red) + 0.5)), np.float32(kind == SATURATION)
        for i in each(len(red)):
            r, g, b = red[i], green[i], blue[i]
            base = mean + own * _gray(r, g, b)
            red[i], green[i], blue[i] = blend(base, r, factor), blend(base, g, factor), blend(base, b, factor)


@subkernel
def _gray(red: Any, green: Any, blue: Any) -> Any:
    return np.floor(_RED * red + _GREEN * green + _BLUE * blue + np.float32(0.5))


@subkernel
def clipped(level: Any) -> Any:
    return min(max(level, np.float32(0)), np.float32(255))


@subkernel
def blend(base: Any, level: Any, factor: Any) -> Any:
    return np.floor(clipped(base + factor * (level - base)))
