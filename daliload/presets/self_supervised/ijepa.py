"""I-JEPA: a context block of an image, and the target blocks that are predicted from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_count
from daliload.masking.patches import context_and_targets
from daliload.presets.images.base import OneCrop
from daliload.recipes.abilities import Reshaping
from daliload.recipes.crops import check_range, patch_grid
from daliload.recipes.hooks.cards import (
    GREEN,
    ORANGE,
    Card,
    Row,
    picture,
    shaded,
)
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples

_COUNTS = "patch counts"


@dataclass(kw_only=True, eq=False)
class IJepa(OneCrop, Reshaping):
    """Gives `image` float32 [B,3,S,S], and ascending patch indices: `context` int64 [1,B,Kc], `targets` [4,B,Kt]."""

    defaults, row_wise, tiny_model = "ijepa", False, "daliload.presets.self_supervised.models.Predictor"
    trimmed = ("context", "targets")
    patch_size: int = PRESET
    targets: int = PRESET
    target_scale: Sequence[float] = PRESET
    target_ratio: Sequence[float] = PRESET
    context_scale: Sequence[float] = PRESET
    min_keep: int = PRESET
    group_size: int = PRESET

    def _build(self) -> None:
        super()._build()
        self.grid = patch_grid(self.size, self.patch_size)
        for name in ("targets", "group_size"):
            check_count(name, getattr(self, name))
        check_count("min_keep", self.min_keep, 0)
        check_range("target_ratio", self.target_ratio)
        for name in ("target_scale", "context_scale"):
            check_range(name, getattr(self, name), 1)
        if self.grid < 2 or self._sides(np.zeros(1), self.context_scale, (1, 1)).prod() <= self.min_keep:
            raise ValueError(
                f"On a grid of {self.grid} x {self.grid}, a context cannot have more than min_keep={self.min_keep} "
                "patches. Raise size, or lower patch_size or min_keep."
            )

    def _sides(self, draws: Array, scale: Sequence[float], ratio: Sequence[float]) -> Array:
        """int64 [batch, 2]: a block's height and width. One draw gives both its area and its ratio."""
        areas = np.floor(self.grid**2 * np.interp(draws, (0, 1), scale))
        ratios = np.interp(draws, (0, 1), ratio)
        return (
            np.rint(np.sqrt(np.column_stack([areas * ratios, areas / ratios]))).clip(1, self.grid - 1).astype(np.int64)
        )

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        context, targets = context_and_targets(
            self.grid,
            self._sides(random.group.uniform("context size"), self.context_scale, (1, 1)),
            self._sides(random.group.uniform("target size"), self.target_scale, self.target_ratio),
            self.targets,
            self.min_keep,
            random.keys("blocks"),
        )
        return {
            "image": self._crops(samples.sizes("image"), random),
            # Each block's patches come first.
            "context": (~context).argsort(kind="stable")[:, None],
            "targets": (~targets).argsort(kind="stable"),
            _COUNTS: np.column_stack([context.sum(axis=1), targets[:, 0].sum(axis=1)]).tolist(),
        }

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        counts = list(filter(None, batch.pop(_COUNTS))) or [[0, 0]]  # A mixture's other rows have none.
        for key, shortest in zip(self.trimmed, np.min(counts, axis=0).tolist(), strict=True):
            batch[key] = batch[key][:, :, :shortest].transpose(0, 1).contiguous()
        return batch

    def batch_axis(self, key: str) -> int:
        return int(key in self.trimmed)

    def preview_card(self, row: Row) -> Card:
        image = picture(row.values["image"], self.views["image"])
        blocks = [("context", row.batch["context"][0], GREEN)]
        blocks += [(f"target {number}", target, ORANGE) for number, target in enumerate(row.batch["targets"])]
        card = Card([("image", image)])
        for title, indices, color in blocks:
            patches = np.isin(np.arange(self.grid**2), indices[row.number]).reshape(self.grid, -1)
            card.pictures.append((title, shaded(image, [(patches, color)])))
        return card
