"""What the augmentations have in common."""

from collections.abc import Sequence
from typing import Any, Protocol

from daliload.base.draws import Random
from daliload.pixels.step import PixelStep

Drawn = list[dict[str, Any]]


class Augmentation(Protocol):
    @property
    def steps(self) -> Sequence[PixelStep]: ...

    def draw(self, random: Random) -> Drawn:
        """The parameters of each step."""
