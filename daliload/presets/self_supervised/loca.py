"""LOCA: a reference view and query views of an image, with the reference patch that each query patch shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from daliload.base.arrays import Array, kernel
from daliload.base.draws import Random, below, uniform
from daliload.base.errors import check_count, check_flags, check_fraction, spelt, suggestion
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.blur import Blur
from daliload.pixels.steps.gray import Gray
from daliload.pixels.steps.jitter import Jitter
from daliload.pixels.steps.solarize import Solarize
from daliload.pixels.views import Crops
from daliload.presets.images.base import ImagePreset
from daliload.recipes.augmentation.base import Drawn
from daliload.recipes.augmentation.jitter import ordered_steps, ordered_values
from daliload.recipes.base import Recipe
from daliload.recipes.crops import check_range
from daliload.recipes.fields import Field
from daliload.recipes.hooks.cards import (
    GREEN,
    INK,
    RED,
    SIDE,
    Card,
    Row,
    outline,
    picture,
)
from daliload.recipes.preset import PRESET, preset_settings
from daliload.recipes.samples import Samples

_TRIES = 100
_LEAST_OVERLAP = 0.1
_PATCH = 12  # pixels, in a preview
_LEGEND = [
    ("A query's patches are placed where its mask says. Its overlap is", INK),
    ("valid", GREEN),
    ("or not.", RED),
]


@dataclass(frozen=True, kw_only=True)
class _Kind:
    """The settings that the views of one kind share."""

    size: int
    grid: int
    area: Sequence[float]
    flip: float
    blur: float
    solarize: float

    def __post_init__(self) -> None:
        check_count("grid", self.grid)
        check_count("size", self.size)
        check_range("area", self.area, 1)
        for name in ("flip", "blur", "solarize"):
            check_fraction(name, getattr(self, name))


@dataclass(kw_only=True, eq=False)
class Loca(ImagePreset):
    """Gives `reference` and `queryN` float32 [B,3,S,S], `queryN_mask` int32 [B,g,g,1], `queryN_box` float32 [B,5]."""

    defaults, tiny_model = "loca", "daliload.presets.self_supervised.models.Locator"
    reference: Mapping[str, Any] = PRESET
    query0: Mapping[str, Any] = PRESET
    focal: Mapping[str, Any] = PRESET
    focal_queries: int = PRESET
    ratio: Sequence[float] = PRESET
    antialias: bool = PRESET
    color_jitter: float = PRESET
    jitter_strength: Sequence[float] = PRESET
    hsv_jitter: bool = PRESET
    grayscale: float = PRESET
    blur: bool = PRESET
    blur_sigma: Sequence[float] = PRESET
    solarize: bool = PRESET
    mean: float | Sequence[float] = PRESET
    std: float | Sequence[float] = PRESET
    layout: str = PRESET
    devices: int | None = PRESET

    def _build(self) -> None:
        stored = preset_settings(self.defaults)
        for name in ("color_jitter", "grayscale"):
            if getattr(self, name) is True:
                raise ValueError(f"{name} is a probability. Give {stored[name]} for the original's, or False for none.")
            check_fraction(name, getattr(self, name))
        check_flags(hsv_jitter=self.hsv_jitter, blur=self.blur, solarize=self.solarize)
        check_count("focal_queries", self.focal_queries, 0)
        check_range("ratio", self.ratio)
        check_range("blur_sigma", self.blur_sigma)
        if np.shape(self.jitter_strength) != (4,):
            raise ValueError("jitter_strength must be four numbers: brightness, contrast, saturation and hue.")
        if self.devices is not None:
            check_count("devices", self.devices)
            self.row_wise = False
        reference, first, focal = (
            _kind(name, getattr(self, name), stored[name]) for name in ("reference", "query0", "focal")
        )
        if reference.flip:
            raise ValueError("The reference cannot be flipped, since the masks name its patches. Leave its flip at 0.")
        self.kinds = {"reference": reference, "query0": first} | {
            f"query{n + 1}": focal for n in range(self.focal_queries)
        }
        self.fields = {"image": Field.image()}
        shared = {"antialias": self.antialias, "mean": self.mean, "std": self.std, "layout": self.layout}
        self.views = {
            name: self._view("image", size=kind.size, steps=self._steps(kind), **shared)
            for name, kind in self.kinds.items()
        }

    def _steps(self, kind: _Kind) -> list[PixelStep]:
        jitter = ordered_steps(hue=True) if self.hsv_jitter else [Jitter()]
        return self._used(kind, jitter, [Gray()], [Blur()], [Solarize()])

    def _used(self, kind: _Kind, *entries: list[Any]) -> list[Any]:
        """Of the entries for jitter, grey, blur and solarising: those that this kind of view can get."""
        chances = (self.color_jitter, self.grayscale, self.blur and kind.blur, self.solarize and kind.solarize)
        return [entry for own, chance in zip(entries, chances, strict=True) if chance for entry in own]

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        sizes = samples.sizes("image")
        batch: dict[str, Any] = {}
        for name, kind in self.kinds.items():
            limits = np.array([*kind.area, *self.ratio], float)
            boxes = draw_crops(sizes, limits, random.keys(f"{name} crop"))
            flips = random.chance(f"{name} flip", kind.flip)
            batch[name] = Crops(boxes, flip=flips, steps=self._draw(random, name, kind))
            if name != "reference":
                reference, grid = batch["reference"].box, self.kinds["reference"].grid
                patches = patch_correspondence(reference, grid, boxes, flips, kind.size, kind.grid)
                batch[f"{name}_mask"] = patches[..., None]
                batch[f"{name}_box"] = overlap(reference, boxes)
        return batch

    def _draw(self, random: Random, name: str, kind: _Kind) -> Drawn:
        draws, (low, high) = random.uniform(f"{name} color", shape=(9,)).T, self.blur_sigma
        changes = np.where(
            draws[4] < self.color_jitter, (2 * draws[:4] - 1) * np.array(self.jitter_strength)[:, None], 0
        )
        if self.hsv_jitter:
            jitter = ordered_values(changes.T + np.array([1, 1, 1, 0]), random.permutation(f"{name} order", 4))
        else:
            jitter = [Jitter.of(offset=changes[0], contrast=1 + changes[1], saturation=1 + changes[2], hue=changes[3])]
        blur = {"sigma": np.where(draws[7] < kind.blur, low + draws[6] * (high - low), 0)}
        return self._used(kind, jitter, [{"on": draws[5] < self.grayscale}], [blur], [{"on": draws[8] < kind.solarize}])

    def absent(self, key: str) -> Any:
        return -1 if key.endswith("_mask") else 0

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        if self.devices is None:
            return batch
        if len(batch["reference"]) % self.devices:
            raise ValueError(
                f"A batch of {len(batch['reference'])} does not split over devices={self.devices}. "
                f"Make batch_size a multiple of it, and pass {spelt('drop_last', True)}."
            )
        return {
            key: value if key.startswith("__") else value.unflatten(0, (self.devices, -1))
            for key, value in batch.items()
        }

    def unmasked(self) -> Recipe:
        return replace(self, devices=None)

    def preview_card(self, row: Row) -> Card:
        values, cells = row.unmasked, self.kinds["reference"].grid
        reference, step = picture(values["reference"], self.views["reference"]), SIDE / cells
        card = Card([("reference", reference)], legend=_LEGEND)
        for name, kind in list(self.kinds.items())[1:]:
            query, mask = picture(values[name], self.views[name], _PATCH * kind.grid), values[f"{name}_mask"][..., 0]
            flipped = (np.diff(mask)[(mask[:, 1:] >= 0) & (mask[:, :-1] >= 0)] < 0).any()
            upright, mask = (ImageOps.mirror(query), mask[:, ::-1]) if flipped else (query, mask)
            placed = Image.blend(reference, Image.new("RGB", reference.size, "white"), 0.65)
            for top, left in np.argwhere(mask >= 0).tolist():
                y, x = divmod(int(mask[top, left]), cells)
                patch = upright.crop((_PATCH * left, _PATCH * top, _PATCH * (left + 1), _PATCH * (top + 1)))
                placed.paste(patch.resize((round(step), round(step))), (round(x * step), round(y * step)))
            valid, y, x, height, width = values[f"{name}_box"]
            if height and width:
                outline(placed, (x, y, x + width, y + height), GREEN if valid else RED)
            card.pictures += [(name, query), ("placed", placed)]
        return card


def _kind(name: str, given: Mapping[str, Any], stored: dict[str, Any]) -> _Kind:
    for key in given.keys() - stored.keys():
        raise ValueError(f"{name} has no setting {key!r}. {suggestion(key, stored)}")
    return _Kind(**{**stored, **given})


@kernel
def draw_crops(sizes: Array, limits: Array, keys: Array) -> Array:
    """Boxes as TensorFlow's `sample_distorted_bounding_box` draws them. `limits`: the area's range, the ratio's."""
    boxes = np.zeros((len(keys), 4), np.int64)
    for row in range(len(keys)):
        rows, columns, key = sizes[row, 0], sizes[row, 1], keys[row]
        least, most = limits[0] * rows * columns, limits[1] * rows * columns
        boxes[row, 2], boxes[row, 3] = rows, columns
        for counter in range(0, 4 * _TRIES, 4):
            ratio = limits[2] + uniform(key, counter) * (limits[3] - limits[2])
            tallest = min(int(np.rint(np.sqrt(most / ratio))), int((columns + 0.499) / ratio), rows)
            shortest = min(int(np.rint(np.sqrt(least / ratio))), tallest)
            height = shortest + below(key, counter + 1, tallest - shortest + 1)
            width = int(np.rint(height * ratio))
            if least <= height * width <= most and 0 < width <= columns:
                boxes[row, 0] = below(key, counter + 2, rows - height + 1)
                boxes[row, 1] = below(key, counter + 3, columns - width + 1)
                boxes[row, 2], boxes[row, 3] = height, width
                break
    return boxes


