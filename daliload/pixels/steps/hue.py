"""Turns the hue in HSV."""

from typing import Any

import numpy as np
from nvidia.dali import fn, math
from nvidia.dali import types as dali

from daliload.base.arrays import Array, subkernel
from daliload.pixels.step import PixelStep, StepInputs

_PHASES = (5.0, 3.0, 1.0)  # of red, green and blue, in sixths of the circle
_SLACK = 1e-3  # keeps a whole number whole when it is truncated


class Hue(PixelStep):
    """Hue and saturation are rounded down to 8 bits, and the hue gains `shift`, from 0 to 255."""

    parameters = {"shift": 0}
    selective = whole_levels = True

    def operators(self, image: Any, inputs: StepInputs) -> Any:
        image = fn.cast(image, dtype=dali.FLOAT)
        red, green, blue = (image[:, :, c : c + 1] for c in range(3))
        value = math.max(math.max(red, green), blue)
        chroma = value - math.min(math.min(red, green), blue)
        is_red, is_green = red == value, (red < value) & (green == value)
        is_blue = (red < value) & (green < value)
        sixths = is_red * (green - blue) + is_green * (blue - red + 2 * chroma) + is_blue * (red - green + 4 * chroma)
        hue = math.floor(_wrapped(sixths / math.max(chroma, 1.0), 6.0) * 42.5 + _SLACK)
        sixths = _wrapped(hue + inputs["shift"], 256.0) / 42.5
        chroma = value * math.floor(255.0 * chroma / math.max(value, 1.0) + _SLACK) / 255.0
        phases = _wrapped(
            sixths + inputs.derived(lambda values: np.tile(_PHASES, (len(values["shift"]), 1, 1, 1))), 6.0
        )
        return fn.cast(value - chroma * math.clamp(math.min(phases, 4.0 - phases), 0.0, 1.0), dtype=dali.UINT8)

    @staticmethod
    def kernel(planes: Array, values: Array) -> None:
        flat, shift, f = planes.reshape(3, planes.shape[1] * planes.shape[2]), values[0], np.float32
        red, green, blue = flat[0], flat[1], flat[2]
        for i in range(len(red)):
            r, g, b = red[i], green[i], blue[i]
            value = max(r, g, b)
            chroma = value - min(r, g, b)
            sixths = g - b if r == value else b - r + f(2) * chroma if g == value else r - g + f(4) * chroma
            sixths /= max(chroma, f(1))
            hue = np.floor((sixths + f(6) if sixths < 0 else sixths) * f(42.5) + f(_SLACK)) + shift
            sixths = (hue - f(256) if hue >= f(256) else hue) / f(42.5)
            chroma = value * np.floor(f(255) * chroma / max(value, f(1)) + f(_SLACK)) / f(255)
            red[i] = _level(value, chroma, sixths + f(_PHASES[0]))
            green[i] = _level(value, chroma, sixths + f(_PHASES[1]))
            blue[i] = _level(value, chroma, sixths + f(_PHASES[2]))


def _wrapped(values: Any, period: float) -> Any:
    return values - period * math.floor(values / period)


@subkernel
def _level(value: Any, chroma: Any, phase: Any) -> Any:
    f = np.float32
    phase = phase - f(6) if phase >= f(6) else phase
    return np.rint(value - chroma * min(max(min(phase, f(4) - phase), f(0)), f(1)))
