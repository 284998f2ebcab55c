"""What the presets of images share."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_fraction
from daliload.drop_in.compose.transformed import Transformed
from daliload.pixels.step import PixelStep
from daliload.pixels.views import Crops, View
from daliload.recipes.base import Recipe
from daliload.recipes.crops import center_crop, check_range, random_resized_crop, whole_image
from daliload.recipes.fields import Field
from daliload.recipes.preset import PRESET, Preset
from daliload.recipes.samples import Samples

_log = logging.getLogger("daliload")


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


@dataclass(kw_only=True, eq=False)
class Transformable(OneCrop):
    """A user's `transform` can take the place of its own pixel work."""

    transform: Any = PRESET

    def _build(self) -> None:
        self._transformed = None if self.transform is None else Transformed(self.transform)
        if self._transformed:
            self._settle(size=list(self._transformed.size))
            _log.info("%s.", self._transformed.parted)
        super()._build()
        self._show_with([])

    @property
    def calls_users_code(self) -> bool:
        return bool(self._transformed and self._transformed.parted.head)

    def in_force(self) -> dict[str, Any]:
        return super().in_force() | {"transform": self._transformed and repr(self._transformed)}

    def for_evaluation(self) -> Recipe:
        if self._transformed and self._transformed.draws():
            raise ValueError("This transform draws at random. Give an evaluation a preset with a transform of its own.")
        return super().for_evaluation()

    @property
    def finish_is_idle(self) -> bool:
        if self.views or not self._transformed:
            return True
        return not self.channels_last and self._dtype_of(self._transformed) not in ("float16", "bfloat16")

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Where the workers have run all of a transform, this does what a view's settings would."""
        if self.views or not self._transformed:
            return batch
        images = batch[self._image_key]
        if narrowed := {"float16": images.half, "bfloat16": images.bfloat16}.get(self._dtype_of(self._transformed)):
            images = narrowed()
        if self.channels_last:
            images = images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        return batch | {self._image_key: images}

    @property
    def _image_key(self) -> str:
        """In the finished batch."""
        return self._key

    def _dtype_of(self, transformed: Transformed) -> str:
        """float32 is the preset's to narrow. Any other type is the transform's own choice."""
        own = str(self.dtype).removeprefix("torch.")
        return own if transformed.dtype == "float32" and own != "uint8" else transformed.dtype

    def _show_with(self, steps: Sequence[PixelStep]) -> None:
        """Sets the view, which ends with these steps. A transform of which nothing can be moved needs none."""
        if not self._transformed:
            self.views = {self._key: self._one_view(steps=steps)}
        elif program := self._transformed.parted.program:
            view = program.view(self._field)
            changes: dict[str, Any] = self._shared | {
                "dtype": self._dtype_of(self._transformed),
                "steps": [*view.steps, *steps],
            }
            self.views = {self._key: replace(view, **changes)}
        elif steps:
            raise ValueError(f"Mixing needs a transform that ends in DALI, and here {self._transformed.parted}.")
        else:
            self.views = {}

    def _shown(self, samples: Samples, random: Random) -> Any:
        if self._transformed:
            return self._transformed.plan(samples, random, self._field, exif_transpose=self.exif_transpose)
        return super()._shown(samples, random)
