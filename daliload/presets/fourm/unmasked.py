"""4M's recipes without random masks: transfer, and the training of tokenizers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.draws import Random
from daliload.base.errors import check_count, check_flags
from daliload.presets.fourm import demo
from daliload.presets.fourm.base import FourMPreset, make_modalities
from daliload.presets.fourm.cards import fourm_card
from daliload.presets.fourm.masks import with_masks
from daliload.recipes.base import Recipe
from daliload.recipes.hooks.cards import (
    Card,
    Row,
)
from daliload.recipes.hooks.demo import Demo, demo_tokenizer
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples


def _names(value: str | Sequence[str]) -> list[str]:
    """4M's configs join names with hyphens."""
    return value.split("-") if isinstance(value, str) else list(value)


@dataclass(kw_only=True, eq=False)
class FourMTransfer(FourMPreset):
    """As `FourM`, but each modality is wholly input or wholly target. `mask_valid` is a bare bool [B,1,S,S]."""

    defaults, tiny_model = "fourm_transfer", "daliload.presets.fourm.models.EncoderDecoder"
    tokenizer: Any = PRESET
    inputs: str | Sequence[str] = PRESET
    targets: str | Sequence[str] = PRESET
    mask_valid: bool = PRESET
    size: int = PRESET

    def _build(self) -> None:
        check_flags(mask_valid=self.mask_valid)
        self.inputs, self.targets = _names(self.inputs), _names(self.targets)
        names = [*self.inputs, *self.targets]
        if self.mask_valid and "mask_valid" not in names:
            names.append("mask_valid")
        modalities = make_modalities(names, "fourm", self.modality_info, self.size)
        for modality in modalities:
            if modality.type == "seq_emb" and modality.name in self.targets:
                raise ValueError(f"{modality.name} is an embedding, which can only be an input.")
        self._set_up(modalities, self.tokenizer, masked=True)

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        source, batch = self._batch(samples, random), {}
        for modality in self._modalities:
            value, is_input, count = modality.read(source), modality.name in self.inputs, len(samples)
            if modality.type:
                budgets = np.full(count, modality.max_tokens if is_input else 0), np.full(count, -1)
                value = with_masks(
                    modality, value, self._vocabulary, np.ones(count), *budgets, random.keys(modality.name)
                )
                if modality.type != "img" and not is_input:
                    value = {key: np.roll(array, modality.max_tokens, axis=1) for key, array in value.items()}
            batch[modality.name] = value
        return batch

    def preview_card(self, row: Row) -> Card:
        return fourm_card(row.values, row.values, self)

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        return Demo(demo.seven, {"tokenizer": demo_tokenizer(folder)}, per_modality=True)


@dataclass(kw_only=True, eq=False)
class FourMTokenizer(FourMPreset):
    """Gives each of `modalities` at `size`. `add_sizes` adds int64 `crop_coords` [B,4] and `orig_size` [B,2]."""

    defaults, tiny_model = "fourm_tokenizer", "daliload.presets.fourm.models.Autoencoder"
    modalities: str | Sequence[str] = PRESET
    size: int = PRESET
    color_jitter: bool = PRESET
    hsv_jitter: bool = PRESET
    add_sizes: bool = PRESET
    tokenizer: Any = PRESET

    def _build(self) -> None:
        check_count("size", self.size)
        check_flags(add_sizes=self.add_sizes, color_jitter=self.color_jitter)
        changes = dict(self.modality_info or {})
        changes["rgb"] = {"color_jitter": self.color_jitter, "hsv_jitter": self.hsv_jitter, **changes.get("rgb", {})}
        modalities = make_modalities(_names(self.modalities), "fourm_tokenizer", changes, self.size)
        for modality in modalities:
            if modality.type not in (None, "img"):
                raise ValueError(f"{modality.name} is a sequence to be masked, which fourm_tokenizer does not do.")
        self._set_up(modalities, None, masked=False, with_sizes=self.add_sizes)

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        source = self._batch(samples, random)
        batch = {modality.name: modality.read(source) for modality in self._modalities}
        if self.add_sizes:
            batch |= {"crop_coords": source.geometry.boxes, "orig_size": source.geometry.sizes}
        return batch

    def for_evaluation(self) -> Recipe:
        return FourMPreset.for_evaluation(replace(self, color_jitter=False))

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        names = [member.partition(".")[0] for member in demo.dense(0)]
        return Demo(
            demo.dense, {"modalities": names, "size": 128, "color_jitter": True}, per_modality=True, pickled=True
        )

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        return 5 * ("rgb" in members)
