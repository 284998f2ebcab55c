"""Modalities of pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from daliload.base.errors import check_count, check_flags
from daliload.pixels.steps.gray import Gray
from daliload.pixels.steps.jitter import Jitter
from daliload.pixels.views import Crops, View
from daliload.presets.fourm.modalities.base import Batch, Modality
from daliload.recipes.augmentation.base import Drawn
from daliload.recipes.augmentation.jitter import ordered_steps, ordered_values
from daliload.recipes.fields import Field, image_field

_JITTER, _JITTER_CHANCE, _GRAY_CHANCE = (0.4, 0.4, 0.4, 0.1), 0.8, 0.2


def standardize_depth(depth: Any, xp: ModuleType) -> Any:
    """Standardise each image of [batch, 1, H, W] by the mean and variance of its middle 80% of values."""
    ordered = xp.sort(depth.reshape(len(depth), -1), axis=1)
    middle = ordered[:, int(0.1 * ordered.shape[1]) : int(0.9 * ordered.shape[1])]
    mean, deviation = middle.mean(axis=1), xp.sqrt(middle.var(axis=1, ddof=1) + 1e-6)
    return (depth - mean.reshape(-1, 1, 1, 1)) / deviation.reshape(-1, 1, 1, 1)


def as_labels(levels: Any, xp: ModuleType) -> Any:
    return levels[:, 0].astype(xp.int64)


@dataclass(frozen=True)
class ValidBlocks:
    """True where a level is 255; with a `side` above 1, only for blocks in which all are."""

    side: int

    def __call__(self, levels: Any, xp: ModuleType) -> Any:
        count, _, height, width = levels.shape
        blocks = (levels == 255).reshape(count, 1, height // self.side, self.side, width // self.side, self.side)
        return blocks.all(axis=(3, 5)).repeat(self.side, axis=2).repeat(self.side, axis=3)


@dataclass(kw_only=True)
class Dense(Modality):
    type: ClassVar[str | None] = "img"
    needs_crop = True
    size: int = 0
    patch_size: int = 16

    def __post_init__(self) -> None:
        check_count(f"size of {self.name}", self.size)
        check_count(f"patch_size of {self.name}", self.patch_size)
        self.max_tokens = self.max_tokens or max(self.size // self.patch_size, 1) ** 2
        super().__post_init__()

    @property
    def field(self) -> str:
        return self.path or self.name.partition("@")[0]

    def stored_as(self) -> Field:
        return image_field(self.field)

    def read(self, batch: Batch) -> Crops:
        geometry = batch.geometry
        return Crops(geometry.boxes, flip=geometry.flips, steps=self._draw(batch))

    def _draw(self, batch: Batch) -> Drawn:
        return []

    def _view(self, shared: Mapping[str, Any], **settings: Any) -> View:
        return View(self.field, **{"size": self.size, "interpolation": "bicubic", **shared, **settings})


@dataclass(kw_only=True)
class Rgb(Dense):
    mean: float | Sequence[float] = 0.5
    std: float | Sequence[float] = 0.5
    color_jitter: bool = False
    hsv_jitter: bool = False

    def view(self, shared: Mapping[str, Any]) -> View:
        check_flags(color_jitter=self.color_jitter, hsv_jitter=self.hsv_jitter)
        jitter = ordered_steps(hue=True) if self.hsv_jitter else [Jitter()]
        return self._view(shared, mean=self.mean, std=self.std, steps=[*jitter, Gray()] if self.color_jitter else ())

    def _draw(self, batch: Batch) -> Drawn:
        if not self.color_jitter:
            return []
        draws = batch.random.uniform(f"{self.field} color", shape=(6,))
        amounts = np.where(draws[:, 4:5] < _JITTER_CHANCE, (2 * draws[:, :4] - 1) * _JITTER, 0) + np.array([1, 1, 1, 0])
        if self.hsv_jitter:
            jitter = ordered_values(amounts, batch.random.permutation(f"{self.field} order", 4))
        else:
            gain, contrast, saturation, hue = amounts.T
            jitter = [Jitter.of(gain=gain, contrast=contrast, saturation=saturation, hue=hue, about_gray=True)]
        return [*jitter, {"on": draws[:, 5] < _GRAY_CHANCE}]


@dataclass(kw_only=True)
class Normals(Dense):
    def view(self, shared: Mapping[str, Any]) -> View:
        return self._view(shared, mean=0.5, std=0.5, steps=[Jitter()])

    def _draw(self, batch: Batch) -> Drawn:
        """A mirrored surface points the other way along x."""
        inverted = np.where(batch.geometry.flips[:, None], [1, 0, 0], 0)
        return [Jitter.of(gain=1 - 2 * inverted, offset=inverted)]


@dataclass(kw_only=True)
class Depth(Dense):
    standardize: bool = True

    def view(self, shared: Mapping[str, Any]) -> View:
        dtype = "float32" if str(shared["dtype"]).endswith("uint8") else shared["dtype"]
        return self._view(shared, channels="depth", dtype=dtype, finish=standardize_depth if self.standardize else None)


@dataclass(kw_only=True)
class Labels(Dense):
    channel: int = 0
    id_map: Mapping[int, int] | None = None
    shift: int = 0

    def view(self, shared: Mapping[str, Any]) -> View:
        renamed = {int(old): new for old, new in (self.id_map or {}).items()}
        lookup = tuple((renamed.get(level, level) + self.shift) % 256 for level in range(256))
        settings = {"channels": "index", "channel": self.channel, "lookup": lookup, "finish": as_labels}
        return self._view(shared, interpolation="nearest", dtype="uint8", channels_last=False, **settings)


@dataclass(kw_only=True)
class ValidMask(Dense):
    type = None
    pool: int = 1

    def view(self, shared: Mapping[str, Any]) -> View:
        check_count(f"pool of {self.name}", self.pool)
        if self.size % self.pool:
            raise ValueError(f"size={self.size} must be a multiple of {self.name}'s pool={self.pool}.")
        return self._view(
            shared, interpolation="nearest", dtype="uint8", channels="gray", finish=ValidBlocks(self.pool)
        )
