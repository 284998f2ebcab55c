"""torchvision's colour jitter, whose order differs between images, as a fixed list of steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.enhance import BRIGHTNESS, CONTRAST, SATURATION, Enhance
from daliload.pixels.steps.hue import Hue
from daliload.recipes.augmentation.base import Drawn

_KINDS = np.array([BRIGHTNESS, CONTRAST, SATURATION])


class ColorJitter:
    """torchvision's. Put its `steps` in a view, and what it draws in that view's `Crops`.

    `strength` is one number for brightness, contrast and saturation; or those three, and optionally the hue's.
    """

    def __init__(self, strength: Any) -> None:
        given = list(strength) if isinstance(strength, list | tuple) else [strength] * 3
        numbers = len(given) in (3, 4) and all(type(one) in (int, float) and 0 <= one < np.inf for one in given)
        if not numbers or sum(given[3:]) > 0.5:
            raise ValueError(
                "A jitter's strength must be a number of 0 or more, or one each for brightness, contrast, saturation "
                f"and optionally hue (at most 0.5), not {strength!r}."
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


def ordered_steps(*, hue: bool) -> list[PixelStep]:
    """Up to three enhancements come before the hue, and the others after it."""
    three: list[PixelStep] = [Enhance()] * 3
    return [*three, Hue(), *three] if hue else three


def ordered_values(amounts: Array, order: Array) -> list[dict[str, Any]]:
    """Both are [batch, 4], for brightness, contrast, saturation and hue; or [batch, 3], without a hue."""
    which = order[order < 3].reshape(-1, 3)
    factors, before = np.take_along_axis(amounts, which, axis=1), (order < 3).cumprod(axis=1)[:, :3] > 0

    def enhancements(chosen: Array) -> list[dict[str, Any]]:
        chosen = chosen & (factors != 1)
        kinds, own = np.where(chosen, _KINDS[which], BRIGHTNESS), np.where(chosen, factors, 1)
        return [{"kind": kinds[:, slot], "factor": own[:, slot]} for slot in range(3)]

    if order.shape[1] == 3:
        return enhancements(before)
    return [*enhancements(before), {"shift": (255 * amounts[:, 3]).astype(int) % 256}, *enhancements(~before)]
