"""The steps that work in HSV."""

from typing import Any

import numpy as np
from numpy import float32

from daliload.base.arrays import Array, subkernel
from daliload.pixels.step import KernelStep
from daliload.pixels.steps.enhance import clipped
from daliload.pixels.team import channel, each, flat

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
            sixths = _sixths(r, g, b, value, chroma)
            hue = np.floor((sixths + float32(6) if sixths < 0 else sixths) * _SIXTH + _SLACK) + shift
            sixths = (hue - float32(256) if hue >= float32(256) else hue) / _SIXTH
            chroma = value * np.floor(float32(255) * chroma / max(value, float32(1)) + _SLACK) / float32(255)
            red[i] = _level(value, chroma, sixths + _RED)
            green[i] = _level(value, chroma, sixths + _GREEN)
            blue[i] = _level(value, chroma, sixths + _BLUE)


@subkernel
def _sixths(r: Any, g: Any, b: Any, value: Any, chroma: Any) -> Any:
    """The hue, from -1 to 5."""
    unless_red = b - r + float32(2) * chroma if g == value else r - g + float32(4) * chroma
    return (g - b if r == value else unless_red) / max(chroma, float32(1))


@subkernel
def _level(value: Any, chroma: Any, phase: Any) -> Any:
    phase = phase - float32(6) if phase >= float32(6) else phase
    return np.rint(value - chroma * min(max(min(phase, float32(4) - phase), float32(0)), float32(1)))


class Photometric(KernelStep):
    """mmsegmentation's distortion: `offset`, `gain_before`, HSV's `saturation`, `hue` of 180 steps, and `gain_after`.

    Each result is clipped, and cut to a whole level.
    """

    parameters = {"offset": 0.0, "gain_before": 1.0, "saturation": 1.0, "hue": 0, "gain_after": 1.0}
    selective = whole_levels = True

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        levels, red, green, blue = flat(planes), channel(planes, 0), channel(planes, 1), channel(planes, 2)
        offset, before, gain, shift, after = values[0], values[1], values[2], values[3], values[4]
        if offset != 0 or before != 1:
            for i in each(len(levels)):
                levels[i] = _whole(_whole(levels[i] + offset) * before)
        if gain != 1 or shift != 0:
            for i in each(len(red)):
                r, g, b = red[i], green[i], blue[i]
                value = max(max(r, g), b)
                chroma = value - min(min(r, g), b)
                hue = np.rint(_sixths(r, g, b, value, chroma) * float32(30)) + shift
                sixths = (hue - np.floor(hue / float32(180)) * float32(180)) / float32(30)
                saturation = _whole(np.rint(float32(255) * chroma / max(value, float32(1))) * gain)
                chroma = value * saturation / float32(255)
                red[i] = _level(value, chroma, sixths + float32(5))
                green[i] = _level(value, chroma, sixths + float32(3))
                blue[i] = _level(value, chroma, sixths + float32(1))
        if after != 1:
            for i in each(len(levels)):
                levels[i] = _whole(levels[i] * after)


@subkernel
def _whole(level: Any) -> Any:
    return np.floor(clipped(level))
