"""The one crop and flip of a sample, which all its modalities share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.parallel.properties import cached_property
from daliload.pixels.views import Crops
from daliload.recipes.annotations.transform import Transform
from daliload.recipes.crops import CROP_SETTINGS, OUTSIDE, largest_square, placed, random_resized_crop, whole_image
from daliload.recipes.samples import Samples

AUGMENTERS = ("auto", "pretokenized", "random", "center", "padding", "scale_jitter", "none")
_LARGEST_CROP = 2**28  # pixels; DALI's operators hold a crop whole, with its padding


@dataclass(frozen=True, kw_only=True)
class Augmenter:
    name: str
    augment: bool
    main: str | None  # the field of the image in whose pixels the crop is given
    scale: Sequence[float]
    ratio: Sequence[float]
    jitter_scale: Sequence[float]
    flip: float
    exif_transpose: bool


class Geometry:
    """Everything is worked out on first use, so that text alone never costs an image header."""

    def __init__(self, augmenter: Augmenter, samples: Samples, random: Random) -> None:
        self._augmenter, self._samples, self._random = augmenter, samples, random
        self.pretokenized = augmenter.name == "pretokenized"

    @cached_property
    def sizes(self) -> Array:
        assert self._augmenter.main
        return self._samples.sizes(self._augmenter.main, exif_transpose=self._augmenter.exif_transpose)

    @property
    def boxes(self) -> Array:
        return self._crops[:, :4]

    @property
    def flips(self) -> Array:
        return self._crops[:, 4] != 0

    @cached_property
    def stored_crops(self) -> Array:
        """How many crops each sample has tokens for."""
        return np.array([len(table) for table in self._settings])

    @cached_property
    def choices(self) -> Array:
        """The drawn row of each sample's crop settings, and 0 where there are none."""
        if self.pretokenized and self._augmenter.augment:
            return self._random.integers("crop row", self.stored_crops)
        return np.zeros(len(self._samples), np.int64)

    def into_crop(self, corners: Array, owners: Array) -> Array:
        """Boxes [n, 4] (x0, y0, x1, y1) in the pixels of their samples, moved into the crops' frames of 0 to 1."""
        return Transform(Crops(self.boxes), 1).boxes(corners, owners, clip=False)

    @cached_property
    def _settings(self) -> Sequence[Array] | Array:
        tables = self._samples.arrays(CROP_SETTINGS)
        if isinstance(tables, np.ndarray) and tables.dtype.kind in "iu" and tables.ndim == 3 and tables.shape[2] == 5:
            return tables
        return self._samples.map(CROP_SETTINGS, _crop_table, tables)

    @cached_property
    def _crops(self) -> Array:
        """int64 [batch, 5]: top, left, height, width, flip."""
        if self.pretokenized:
            crops = np.array(
                [table[row] for table, row in zip(self._settings, self.choices.tolist(), strict=True)], np.int64
            )
            absurd = (crops[:, 2:4].min(axis=1) < 1) | (np.abs(crops).max(axis=1) > 2**20)
            absurd |= crops[:, 2] * crops[:, 3] > _LARGEST_CROP
            self._samples.reject(CROP_SETTINGS, absurd, "its crop is empty or absurd; a row is top, left, h, w, flip")
            if self._augmenter.main:
                outside = ((crops[:, :2] >= self.sizes) | (crops[:, :2] + crops[:, 2:4] <= 0)).max(axis=1)
                self._samples.reject(CROP_SETTINGS, outside, OUTSIDE)
            return crops
        augmenter, sizes, random = self._augmenter, self.sizes, self._random
        longer = sizes.max(axis=1, keepdims=True).repeat(2, axis=1)
        if augmenter.name == "random":
            boxes = random_resized_crop(sizes, random, augmenter.scale, augmenter.ratio)
        elif augmenter.name == "scale_jitter":
            sides = (
                np.rint(longer / random.uniform("scale", augmenter.jitter_scale[0], augmenter.jitter_scale[1], (1,)))
                .clip(1)
                .astype(np.int64)
            )
            boxes = placed(sizes, sides, random, "crop")
        elif augmenter.name == "center":
            boxes = largest_square(sizes)
        else:
            boxes = whole_image(longer if augmenter.name == "padding" else sizes)
        return np.column_stack([boxes, random.chance("flip", augmenter.flip)])


def _crop_table(table: Array) -> Array:
    if table.ndim != 2 or table.shape[1] != 5 or not len(table) or table.dtype.kind not in "iuf":
        raise ValueError(f"it is {table.dtype} {list(table.shape)}, and crop settings are integers [crops, 5]")
    if not np.isfinite(table).all():
        raise ValueError("it holds numbers that are not finite")
    return table
