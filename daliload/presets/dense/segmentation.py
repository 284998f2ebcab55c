"""Semantic segmentation, as mmsegmentation trains it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.arrays import Array, kernel
from daliload.base.draws import Random
from daliload.base.errors import check_count, check_flags, check_fraction
from daliload.pixels.steps.hue import Photometric
from daliload.pixels.views import Crops
from daliload.presets.dense import cards, demo, targets
from daliload.presets.images.base import ImagePreset
from daliload.recipes.annotations.label_maps import IGNORE, read_label_maps
from daliload.recipes.annotations.transform import Transform
from daliload.recipes.base import Recipe
from daliload.recipes.crops import box_of_resized, check_range, whole_image
from daliload.recipes.fields import Field
from daliload.recipes.hooks.cards import Card, Row
from daliload.recipes.hooks.demo import Demo
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples

_TRIES = 10
_OF_MASKS = "classes and maps"
_CITYSCAPES = np.full(256, IGNORE, np.uint8)  # from its labelIds to the classes that are trained
_CITYSCAPES[[7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]] = range(19)
_REDUCED = np.array([IGNORE, *range(254), IGNORE], np.uint8)


@dataclass(kw_only=True, eq=False)
class Segmentation(ImagePreset):
    """Gives `pixel_values` float32 [B,3,H,W] and `labels` int64 [B,H,W], where 255 is ignored.

    Without `augment`, the labels have their stored size, and `size` and `orig_size` [B,2] say what is no padding.
    With `masks`, it also gives Mask2Former's `mask_labels`, `class_labels` and `pixel_mask`.
    """

    defaults, tiny_model = "segmentation", "daliload.presets.dense.models.Segmenter"
    size: int | Sequence[int] = PRESET
    base_size: Sequence[int] | None = PRESET
    augment: bool = PRESET
    scale: Sequence[float] = PRESET
    max_class_share: float = PRESET
    flip: float = PRESET
    photometric: bool = PRESET
    masks: bool = PRESET
    reduce_zero_label: bool = PRESET
    cityscapes_ids: bool = PRESET
    ignore_255: bool = PRESET
    colors: Sequence[Sequence[int]] | None = PRESET
    num_classes: int | None = PRESET
    mean: float | Sequence[float] = PRESET
    std: float | Sequence[float] = PRESET

    def _build(self) -> None:
        flags = "augment", "photometric", "masks", "reduce_zero_label", "cityscapes_ids", "ignore_255"
        check_flags(**{name: getattr(self, name) for name in flags})
        check_range("scale", self.scale)
        for name in ("flip", "max_class_share"):
            check_fraction(name, getattr(self, name))
        if self.num_classes is not None:
            check_count("num_classes", self.num_classes)
        if self.colors is not None:
            are_colours = all(np.shape(colour) == (3,) for colour in self.colors)
            if not are_colours or not 0 < len(self.colors) <= 256:
                raise ValueError("colors must be a list of up to 256 colours, each as [red, green, blue].")
        look = {"mean": self.mean, "std": self.std, "antialias": False, "padded": True}
        view = self._view("image", size=self.size, steps=[Photometric()] if self.photometric else [], **look)
        self._crop = np.array(view.shape)
        self._base = np.sort(self.base_size or (min(view.shape), 4 * min(view.shape)))
        check_range("base_size", self._base.tolist())
        self.fields = {
            "image": Field.image(),
            "label_map": Field.label_map(),
            "cityscapes_ids": Field("cityscapes_ids", required=False),
            "ignore_255": Field("ignore_255", required=False),
        }
        self.views = {"pixel_values": view if self.augment else replace(view, size=None, steps=())}

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        maps = self._read(samples)
        sizes = samples.sizes("image")
        batch = self._cropped(maps, sizes, random) if self.augment else self._whole(maps, sizes)
        if self.masks:
            batch[_OF_MASKS] = [(_classes_in(shown), shown) for shown in self._as_shown(maps, batch)]
        return batch

    def absent(self, key: str) -> Any:
        return IGNORE if key == "labels" else 0

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        if self.masks:
            pixels = batch["pixel_values"]
            no_labels = np.empty(0, np.int64), np.full(pixels.shape[2:], IGNORE, np.uint8)  # for a mixture's other rows
            classes, maps = zip(*(row or no_labels for row in batch.pop(_OF_MASKS)), strict=True)
            batch |= targets.for_mask2former(pixels, maps, classes)
        return batch | {"labels": batch["labels"].long()}

    def for_evaluation(self) -> Recipe:
        return replace(self, augment=False)

    def check_samples(self, samples: Samples) -> dict[str, Any]:
        names = dict(enumerate(samples.classes))
        labels = [label for label_map in self._read(samples) for label in _classes_in(label_map).tolist()]
        return {"class, in images": [names.get(label, str(label)) for label in labels]}

    def preview_card(self, row: Row) -> Card:
        return cards.labels_card(row, self.views["pixel_values"])

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        return Demo(demo.with_label_map, {"size": 64, "num_classes": 5})

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        return 7 if "label_map" in members else 0

    def _whole(self, maps: list[Array], sizes: Array) -> dict[str, Any]:
        resized = _fitted(sizes, self._base)
        return {
            "pixel_values": Crops(whole_image(sizes), size=resized),
            "labels": _padded(maps, sizes.max(axis=0)),
            "size": resized,
            "orig_size": sizes,
        }

    def _cropped(self, maps: list[Array], sizes: Array, random: Random) -> dict[str, Any]:
        scales = random.uniform("scale", self.scale[0], self.scale[1], (1,))
        resized = _fitted(sizes, np.floor(self._base * scales))
        kept = np.minimum(resized, self._crop)
        tries = random.integers("place", (resized - kept + 1)[:, None], (_TRIES + 1, 2))
        corners = np.array(list(map(self._corner, maps, resized, kept, tries)))
        crops = Crops(box_of_resized(sizes, resized, corners, kept), size=kept, flip=random.chance("flip", self.flip))
        if self.photometric:
            crops.steps = [_distortion(random)]
        transform = Transform(crops)
        cropped_maps = [transform.label_map(label_map, row) for row, label_map in enumerate(maps)]
        return {"pixel_values": crops, "labels": _padded(cropped_maps, self._crop)}

    def _as_shown(self, maps: list[Array], batch: dict[str, Any]) -> list[Array]:
        """Each map on its view's pixels, without the padding."""
        transform = Transform(batch["pixel_values"])
        if not self.augment:
            return [transform.label_map(label_map, row) for row, label_map in enumerate(maps)]
        return [
            labels[:height, :width] for labels, (height, width) in zip(batch["labels"], transform.sizes, strict=True)
        ]

    def _read(self, samples: Samples) -> list[Array]:
        class_count = self.num_classes or len(samples.classes)
        # A layout can say these of its maps.
        have_ids, ignore_255 = (samples.stated(["cityscapes_ids", "ignore_255"]) > 0).T
        have_ids = have_ids | self.cityscapes_ids
        ignore_255 = ignore_255 | have_ids | self.ignore_255
        maps = read_label_maps(samples, colors=self.colors, num_classes=class_count, ignore_255=ignore_255)
        return samples.map("label_map", partial(self._as_classes, class_count), maps, have_ids)

    def _as_classes(self, class_count: int, stored: Array, has_ids: bool) -> Array:
        table = _CITYSCAPES if has_ids else np.arange(256, dtype=np.uint8)
        if self.reduce_zero_label:
            table = _REDUCED[table]
        labels, largest = _looked_up(stored, table)
        if class_count and largest >= class_count:
            raise ValueError(f"it has the label {largest}, and there are {class_count} classes; 255 is ignored")
        return labels

    def _corner(self, labels: Array, resized: Array, kept: Array, tries: Array) -> Array:
        """The first whose crop has several classes, and not too much of one; or else the last."""
        if self.max_class_share < 1 and (resized > kept).any():
            down, across = Transform(Crops(np.array([[0, 0, *labels.shape]])), resized).sources(0)
            for top, left in tries[:-1]:
                counts = _counts(labels, down[top : top + kept[0]], across[left : left + kept[1]])[:IGNORE]
                if counts.max() < self.max_class_share * counts.sum():
                    return np.array([top, left])
        return tries[-1]


