"""One image a sample, with a label or with a caption."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_count, check_fraction
from daliload.pixels.views import Crops, View
from daliload.recipes.captions import read_captions
from daliload.recipes.crops import center_crop, check_range, random_resized_crop, whole_image
from daliload.recipes.fields import CAPTION, LABEL, Field
from daliload.recipes.presets import PRESET, Preset
from daliload.recipes.samples import Samples
from daliload.recipes.tokenizer import clipped, encode, load_tokenizer, special_id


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
class _OneImage(ImagePreset):
    size: int = PRESET
    crop: str = PRESET
    scale: Sequence[float] = PRESET
    ratio: Sequence[float] = PRESET
    flip: float = PRESET
    center_fraction: float = PRESET
    interpolation: str = PRESET
    mean: float | Sequence[float] = PRESET
    std: float | Sequence[float] = PRESET

    def _build(self) -> None:
        check_count("size", self.size)
        check_choice("crop", self.crop, ("random", "center", "none"))
        check_range("scale", self.scale, 1)
        check_range("ratio", self.ratio)
        check_fraction("flip", self.flip)
        check_fraction("center_fraction", self.center_fraction)
        view = self._view("image", size=self.size, interpolation=self.interpolation, mean=self.mean, std=self.std)
        self.views = {"image": view}

    def _crops(self, sizes: Array, random: Random) -> Crops:
        if self.crop == "random":
            boxes = random_resized_crop(sizes, random, self.scale, self.ratio)
            return Crops(boxes, flip=random.chance("flip", self.flip))
        return Crops(center_crop(sizes, self.center_fraction) if self.crop == "center" else whole_image(sizes))


@dataclass(kw_only=True, eq=False)
class Classification(_OneImage):
    """Gives `image` float32 [B,3,S,S] and `label` int64 [B], from `cls` or the class folder."""

    defaults = "classification"

    def _build(self) -> None:
        super()._build()
        self.fields = {"image": Field.image(), "label": LABEL}

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        labels = samples.integers("label")
        return {"image": self._crops(samples.sizes("image"), random), "label": labels}


@dataclass(kw_only=True, eq=False)
class ImageText(_OneImage):
    """Gives `image` float32 [B,3,S,S], and `input_ids` and `attention_mask` int64 [B,max_length]."""

    defaults = "image_text"
    tokenizer: Any = PRESET
    max_length: int = PRESET
    pad_token: str | None = PRESET

    def _build(self) -> None:
        super()._build()
        self.text_tokenizer = load_tokenizer(self.tokenizer)
        check_count("max_length", self.max_length, self.text_tokenizer.num_special_tokens_to_add(False) + 1)
        self.text_tokenizer.enable_truncation(self.max_length)
        named = self.pad_token or getattr(self.tokenizer, "pad_token", None)
        self._pad = special_id(self.text_tokenizer, *[named] if named else ["[PAD]", "<pad>", "<|endoftext|>"])
        self.vocab_size = self.text_tokenizer.get_vocab_size()
        self.fields = {"image": Field.image(), "caption": CAPTION}

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        captions = read_captions(samples, "caption", random.integers("caption", 2**31), wrap=True)
        ids = encode(self.text_tokenizer, clipped(self.text_tokenizer, captions, self.max_length))
        return {
            "image": self._crops(samples.sizes("image"), random),
            "input_ids": ids.padded(self.max_length, self._pad),
            "attention_mask": ids.filled(self.max_length).astype(np.int64),
        }