def _near(index: Any, source: Any, target: Any) -> Array:
    """The source element that nearest-neighbour resizing puts at `index` of `target` elements."""
    return np.minimum((2 * index + 1) * source // (2 * target), source - 1)


def patch_correspondence(
    reference: Array, reference_grid: int, query: Array, flips: Array, size: int, grid: int
) -> Array:
    """int32 [batch, grid, grid]: the reference patch under each query patch's centre, or -1."""
    pixels = query[:, :2, None] + _near(_near(np.arange(grid), size, grid), query[:, 2:, None], size)
    inside, extents = pixels - reference[:, :2, None], reference[:, 2:, None]
    cells = np.where((inside >= 0) & (inside < extents), _near(inside, reference_grid, extents), -1)
    rows, columns = cells[:, 0, :, None], np.where(flips[:, None], cells[:, 1, ::-1], cells[:, 1])[:, None]
    return np.where((rows < 0) | (columns < 0), -1, reference_grid * rows + columns).astype(np.int32)


def overlap(reference: Array, query: Array) -> Array:
    """float32 [batch, 5]: whether the overlap is valid, and its y, x, h and w in units of the reference crop."""
    start = np.maximum(query[:, :2] - reference[:, :2], 0)
    end = np.minimum(query[:, :2] + query[:, 2:] - reference[:, :2], reference[:, 2:])
    extent = np.maximum(end - start, 0) / reference[:, 2:]
    return np.column_stack([(extent > _LEAST_OVERLAP).all(axis=1), start / reference[:, 2:], extent]).astype(np.float32)
