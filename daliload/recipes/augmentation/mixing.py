"""Mixup and CutMix, as in timm's `pair` mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.mix import Mix
from daliload.recipes.augmentation.base import Drawn


class Mixing:
    """One draw for a group of two rows, applied both ways. `mixup` and `cutmix` are Beta's alpha; 0 turns one off."""

    steps: Sequence[PixelStep] = (Mix(),)

    def __init__(
        self, mixup: float, cutmix: float, probability: float, switch: float, size: int | Sequence[int]
    ) -> None:
        self._mixup, self._cutmix, self._probability, self._shape = mixup, cutmix, probability, np.broadcast_to(size, 2)
        self._switch = switch if mixup and cutmix else 1 if cutmix else 0

    def draw(self, random: Random) -> Drawn:
        pair = random.group
        mixed, cuts = pair.chance("mix", self._probability), pair.chance("mix switch", self._switch)
        shares = mixed * pair.beta("mix share", np.where(cuts, self._cutmix, self._mixup))
        sides = (self._shape * np.sqrt(shares)[:, None]).astype(np.int64) * cuts[:, None]
        start = pair.integers("mix place", self._shape, (2,)) - sides // 2
        low, high = start.clip(0, self._shape), (start + sides).clip(0, self._shape)
        return [{"partner": 1 - 2 * random.places, "share": shares * ~cuts, "box": np.column_stack([low, high - low])}]

    def shares(self, drawn: dict[str, Any]) -> Array:
        """float32 [batch]: how much of each image is its partner's."""
        return (drawn["share"] + drawn["box"][:, 2:].prod(axis=1) / self._shape.prod()).astype(np.float32)
