"""Images at their own aspect, as sequences of patches: for SigLIP 2 and timm's NaFlex models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_count, check_fraction
from daliload.pixels.views import Crops, Pieces, View
from daliload.recipes.captions import CaptionTokens
from daliload.recipes.crops import check_range, tried_crops, whole_image
from daliload.recipes.fields import CAPTION, LABEL, Field
from daliload.recipes.presets import PRESET, Preset
from daliload.recipes.samples import Samples

_SCALES, _PRECISION = (1e-6, 100.0), 1e-5


@dataclass(kw_only=True, eq=False)
class NaFlex(Preset):
    """Gives patches float32 [B,max_patches,3PP] with their mask and geometry; and `label`, or a caption's tokens."""

    defaults = "naflex"
    patch_size: int = PRESET
    max_patches: int = PRESET
    format: str = PRESET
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
        check_choice("format", self.format, ("transformers", "timm"))
        check_choice("crop", self.crop, ("random", "none"))
        check_range("scale", self.scale, 1)
        check_range("ratio", self.ratio)
        check_fraction("flip", self.flip)
        self.patches_key = "patches" if self.format == "timm" else "pixel_values"
        shared = {name: getattr(self, name) for name in ("interpolation", "mean", "std", "dtype", "exif_transpose")}
        shared["on_white"] = self.format == "transformers"  # timm drops alpha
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
        if self.format == "timm":
            coordinates = np.stack(np.divmod(places, grids[:, 1:]), axis=2) * valid[..., None]
            return {"patches": crops, "patch_coord": coordinates, "patch_valid": valid, **rest}
        return {"pixel_values": crops, "pixel_attention_mask": valid.astype(np.int32), "spatial_shapes": grids, **rest}

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch | {self.patches_key: batch[self.patches_key].flatten(2)}


def largest_grids(sizes: Array, patch: int, budget: int) -> Array:
    """int64 [batch, 2]: rows and columns of patches. Both libraries bisect like this, and round as it does."""
    low, high = (np.full((len(sizes), 1), scale) for scale in _SCALES)
    while high[0, 0] - low[0, 0] >= _PRECISION:
        middle = (low + high) / 2
        fits = np.ceil(sizes * middle / patch).prod(axis=1, keepdims=True) <= budget
        low, high = np.where(fits, middle, low), np.where(fits, high, middle)
    return np.ceil(sizes * low / patch).astype(np.int64)
