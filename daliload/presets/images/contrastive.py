"""CLIP and SigLIP: images with captions, as open_clip and the checkpoints prepare them."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_flags, spelt
from daliload.pixels.views import FILTERS_OF_PILLOW, Crops
from daliload.presets.images.classification import ImageText
from daliload.recipes.base import Recipe
from daliload.recipes.captions import CalledTokens, is_called
from daliload.recipes.crops import box_of_resized
from daliload.recipes.hooks.cards import Card, Row
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples
from daliload.recipes.tokenizer import declared_length


@dataclass(kw_only=True, eq=False)
class Clip(ImageText):
    """As `ImageText`. With `transformers_format`, the image is `pixel_values`."""

    defaults = "clip"
    checkpoint: str | os.PathLike[str] | None = PRESET
    evaluation_crop: str = PRESET
    attention_mask: bool = PRESET
    transformers_format: bool = PRESET
    usual: dict[str, Any] = PRESET

    def _build(self) -> None:
        own, self._rounds_down = _settings_of(os.fspath(self.checkpoint)) if self.checkpoint else ({}, False)
        if is_called(self.tokenizer):
            own["max_length"] = CalledTokens(self.tokenizer, None).length
        self._settle(
            **{name: own.get(name, usual) for name, usual in self.usual.items() if getattr(self, name) is None}
        )
        check_choice("evaluation_crop", self.evaluation_crop, ("center", "none"))
        check_flags(attention_mask=self.attention_mask, transformers_format=self.transformers_format)
        super()._build()
        if self.views:
            self.views = {self._image_key: self.views["image"]}

    @property
    def _image_key(self) -> str:
        return "pixel_values" if self.transformers_format else "image"

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        batch = super().plan(samples, random)
        if not self.attention_mask:
            del batch["attention_mask"]
        return {self._image_key: batch.pop("image"), **batch}

    def for_evaluation(self) -> Recipe:
        return ImageText.for_evaluation(
            replace(self, crop=self.evaluation_crop if self.crop == "random" else self.crop)
        )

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
            resized = np.floor(
                np.floor(kept.max() / self.center_fraction + 1e-6) * sizes / sizes.min(axis=1, keepdims=True)
            )
            crops.box = box_of_resized(sizes, resized, (resized - kept) // 2, kept)
        return crops


class SigLip(Clip):
    """As `Clip`, with SigLIP's defaults."""

    defaults = "siglip"


def _settings_of(checkpoint: str) -> tuple[dict[str, Any], bool]:
    """Those that a checkpoint declares, and whether it is one of transformers'."""
    processor = _read(checkpoint, "preprocessor_config.json") or _read(checkpoint, "processor_config.json")
    if not processor and not (config := _read(checkpoint, "open_clip_config.json")):
        raise ValueError(
            f"{spelt('checkpoint', checkpoint)} has no preprocessor_config.json or open_clip_config.json that can be "
            "had. "
            "Give a Hub name or a folder."
        )
    try:
        found = (
            _of_transformers(checkpoint, processor.get("image_processor", processor))
            if processor
            else _of_open_clip(config)
        )
    except (LookupError, TypeError) as error:
        raise ValueError(
            f"The settings of {checkpoint} are not those of a CLIP or SigLIP of one size ({error!r})."
        ) from None
    return {name: value for name, value in found.items() if value is not None} | {"tokenizer": checkpoint}, bool(
        processor
    )


def _of_transformers(checkpoint: str, images: dict[str, Any]) -> dict[str, Any]:
    def sides(value: Any) -> list[int]:
        return [value] * 2 if isinstance(value, int) else [value["height"], value["width"]]

    size, crops = images["size"], images.get("do_center_crop", False)
    found: dict[str, Any] = {
        "size": sides(images["crop_size"] if crops else size),
        "evaluation_crop": "center" if crops else "none",
    }
    if crops:
        found["center_fraction"] = max(found["size"]) / (size if isinstance(size, int) else size["shortest_edge"])
    normalises = images.get("do_normalize", True)
    found |= {
        "mean": images.get("image_mean") if normalises else 0,
        "std": images.get("image_std") if normalises else 1,
    }
    found["interpolation"] = FILTERS_OF_PILLOW[images.get("resample", 3)]
    length = (_read(checkpoint, "config.json").get("text_config") or {}).get("max_position_embeddings")
    return found | {"max_length": length or declared_length(checkpoint)}


def _of_open_clip(config: dict[str, Any]) -> dict[str, Any]:
    images, model = config.get("preprocess_cfg", {}), config["model_cfg"]
    return {
        **{name: images.get(name) for name in ("mean", "std", "interpolation")},
        "evaluation_crop": {"shortest": "center", "squash": "none"}[images.get("resize_mode", "shortest")],
        "size": model["vision_cfg"].get("image_size"),
        "max_length": model["text_cfg"].get("context_length"),
    }


def _read(checkpoint: str, name: str) -> dict[str, Any]:
    """Empty if there is no such file."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, RepositoryNotFoundError

    folder = Path(checkpoint).expanduser()
    try:
        return dict(
            json.loads((folder / name if folder.is_dir() else Path(hf_hub_download(checkpoint, name))).read_bytes())
        )
    except (FileNotFoundError, EntryNotFoundError, RepositoryNotFoundError):
        return {}
