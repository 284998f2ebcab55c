"""Crops, one resize and flips, in any order, come down to one box of the stored image."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daliload.base.arrays import Array

VERTICAL, HORIZONTAL = range(2)


@dataclass
class Placement:
    """What a batch's images show so far. Each array is [batch, 2]: down and across."""

    corner: Array  # in stored pixels
    extent: Array
    size: Array  # in the pixels of the images as they are now
    flips: Array
    unfit: dict[int, str] = field(default_factory=dict)  # the rows for which the transform itself raises, and why
    # What the step `Pad` has to do, for a crop that reaches over the edge.
    padding: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def whole(cls, sizes: Array) -> "Placement":
        return cls(np.zeros_like(sizes), sizes, sizes, np.zeros(sizes.shape, bool))

    @property
    def box(self) -> Array:
        """As `Crops` takes it: floats if a resized image was cropped, and otherwise integers."""
        return np.concatenate([self.corner, self.extent], axis=1)

    def resize(self, size: Any) -> None:
        self.size = np.broadcast_to(size, self.size.shape)

    def crop(self, start: Array, size: Any, *, resized: bool) -> None:
        size = np.broadcast_to(size, self.size.shape)
        unflipped_start = np.where(self.flips, self.size - start - size, start)
        scale = self.extent / self.size if resized else 1
        self.corner = self.corner + unflipped_start * scale
        self.extent = size * scale
        self.size = size

    def crop_for_padding(self, start: Array, size: Any, *, resized: bool) -> None:
        """Crop as near to `start` as the image allows, and leave the rest of the way to `Pad`."""
        inside = start.clip(0, np.maximum(self.size - size, 0))
        self.padding = {"corner": start - inside, "cut": np.maximum(size - self.size, 0)}
        self.crop(inside, size, resized=resized)

    def refuse(self, rows: Array, cause: str) -> None:
        self.unfit |= dict.fromkeys(rows.nonzero()[0].tolist(), cause)
