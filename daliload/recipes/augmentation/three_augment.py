"""DeiT III's 3-Augment."""

from collections.abc import Sequence

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.convolve import Convolve
from daliload.pixels.steps.enhance import BRIGHTNESS, SATURATION, Enhance
from daliload.pixels.steps.tones import Tones
from daliload.recipes.augmentation.base import Drawn

_RADII = (0.1, 2.0)
_REACH = 6  # of Pillow's blur at the largest radius
_PASSES = 3


class ThreeAugment:
    """Exactly one of grey, solarising and a blur."""

    steps: Sequence[PixelStep] = (Enhance(), Tones(), Convolve(_REACH, reflect=False))

    def draw(self, random: Random) -> Drawn:
        gray, solarized, blurred = random.integers("policy operation", 3) == np.arange(3)[:, None]
        return [
            {"kind": np.where(gray, SATURATION, BRIGHTNESS), "factor": np.where(gray, 0, 1)},
            {"threshold": np.where(solarized, 128, 256)},
            {"weights": pillow_blur(blurred * random.uniform("policy magnitude", *_RADII))},
        ]


def pillow_blur(radii: Array) -> Array:
    """[batch, 7], from the centre outwards: three passes of a box whose ends count in part, with this deviation."""
    variance = radii[:, None] ** 2 / _PASSES
    whole = np.floor((np.sqrt(12 * variance + 1) - 1) / 2)
    part = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) ** 2))
    boxes = (whole + 1 + part - np.abs(np.arange(-2, 3))).clip(0, 1)
    boxes /= boxes.sum(axis=1, keepdims=True)
    return np.array([np.convolve(np.convolve(box, box), box)[_REACH:] for box in boxes])
