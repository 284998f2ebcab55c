"""Vertical flips. A crop makes the horizontal ones itself."""

from collections.abc import Sequence

from daliload.base.draws import Random
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.warp import FlipVertically
from daliload.recipes.augmentation.base import Drawn


class VerticalFlip:
    steps: Sequence[PixelStep] = (FlipVertically(),)

    def __init__(self, probability: float) -> None:
        self._probability = probability

    def draw(self, random: Random) -> Drawn:
        return [{"on": random.chance("vertical flip", self._probability)}]
