"""What the presets of images share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_fraction
from daliload.pixels.views import Crops, View
from daliload.recipes.base import Recipe
from daliload.recipes.crops import center_crop, check_range, random_resized_crop, whole_image
from daliload.recipes.fields import Field
from daliload.recipes.preset import PRESET, Preset
from daliload.recipes.samples import Samples


@dataclass(kw_only=True, eq=False)
class ImagePreset(Preset):
    """The settings that every image recipe takes."""

    dtype: str = PRESET
    channels_last: bool = PRESET
    exif_transpose: bool = PRESET

    @property
    def _shared(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "channels_last": self.channels_last, "exif_transpose": self.exif_transpose}

    def _view(self, field: str, **settings: Any) -> View:
        return View(field, **self._shared | settings)


@dataclass(kw_only=True, eq=False)
class OneCrop(ImagePreset):
    """One view of a sample's image."""

    _key: ClassVar[str] = "image"  # in the batch
    _field: ClassVar[str] = "image"
    size: Any = PRESET  # a side, or height and width
    crop: str = PRESET
    scale: Sequence[float] = PRESET
    ratio: Sequence[float] = PRESET
    flip: float = PRESET
    center_fraction: float = PRESET
    interpolation: str = PRESET
    mean: float | Sequence[float] = PRESET
    std: float | Sequence[float] = PRESET

    def _build(self) -> None:
        check_choice("crop", self.crop, ("random", "center", "none"))
        check_range("scale", self.scale, 1)
        check_range("ratio", self.ratio)
        check_fraction("flip", self.flip)
        check_fraction("center_fraction", self.center_fraction)
        self.fields = {self._field: Field.video() if self._field == "video" else Field.image()}
        self.views = {self._key: self._one_view()}

    def for_evaluation(self) -> Recipe:
        interpolation = "bicubic" if self.interpolation == "random" else self.interpolation
        return replace(self, crop="center" if self.crop == "random" else self.crop, interpolation=interpolation)

    def _one_view(self, **settings: Any) -> View:
        interpolation = "bicubic" if (self.crop, self.interpolation) == ("center", "random") else self.interpolation
        own = {"size": self.size, "interpolation": interpolation, "mean": self.mean, "std": self.std}
        return self._view(self._field, **own, **settings)

    def _shown(self, samples: Samples, random: Random) -> Crops:
        return self._crops(samples.sizes(self._field), random)

    def _crops(self, sizes: Array, random: Random) -> Crops:
        if self.crop == "random":
            boxes = random_resized_crop(sizes, random, self.scale, self.ratio)
            return Crops(boxes, flip=random.chance("flip", self.flip))
        if self.crop == "center":
            return Crops(center_crop(sizes, self.center_fraction, self.size))
        return Crops(whole_image(sizes))
