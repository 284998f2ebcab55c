"""4M's unified masking."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_count, check_flags
from daliload.masking.budgets import draw_budgets
from daliload.pixels.views import Crops
from daliload.presets.fourm import demo
from daliload.presets.fourm.alphas import make_alphas, read_alphas
from daliload.presets.fourm.base import FourMPreset, make_modalities
from daliload.presets.fourm.cards import fourm_card
from daliload.presets.fourm.masks import with_masks
from daliload.recipes.abilities import DataConfigured
from daliload.recipes.base import Recipe
from daliload.recipes.hooks.cards import (
    Card,
    Row,
)
from daliload.recipes.hooks.demo import Demo, demo_tokenizer
from daliload.recipes.hooks.scenes import CODES
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples


@dataclass(kw_only=True, eq=False)
class FourM(FourMPreset, DataConfigured):
    """Gives each modality as `{"tensor", "input_mask", "target_mask", "decoder_attention_mask"}`.

    The two masks are bool, and False means used; the attention mask is int32. They are [B,max_tokens] for images and
    embeddings. For a sequence they are [B,2 * (max_tokens + 1)], as is its int32 tensor.
    """

    defaults, tiny_model = "fourm7", "daliload.presets.fourm.models.EncoderDecoder"
    tokenizer: Any = PRESET
    alphas: Mapping[str, Any] | str | os.PathLike[str] = PRESET
    sampling_weights: Sequence[float] | None = PRESET
    input_tokens: int | Sequence[int] = PRESET
    target_tokens: int | Sequence[int] | None = PRESET
    skip_unseen_images: bool = PRESET

    def _build(self) -> None:
        check_flags(skip_unseen_images=self.skip_unseen_images)
        self._alphas = make_alphas(self.alphas, self.sampling_weights)
        self._input_range = _token_range("input_tokens", self.input_tokens)
        self._target_range = None if self.target_tokens is None else _token_range("target_tokens", self.target_tokens)
        modalities = make_modalities(self._alphas.names, "fourm", self.modality_info, None)
        for modality in modalities:
            if not modality.type:
                raise ValueError(f"{modality.name} has no tokens to mask. Leave it out of the alphas.")
        self._set_up(modalities, self.tokenizer, masked=True)
        self._least, self._most = np.array(
            [(modality.min_tokens, modality.max_tokens) for modality in modalities]
        ).T.copy()
        self._is_image = np.array([modality.type == "img" for modality in modalities])

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        source = self._batch(samples, random)
        values = [modality.read(source) for modality in self._modalities]
        components = self._alphas.edges.searchsorted(random.uniform("component"), "right").clip(
            max=len(self._alphas.edges) - 1
        )
        most = np.tile(self._most, (len(samples), 1))
        inputs = self._budgets(random, "input", self._alphas.inputs[components], self._input_range, most)
        targets = np.full_like(inputs, -1)
        if self._target_range:
            most -= inputs * self._is_image
            targets = self._budgets(random, "target", self._alphas.targets[components], self._target_range, most)
        draws, schemes = random.uniform("keep", shape=(len(values),)), self._alphas.keep[components]
        keeps = np.select([schemes == 0, schemes == 1], [draws, 1.0], draws < 0.5)
        batch = {}
        for modality, value, keep, seen, wanted in zip(
            self._modalities, values, keeps.T.copy(), inputs.T.copy(), targets.T.copy(), strict=True
        ):
            if self.skip_unseen_images and isinstance(value, Crops):
                value.present = (seen > 0) | (wanted != 0)
            batch[modality.name] = with_masks(
                modality, value, self._vocabulary, keep, seen, wanted, random.keys(modality.name)
            )
        return batch

    def read_data_config(self, path: str, storage: Mapping[str, Any]) -> Any:
        from daliload.presets.fourm.loaders import read_data_config  # which needs torch

        return read_data_config(path, self, storage)

    def unmasked(self) -> Recipe:
        alphas = {name: {"input_alphas": 1e4, "target_alphas": 0, "keep": "all"} for name in self.modality_table}
        return replace(
            self, alphas=alphas, sampling_weights=None, input_tokens=10**6, target_tokens=0, skip_unseen_images=False
        )

    def preview_card(self, row: Row) -> Card:
        return fourm_card(row.values, row.unmasked, self)

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        small = {name: {"vocab_size": CODES} for name in read_alphas(cls.defaults)[0] if name.startswith("tok_")}
        return Demo(demo.seven, {"tokenizer": demo_tokenizer(folder), "modality_info": small}, per_modality=True)

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        return 6 * (cls is FourM and "crop_settings" in members)

    def _budgets(self, random: Random, purpose: str, alphas: Array, limits: tuple[int, int], most: Array) -> Array:
        totals = limits[0] + random.integers(f"{purpose} total", limits[1] - limits[0] + 1)
        return draw_budgets(np.ascontiguousarray(alphas), totals, self._least, most, random.keys(f"{purpose} budgets"))


class FourM21(FourM):
    """As `FourM`, with the defaults of 4M-21."""

    defaults = "fourm21"

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        seven = super().demo_data(folder)
        seven.settings["modality_info"]["t5_caption"] = {"dim": demo.EMBEDDING}
        return seven._replace(members=demo.twenty_one, pickled=True)


def _token_range(setting: str, value: Any) -> tuple[int, int]:
    low, high = value if isinstance(value, list | tuple) and len(value) == 2 else (value, value)
    check_count(setting, low, 0)
    check_count(f"The upper end of {setting}", high, low)
    return int(low), int(high)
