"""Masked image modelling, in the form that transformers' models take."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.draws import Random
from daliload.base.errors import check_fraction
from daliload.recipes.crops import patch_grid
from daliload.recipes.images import OneCrop
from daliload.recipes.presets import PRESET
from daliload.recipes.samples import Samples


@dataclass(kw_only=True, eq=False)
class Mae(OneCrop):
    """Gives `pixel_values` float32 [B,3,S,S] and `noise` float32 [B,patches]. The model keeps the lowest patches."""

    defaults, _key = "mae", "pixel_values"
    patch_size: int = PRESET

    def _build(self) -> None:
        super()._build()
        self.grid = patch_grid(self.size, self.patch_size)

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        # Whole steps of float32, so that none is rounded up to 1.
        noise = random.integers("noise", 2**24, (self.grid**2,)).astype(np.float32) / 2**24
        return {"pixel_values": self._crops(samples.sizes("image"), random), "noise": noise}


@dataclass(kw_only=True, eq=False)
class SimMim(OneCrop):
    """Gives `pixel_values` float32 [B,3,S,S] and `bool_masked_pos` bool [B,patches]; True is masked."""

    defaults, _key = "simmim", "pixel_values"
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
