"""CLIP and SigLIP: images with captions, as open_clip and the checkpoints prepare them."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_flags
from daliload.pixels.views import Crops
from daliload.presets.images.checkpoints import Declared, declared_by
from daliload.presets.images.classification import ImageText
from daliload.recipes.base import Recipe
from daliload.recipes.crops import box_of_resized
from daliload.recipes.hooks.cards import Card, Row
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples
from daliload.recipes.text.captions import CalledTokens, CaptionTokens, is_called
from daliload.recipes.text.cleaning import CLEANINGS


@dataclass(kw_only=True, eq=False)
class Clip(ImageText):
    """As `ImageText`. With `transformers_format`, the image is `pixel_values`."""

    defaults = "clip"
    checkpoint: str | os.PathLike[str] | None = PRESET
    evaluation_crop: str = PRESET
    attention_mask: bool = PRESET
    transformers_format: bool = PRESET
    clean: str | None = PRESET
    strip_sep_token: bool | None = PRESET
    usual: dict[str, Any] = PRESET

    def _build(self) -> None:
        declared = Declared({})
        if self.checkpoint:
            declared = declared_by(os.fspath(self.checkpoint), for_transformers=self.transformers_format)
        self._rounds_down = declared.is_of_transformers
        settings = self.usual | declared.settings
        if self.tokenizer is not None:  # How the checkpoint's own pads says nothing of another.
            settings.pop("pad_token", None)
        if is_called(self.tokenizer):
            if self.clean or self.strip_sep_token:
                raise ValueError("This tokenizer cleans its texts itself. Leave out `clean` and `strip_sep_token`.")
            settings |= {
                "max_length": CalledTokens(self.tokenizer, None).length,
                "clean": None,
                "strip_sep_token": None,
            }
        self._settle(**{name: value for name, value in settings.items() if getattr(self, name) is None})
        check_choice("clean", self.clean, (None, *CLEANINGS))
        check_choice("strip_sep_token", self.strip_sep_token, (None, False, True))
        check_choice("evaluation_crop", self.evaluation_crop, ("center", "none"))
        check_flags(attention_mask=self.attention_mask, transformers_format=self.transformers_format)
        super()._build()
        if self.views:
            self.views = {self._image_key: self.views["image"]}

    @property
    def _image_key(self) -> str:
        return "pixel_values" if self.transformers_format else "image"

    def _caption_tokens(self) -> CaptionTokens:
        strips = bool(self.strip_sep_token)
        return CaptionTokens(
            self.tokenizer, self.max_length, self.pad_token, cleaning=self.clean, strips_separators=strips
        )

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        batch = super().plan(samples, random)
        if not self.attention_mask:
            del batch["attention_mask"]
        return {self._image_key: batch.pop("image"), **batch}

    def for_evaluation(self) -> Recipe:
        crop = self.evaluation_crop if self.crop == "random" else self.crop
        return ImageText.for_evaluation(replace(self, crop=crop))

    def preview_card(self, row: Row) -> Card:
        row.values.setdefault("attention_mask", np.ones(self.max_length))
        return super().preview_card(row)

    @classmethod
    def suitability(cls, members: Any) -> int:
        return 0

    def _crops(self, sizes: Array, random: Random) -> Crops:
        crops = super()._crops(sizes, random)
        if self.crop == "center" and self._rounds_down:  # as transformers does, where torchvision rounds to even
            kept = np.broadcast_to(self.size, 2)
            shorter_side = np.floor(kept.max() / self.center_fraction + 1e-6)
            resized = np.floor(shorter_side * sizes / sizes.min(axis=1, keepdims=True))
            crops.box = box_of_resized(sizes, resized, (resized - kept) // 2, kept)
        return crops


class SigLip(Clip):
    """As `Clip`, with SigLIP's defaults."""

    defaults = "siglip"
