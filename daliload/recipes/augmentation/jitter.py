"""torchvision's colour jitter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daliload.base.draws import Random
from daliload.pixels.ordered_jitter import ordered_steps, ordered_values
from daliload.pixels.step import PixelStep
from daliload.recipes.augmentation.base import Drawn


class ColorJitter:
    """`strength` is one number for brightness, contrast and saturation; or those three, and optionally the hue's."""

    def __init__(self, setting: str, strength: Any) -> None:
        given = list(strength) if isinstance(strength, list | tuple) else [strength] * 3
        numbers = len(given) in (3, 4) and all(type(one) in (int, float) and 0 <= one < np.inf for one in given)
        if not numbers or sum(given[3:]) > 0.5:
            raise ValueError(
                f"{setting} must be a number of 0 or more, or one each for brightness, contrast, saturation and "
                f"optionally hue (at most 0.5), not {strength!r}."
            )
        self._strengths = np.array(given if any(given[3:]) else given[:3], float)
        self.steps: Sequence[PixelStep] = ordered_steps(hue=len(self._strengths) == 4)

    def draw(self, random: Random, purpose: str = "jitter", chosen: Any = True) -> Drawn:
        """The rows that are not `chosen` stay as they are."""
        count = len(self._strengths)
        unchanged, lowest = np.array([1, 1, 1, 0][:count]), np.array([0, 0, 0, -1][:count])
        low, high = np.maximum(unchanged - self._strengths, lowest), unchanged + self._strengths
        amounts = np.where(np.reshape(chosen, (-1, 1)), random.uniform(purpose, low, high, (count,)), unchanged)
        return ordered_values(amounts, random.permutation(f"{purpose} order", count))
