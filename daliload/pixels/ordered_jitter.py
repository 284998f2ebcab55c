"""torchvision's colour jitter, whose order differs between images, as a fixed list of steps."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.enhance import BRIGHTNESS, CONTRAST, SATURATION, Enhance
from daliload.pixels.steps.hue import Hue

_KINDS = np.array([BRIGHTNESS, CONTRAST, SATURATION])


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
