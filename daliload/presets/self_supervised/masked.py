"""Masked image modelling, in the form that transformers' models take."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_fraction
from daliload.presets.images.base import OneCrop
from daliload.recipes.crops import patch_grid
from daliload.recipes.hooks.cards import (
    BLUE,
    Card,
    Row,
    picture,
    shaded,
)
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples

KEPT = 0.25  # MAE's share of visible patches, in a preview and in the tiny model
_MODEL = "daliload.presets.self_supervised.models.MaskedAutoencoder"


@dataclass(kw_only=True, eq=False)
class Mae(OneCrop):
    """Gives `pixel_values` float32 [B,3,S,S] and `noise` float32 [B,patches]. The model keeps the lowest patches."""

    defaults, _key, tiny_model = "mae", "pixel_values", _MODEL
    patch_size: int = PRESET

    def _build(self) -> None:
        super()._build()
        self.grid = patch_grid(self.size, self.patch_size)

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        # Whole steps of float32, so that none is rounded up to 1.
        noise = random.integers("noise", 2**24, (self.grid**2,)).astype(np.float32) / 2**24
        return {"pixel_values": self._crops(samples.sizes("image"), random), "noise": noise}

    def preview_card(self, row: Row) -> Card:
        return _card(self, row, row.values["noise"].argsort().argsort() >= int(KEPT * self.grid**2))


@dataclass(kw_only=True, eq=False)
class SimMim(OneCrop):
    """Gives `pixel_values` float32 [B,3,S,S] and `bool_masked_pos` bool [B,patches]; True is masked."""

    defaults, _key, tiny_model = "simmim", "pixel_values", _MODEL
    patch_size: int = PRESET
    mask_patch_size: int = PRESET
    mask_ratio: float = PRESET

    def _build(self) -> None:
        super()._build()
        check_fraction("mask_ratio", self.mask_ratio)
        self._cells = patch_grid(self.size, self.mask_patch_size, patch_name="mask_patch_size")
        self._per_cell = patch_grid(self.mask_patch_size, self.patch_size, size_name="mask_patch_size")
        self.grid = self._cells * self._per_cell

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        count = math.ceil(round(self.mask_ratio * self._cells**2, 6))
        cells = (random.permutation("mask", self._cells**2) < count).reshape(-1, self._cells, self._cells)
        masked = cells.repeat(self._per_cell, axis=1).repeat(self._per_cell, axis=2).reshape(len(samples), -1)
        return {"pixel_values": self._crops(samples.sizes("image"), random), "bool_masked_pos": masked}

    def preview_card(self, row: Row) -> Card:
        return _card(self, row, row.values["bool_masked_pos"])


def _card(recipe: Mae | SimMim, row: Row, masked: Array) -> Card:
    image = picture(row.values["pixel_values"], recipe.views["pixel_values"])
    return Card([("pixel_values", image), ("masked", shaded(image, [(masked.reshape(recipe.grid, -1), BLUE)]))])
