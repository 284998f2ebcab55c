"""Images at their own aspect, as sequences of patches: for SigLIP 2 and timm's NaFlex models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_count, check_flags, check_fraction
from daliload.pixels.views import Crops, Pieces, View
from daliload.recipes.base import Recipe
from daliload.recipes.crops import check_range, tried_crops, whole_image
from daliload.recipes.fields import CAPTION, LABEL, Field
from daliload.recipes.hooks.cards import (
    Card,
    Row,
    gridded,
)
from daliload.recipes.hooks.demo import Demo
from daliload.recipes.preset import PRESET, Preset
from daliload.recipes.samples import Samples
from daliload.recipes.text.captions import CaptionTokens

_SCALES, _PRECISION = (1e-6, 100.0), 1e-5


@dataclass(kw_only=True, eq=False)
class NaFlex(Preset):
    """Gives patches float32 [B,max_patches,3PP] with their mask and geometry; and `label`, or a caption's tokens."""

    defaults, tiny_model = "naflex", "daliload.presets.images.models.PatchClassifier"
    patch_size: int = PRESET
    max_patches: int = PRESET
    transformers_format: bool = PRESET
    crop: str = PRESET
    scale: Sequence[float] = PRESET
    ratio: Sequence[float] = PRESET
    flip: float = PRESET
    tokenizer: Any = PRESET
    max_length: int = PRESET
    pad_token: str | None = PRESET
    interpolation: str = PRESET
    mean: float | Sequence[float] = PRESET
    std: float | Sequence[float] = PRESET
    dtype: str = PRESET
    exif_transpose: bool = PRESET

    def _build(self) -> None:
        check_count("patch_size", self.patch_size)
        check_count("max_patches", self.max_patches)
        check_flags(transformers_format=self.transformers_format)
        check_choice("crop", self.crop, ("random", "none"))
        check_range("scale", self.scale, 1)
        check_range("ratio", self.ratio)
        check_fraction("flip", self.flip)
        self.patches_key = "pixel_values" if self.transformers_format else "patches"
        shared = {name: getattr(self, name) for name in ("interpolation", "mean", "std", "dtype", "exif_transpose")}
        shared["on_white"] = self.transformers_format  # timm drops alpha
        self.views = {
            self.patches_key: View(layout="HWC", pieces=Pieces(self.patch_size, per_row=self.max_patches), **shared)
        }
        self._captions = (
            None if self.tokenizer is None else CaptionTokens(self.tokenizer, self.max_length, self.pad_token)
        )
        if self._captions:
            self.text_tokenizer, self.vocab_size = self._captions.tokenizer, self._captions.tokenizer.get_vocab_size()
        self.fields = {"image": Field.image()} | ({"caption": CAPTION} if self._captions else {"label": LABEL})

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        rest = self._captions.read(samples, random) if self._captions else {"label": samples.integers("label")}
        sizes = samples.sizes("image")
        crops = Crops(whole_image(sizes))
        if self.crop == "random":
            boxes, found = tried_crops(sizes, random, self.scale, self.ratio, "crop", sizes[:, 1:] / sizes[:, :1])
            crops = Crops(np.where(found[:, None], boxes, crops.box), flip=random.chance("flip", self.flip))
        grids = largest_grids(crops.box[:, 2:], self.patch_size, self.max_patches)
        samples.reject("image", grids.prod(axis=1) > self.max_patches, "it is too long and thin for max_patches")
        crops.size, places = grids * self.patch_size, np.arange(self.max_patches)
        valid = places < grids.prod(axis=1, keepdims=True)
        if not self.transformers_format:
            coordinates = np.stack(np.divmod(places, grids[:, 1:]), axis=2) * valid[..., None]
            return {"patches": crops, "patch_coord": coordinates, "patch_valid": valid, **rest}
        return {"pixel_values": crops, "pixel_attention_mask": valid.astype(np.int32), "spatial_shapes": grids, **rest}

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch | {self.patches_key: batch[self.patches_key].flatten(2)}

    def for_evaluation(self) -> Recipe:
        return replace(self, crop="none")

    def preview_card(self, row: Row) -> Card:
        values, side = row.values, self.patch_size
        rows, columns = values["spatial_shapes"] if self.transformers_format else values["patch_coord"].max(axis=0) + 1
        patches = values[self.patches_key][: rows * columns].reshape(rows, columns, side, side, 3)
        pixels = patches.swapaxes(1, 2).reshape(rows * side, columns * side, 3)
        rest = {key: value for key, value in values.items() if key in ("label", "input_ids", "attention_mask")}
        card = super().preview_card(row._replace(values=rest))
        title = f"{rows} x {columns} of {self.max_patches} patches"
        card.pictures.append((title, gridded(pixels, self.views[self.patches_key], rows, columns)))
        return card

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        return Demo(settings={"max_patches": 100})


def largest_grids(sizes: Array, patch: int, budget: int) -> Array:
    """int64 [batch, 2]: rows and columns of patches. Both libraries bisect like this, and round as it does."""
    low, high = (np.full((len(sizes), 1), scale) for scale in _SCALES)
    while high[0, 0] - low[0, 0] >= _PRECISION:
        middle = (low + high) / 2
        fits = np.ceil(sizes * middle / patch).prod(axis=1, keepdims=True) <= budget
        low, high = np.where(fits, middle, low), np.where(fits, high, middle)
    return np.ceil(sizes * low / patch).astype(np.int64)
