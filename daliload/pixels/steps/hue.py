"""Turns the hue in HSV."""

from typing import Any

import numpy as np
from numpy import float32

from daliload.base.arrays import Array, subkernel
from daliload.pixels.step import KernelStep
from daliload.pixels.team import channel, each

_RED, _GREEN, _BLUE = map(float32, (5, 3, 1))  # their phases, in sixths of the circle
_SIXTH, _SLACK = float32(42.5), float32(1e-3)  # The slack keeps a whole number whole when it is truncated.


class Hue(KernelStep):
    """Hue and saturation are rounded down to 8 bits, and the hue gains `shift`, from 0 to 255."""

    parameters = {"shift": 0}
    selective = whole_levels = True

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        red, green, blue, shift = channel(planes, 0), channel(planes, 1), channel(planes, 2), values[0]
        for i in each(len(red)):
            r, g, b = red[i], green[i], blue[i]
            value = max(max(r, g), b)
            chroma = value - min(min(r, g), b)
            unless_red = b - r + float32(2) * chroma if g == value else r - g + float32(4) * chroma
            sixths = (g - b if r == value else unless_red) / max(chroma, float32(1))
            hue = np.floor((sixths + float32(6) if sixths < 0 else sixths) * _SIXTH + _SLACK) + shift
            sixths = (hue - float32(256) if hue >= float32(256) else hue) / _SIXTH
            chroma = value * np.floor(float32(255) * chroma / max(value, float32(1)) + _SLACK) / float32(255)
            red[i] = _level(value, chroma, sixths + _RED)
            green[i] = _level(value, chroma, sixths + _GREEN)
            blue[i] = _level(value, chroma, sixths + _BLUE)


@subkernel
def _level(value: Any, chroma: Any, phase: Any) -> Any:
    phase = phase - float32(6) if phase >= float32(6) else phase
    return np.rint(value - chroma * min(max(min(phase, float32(4) - phase), float32(0)), float32(1)))
