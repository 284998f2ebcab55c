"""VideoMAE and V-JEPA 2: a clip with masks that are the same at every step of time."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_count, check_fraction, spelt
from daliload.pixels.views import Crops
from daliload.presets.video import sampling
from daliload.presets.video.base import OneClip, each
from daliload.recipes.abilities import Reshaping
from daliload.recipes.crops import check_range, patch_grid
from daliload.recipes.hooks.cards import BLUE, GREEN, ORANGE, Card, Row, filmstrip
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples
from daliload.recipes.videos import Videos
from daliload.sources.content.extensions import VIDEO_EXTENSIONS

# Where VideoMAE's crop may lie, in quarters of what it leaves over
_PLACES = np.array([(a, b) for a in range(5) for b in range(5) if a % 2 == b % 2])
_COUNTS, _TRIES = "patch counts", 100


@dataclass(kw_only=True, eq=False)
class _Tubes(OneClip):
    tiny_model = "daliload.presets.video.models.TubeInpainter"
    patch_size: int = PRESET
    tubelet_size: int = PRESET

    def _build(self) -> None:
        super()._build()
        self.grid = patch_grid(self.size, self.patch_size)
        self.steps = patch_grid(self.frames, self.tubelet_size, "frames", "tubelet_size")


@dataclass(kw_only=True, eq=False)
class VideoMae(_Tubes):
    """Gives `pixel_values` float32 [B,T,3,S,S], and `bool_masked_pos` bool [B,patches]; True is hidden."""

    defaults, _key = "videomae", "pixel_values"
    stride: int = PRESET
    mask_ratio: float = PRESET
    sides: Sequence[float] | None = PRESET

    def _build(self) -> None:
        super()._build()
        check_count("stride", self.stride)
        check_fraction("mask_ratio", self.mask_ratio)
        for share in self.sides or ():
            check_fraction("sides", share)

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        hidden = random.permutation("mask", self.grid**2) < math.floor(round(self.mask_ratio * self.grid**2, 6))
        return {"pixel_values": self._shown(samples, random), "bool_masked_pos": np.tile(hidden, self.steps)}

    def preview_card(self, row: Row) -> Card:
        pixels, view = row.values["pixel_values"], self.views["pixel_values"]
        hidden = row.values["bool_masked_pos"].reshape(self.steps, self.grid, self.grid)
        return Card([*filmstrip(pixels, view), *filmstrip(pixels, view, [(hidden, BLUE)])])

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        return 2 * any(name in members for name in VIDEO_EXTENSIONS)

    def _frames(self, samples: Samples, videos: Videos, random: Random) -> Array:
        if self.crop == "random":
            return sampling.strided(videos.frames, self.frames, each(self.stride, videos), random)
        return sampling.spread(videos.frames, self.frames, each(self.stride, videos), 1)

    def _crops(self, sizes: Array, random: Random) -> Crops:
        crops = super()._crops(sizes, random)
        if self.crop == "random" and self.sides:
            sides = (sizes.min(axis=1, keepdims=True) * np.array(self.sides)).astype(np.int64)
            sides = np.where(np.abs(sides - self.size) <= 2, self.size, sides)
            pairs = np.argwhere(np.abs(np.subtract(*np.indices([len(self.sides)] * 2))) <= 1)
            extents = np.take_along_axis(sides, pairs[random.integers("sides", len(pairs))], axis=1).clip(1, sizes)
            corners = _PLACES[random.integers("place", len(_PLACES))] * ((sizes - extents) // 4)
            crops.box = np.column_stack([corners, extents])
        return crops


@dataclass(kw_only=True, eq=False)
class VJepa2(_Tubes, Reshaping):
    """Gives `pixel_values_videos` float32 [B,T,3,S,S]; and `context_mask` and `target_mask`, each a list with
    ascending patch indices int64 [B,K] for each of `masks`.
    """

    defaults, _key, row_wise = "vjepa2", "pixel_values_videos", False
    trimmed = ("context_mask", "target_mask")
    fps: int = PRESET
    masks: Sequence[Sequence[float]] = PRESET
    block_ratio: Sequence[float] = PRESET
    group_size: int = PRESET

    def _build(self) -> None:
        super()._build()
        for name in ("fps", "group_size"):
            check_count(name, getattr(self, name))
        check_range("block_ratio", self.block_ratio)
        for blocks, scale in self.masks:
            check_count("masks", blocks)
            check_fraction("masks", scale)

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        tubes = [self._targets(number, random) for number in range(len(self.masks))]
        targets = np.tile(np.stack(tubes, axis=1), self.steps)
        return {
            "pixel_values_videos": self._shown(samples, random),
            "context_mask": targets.argsort(kind="stable"),  # Its own patches come first.
            "target_mask": (~targets).argsort(kind="stable"),
            _COUNTS: np.stack([(~targets).sum(axis=2), targets.sum(axis=2)], axis=1).tolist(),
        }

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        counts = list(filter(None, batch.pop(_COUNTS))) or np.zeros(
            (1, 2, len(self.masks)), int
        )  # A mixture's other rows have none.
        for key, shortest in zip(self.trimmed, np.min(counts, axis=0).tolist(), strict=True):
            batch[key] = [batch[key][:, number, :count].contiguous() for number, count in enumerate(shortest)]
        return batch

    def preview_card(self, row: Row) -> Card:
        pixels, view, card = row.values[self._key], self.views[self._key], Card()
        card.legend, patches = [("Context,", GREEN), ("and targets.", ORANGE)], np.arange(self.steps * self.grid**2)
        for own in zip(row.batch["context_mask"], row.batch["target_mask"], strict=True):
            marks = [np.isin(patches, indices[row.number]).reshape(self.steps, self.grid, -1) for indices in own]
            card.pictures += filmstrip(pixels, view, list(zip(marks, (GREEN, ORANGE), strict=True)))
        return card

    def _frames(self, samples: Samples, videos: Videos, random: Random) -> Array:
        unknown = f"its frame rate is not known; give {spelt('storage.frame_rate', ...)}"
        samples.reject("video", np.isnan(videos.rates), unknown)
        stride = (np.ceil(videos.rates - 1e-6).astype(np.int64) // self.fps).clip(1)
        if self.crop == "random":
            return sampling.stretched(videos.frames, self.frames, stride, random)
        return sampling.spread(videos.frames, self.frames, stride, 1)

    def _targets(self, number: int, random: Random) -> Array:
        """bool [batch, places]: the union of some blocks, whose size a group shares. Some place always stays free."""
        (blocks, scale), line = self.masks[number], np.arange(self.grid)
        ratios, area = (
            random.group.uniform(f"ratio {number}", self.block_ratio[0], self.block_ratio[1]),
            int(self.grid**2 * scale),
        )
        sides = np.rint(np.sqrt(area * np.column_stack([ratios, 1 / ratios]))).clip(1, self.grid).astype(np.int64)
        targets = np.ones((len(sides), self.grid**2), bool)
        for attempt in range(_TRIES):
            corners = random.integers(f"blocks {number} {attempt}", self.grid - sides[:, None] + 1, (int(blocks), 2))
            inside = (line >= corners[..., None]) & (line < (corners + sides[:, None])[..., None])
            drawn = (inside[:, :, 0, :, None] & inside[:, :, 1, None]).any(axis=1).reshape(len(sides), -1)
            targets = np.where(targets.all(axis=1, keepdims=True), drawn, targets)
            if not targets.all(axis=1).any():
                return targets
        raise ValueError(f"On a grid of {self.grid} x {self.grid}, {spelt('masks', self.masks)} leaves no context.")