def _fitted(sizes: Array, limits: Array) -> Array:
    """The largest size of each image's shape within a limit for its shorter side and one for its longer side."""
    scales = (limits / np.sort(sizes)).min(axis=1, keepdims=True)
    return np.floor(sizes * scales + 0.5).clip(1).astype(np.int64)


def _distortion(random: Random) -> dict[str, Array]:
    brightens, contrasts, saturates, turns_hue, contrast_first = random.uniform("photometric", shape=(5,)).T < 0.5
    gain = np.where(contrasts, random.uniform("contrast", 0.5, 1.5), 1)
    return {
        "offset": brightens * random.uniform("brightness", -32, 32),
        "gain_before": np.where(contrast_first, gain, 1),
        "saturation": np.where(saturates, random.uniform("saturation", 0.5, 1.5), 1),
        "hue": turns_hue * (random.integers("hue", 36) - 18),
        "gain_after": np.where(contrast_first, 1, gain),
    }


def _padded(maps: list[Array], size: Array) -> Array:
    padded = np.full((len(maps), *size), IGNORE, np.uint8)
    for row, labels in zip(padded, maps, strict=True):
        row[: len(labels), : labels.shape[1]] = labels
    return padded


def _classes_in(labels: Array) -> Array:
    return np.flatnonzero(np.bincount(labels.ravel())[:IGNORE])


@kernel
def _looked_up(labels: Array, table: Array) -> tuple[Array, int]:
    """And the largest label that is not ignored, or -1."""
    out, seen = np.empty(labels.shape, np.uint8), np.zeros(256, np.bool_)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            out[y, x] = label = table[labels[y, x]]
            seen[label] = True
    found = seen[:IGNORE].nonzero()[0]
    return out, found[-1] if len(found) else -1


@kernel
def _counts(labels: Array, down: Array, across: Array) -> Array:
    """Of each label, among these lines and columns. They ascend, and may repeat."""
    counts, start = np.zeros(256, np.int64), 0
    for end in range(1, len(down) + 1):
        if end == len(down) or down[end] != down[start]:
            line = labels[down[start]]
            label, run = line[across[0]], 0
            for column in across:
                if line[column] != label:
                    counts[label] += run * (end - start)
                    label, run = line[column], 0
                run += 1
            counts[label] += run * (end - start)
            start = end
    return counts
