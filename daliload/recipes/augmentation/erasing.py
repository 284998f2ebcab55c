"""timm's random erasing."""

from collections.abc import Sequence

import numpy as np

from daliload.base.draws import Random
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.erase import Erase
from daliload.recipes.augmentation.base import Drawn

MODES = ("pixel", "rand", "const")
_AREA, _RATIO, _TRIES = (0.02, 1 / 3), 0.3, 10


class Erasing:
    def __init__(self, probability: float, mode: str, size: int | Sequence[int]) -> None:
        self._probability, self._mode, self._shape = probability, mode, np.broadcast_to(size, 2)
        self.steps: Sequence[PixelStep] = [Erase(noise=mode == "pixel")]

    def draw(self, random: Random) -> Drawn:
        areas = random.uniform("erase area", *_AREA, (_TRIES,)) * self._shape.prod()
        ratios = _RATIO ** random.uniform("erase ratio", -1, 1, (_TRIES,))
        tries = np.rint(np.sqrt(np.stack([areas * ratios, areas / ratios], axis=2))).astype(np.int64)
        fits = (tries < self._shape).all(axis=2)
        extents = tries[np.arange(len(tries)), fits.argmax(axis=1)]
        corners = random.integers("erase place", self._shape - extents + 1, (2,))
        chosen = (random.chance("erase", self._probability) & fits.any(axis=1))[:, None]
        values = {"box": chosen * np.column_stack([corners, extents])}
        if self._mode == "pixel":
            values["seed"] = chosen * random.integers("erase noise", 2**24, (2,))
        elif self._mode == "rand":
            values["fill"] = chosen * random.normal("erase noise", (3,))
        return [values]
