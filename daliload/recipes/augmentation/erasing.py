"""Random erasing, as timm and torchvision draw it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.erase import Erase
from daliload.recipes.augmentation.base import Drawn

MODES = ("pixel", "rand", "const")
_TRIES = 10


class Erasing:
    """From `counts[0]` to `counts[1]` boxes share the `area`. `ratio` is a box's height over its width."""

    def __init__(
        self,
        probability: float,
        mode: str,
        size: int | Sequence[int],
        *,
        area: Sequence[float] = (0.02, 1 / 3),
        ratio: Sequence[float] = (0.3, 1 / 0.3),
        counts: Sequence[int] = (1, 1),
    ) -> None:
        self.mode = mode
        self.fill = np.zeros(3)  # for "const", in normalised values
        self._probability = probability
        self._shape = np.broadcast_to(size, 2)
        self._area = area
        self._ratio = ratio
        self._counts = counts
        self.steps: Sequence[PixelStep] = [Erase(noise=mode == "pixel")] * counts[1]

    def draw(self, random: Random) -> Drawn:
        fewest, most = self._counts
        counts = fewest + random.integers("erase count", most - fewest + 1)
        erased = random.chance("erase", self._probability)
        purposes = ["erase", *(f"erase {number}" for number in range(1, most))]
        return [
            self._one_box(random, purpose, counts, erased & (number < counts))
            for number, purpose in enumerate(purposes)
        ]

    def _one_box(self, random: Random, purpose: str, counts: Array, wanted: Array) -> dict[str, Any]:
        shares = random.uniform(f"{purpose} area", self._area[0], self._area[1], (_TRIES,))
        areas = shares * self._shape.prod() / counts[:, None]
        ratios = np.exp(random.uniform(f"{purpose} ratio", np.log(self._ratio[1]), np.log(self._ratio[0]), (_TRIES,)))
        tries = np.rint(np.sqrt(np.stack([areas * ratios, areas / ratios], axis=2))).astype(np.int64)
        fits = (tries < self._shape).all(axis=2)
        extents = tries[np.arange(len(tries)), fits.argmax(axis=1)]
        corners = random.integers(f"{purpose} place", self._shape - extents + 1, (2,))

        chosen = (wanted & fits.any(axis=1))[:, None]
        values = {"box": chosen * np.column_stack([corners, extents])}
        if self.mode == "pixel":
            values["seed"] = chosen * random.integers(f"{purpose} noise", 2**24, (2,))
        elif self.mode == "rand":
            values["fill"] = chosen * random.normal(f"{purpose} noise", (3,))
        elif self.fill.any():
            values["fill"] = chosen * self.fill
        return values
