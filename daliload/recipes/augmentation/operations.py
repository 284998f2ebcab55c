"""The operations that RandAugment, AutoAugment and TrivialAugment choose from, as one slot of steps."""

from collections.abc import Mapping, Sequence

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.auto_contrast import AutoContrast
from daliload.pixels.steps.enhance import BRIGHTNESS, CONTRAST, SATURATION, Enhance
from daliload.pixels.steps.equalize import Equalize
from daliload.pixels.steps.sharpen import Sharpen
from daliload.pixels.steps.tones import Tones
from daliload.pixels.steps.warp import CUBIC, LINEAR, Warp
from daliload.recipes.augmentation.base import Drawn

# Each operation, with the amount at which it does nothing.
UNCHANGED = {
    "rotate": 0.0,  # degrees, counterclockwise
    "shear_x": 0.0,  # about the top left corner
    "shear_y": 0.0,
    "shift_x": 0.0,  # pixels
    "shift_y": 0.0,
    "bits": 8,  # These three are those of `Tones`.
    "add": 0,
    "threshold": 256,
    "auto_contrast": False,
    "equalize": False,
    "brightness": 1.0,
    "saturation": 1.0,
    "contrast": 1.0,
    "sharpness": 1.0,
}


def slot_steps(interpolation: str, fill: Sequence[int]) -> list[PixelStep]:
    return [Warp(interpolation, fill), Tones(), AutoContrast(), Equalize(), Enhance(), Sharpen()]


def unchanged(count: int) -> dict[str, Array]:
    """The amounts of a slot that does nothing to any of `count` rows."""
    return {name: np.full(count, amount) for name, amount in UNCHANGED.items()}


def slot_values(amounts: Mapping[str, Array], shape: Sequence[int]) -> Drawn:
    """The parameters of `slot_steps`, for images of this height and width. A row has at most one operation."""
    kinds = np.select([amounts["saturation"] != 1, amounts["contrast"] != 1], [SATURATION, CONTRAST], BRIGHTNESS)
    return [
        {"matrix": _matrices(amounts, shape)},
        {name: amounts[name] for name in ("bits", "add", "threshold")},
        {"on": amounts["auto_contrast"]},
        {"on": amounts["equalize"]},
        {"kind": kinds, "factor": amounts["brightness"] * amounts["saturation"] * amounts["contrast"]},
        {"factor": amounts["sharpness"]},
    ]


def either_filter(matrices: Array, linear: Array) -> Array:
    """A warp's `filter`, for interpolation="random". With its filter changed, a warp that is not wanted would run."""
    warps = (matrices != np.eye(2, 3)).any(axis=(1, 2))
    return np.where(warps & linear, LINEAR, CUBIC)


def _matrices(amounts: Mapping[str, Array], shape: Sequence[int]) -> Array:
    height, width = shape
    angles = np.radians(amounts["rotate"])
    cos, sin = np.cos(angles), np.sin(angles)
    across = [cos, amounts["shear_x"] - sin, (width * (1 - cos) + height * sin) / 2 + amounts["shift_x"]]
    down = [sin + amounts["shear_y"], cos, (height * (1 - cos) - width * sin) / 2 + amounts["shift_y"]]
    return np.array([across, down]).transpose(2, 0, 1)
