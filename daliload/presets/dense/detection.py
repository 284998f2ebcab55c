"""DETR and ViTDet: an image with the boxes and masks of its objects."""

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_count, check_flags, check_fraction, spelt
from daliload.base.parallel.processes import check_fits
from daliload.pixels.views import Crops
from daliload.presets.dense import cards, demo, targets
from daliload.presets.images.base import ImagePreset
from daliload.recipes.abilities import Labelled
from daliload.recipes.annotations.objects import BOX_FORMATS, Objects, read_objects
from daliload.recipes.annotations.transform import Transform
from daliload.recipes.base import Recipe
from daliload.recipes.crops import box_of_resized, check_range, placed
from daliload.recipes.fields import Field
from daliload.recipes.hooks.cards import Card, Row
from daliload.recipes.hooks.demo import Demo
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples
from daliload.sources.labels import UNUSED, Labels
from daliload.sources.wanted import Labelling

_BEFORE_CROP = 400, 500, 600  # DETR's shorter sides before its crop
_CROP_SIDES = 384, 600
_LEAST_SIDE = 1e-3
_MOST_MASK_BYTES = 2**31  # of one image
_NO_PATCH = (0, 0), np.zeros((0, 0), np.uint8)


@dataclass(kw_only=True, eq=False)
class Detection(ImagePreset, Labelled):
    """Gives `pixel_values`, `pixel_mask` and the list `labels`; or for torchvision the lists `images` and `targets`.

    Attributes:
        category_ids: Once a loader has been built, the stored id of each of a batch's labels.
        class_names: And its name.
    """

    tiny_model = "daliload.presets.dense.models.Detector"
    _small: ClassVar[dict[str, Any]]  # the settings for its demo
    _boxes_from_masks: ClassVar[bool]
    augment: bool = PRESET
    flip: float = PRESET
    masks: bool | None = PRESET
    class_ids: str | None = PRESET
    num_classes: int | None = PRESET
    box_format: str | None = PRESET
    padded_boxes: bool = PRESET
    transformers_format: bool = PRESET
    mean: float | Sequence[float] = PRESET
    std: float | Sequence[float] = PRESET

    def _build(self) -> None:
        check_flags(augment=self.augment, padded_boxes=self.padded_boxes, transformers_format=self.transformers_format)
        check_choice("masks", self.masks, (None, False, True))
        check_fraction("flip", self.flip)
        check_choice("class_ids", self.class_ids, (None, "stored", "from_0", "from_1"))
        check_choice("box_format", self.box_format, BOX_FORMATS)
        if self.num_classes is not None:
            check_count("num_classes", self.num_classes)
        self._numbering = self.class_ids or ("stored" if self.transformers_format else "from_1")
        self.category_ids: list[int] = []
        self.class_names: list[str] = []
        optional = {name: Field(name, required=False) for name in ("image_id", "height", "width")}
        self.fields = {"image": Field.image(), "objects": Field.objects(), **optional}
        look = {"mean": self.mean, "std": self.std} if self.transformers_format else {}
        self.views = {"pixel_values": self._view("image", size=self._canvas(), padded=True, **look)}

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        of_rows = self._read(samples)
        sizes = samples.sizes("image")
        crops = self._crops(sizes, random)
        crops.flip = random.chance("flip", self.flip * self.augment)
        assert crops.size is not None
        if canvas := self.views["pixel_values"].size:
            are_too_large = (crops.size > np.array(canvas)).max(axis=1)
            samples.reject("image", are_too_large, "once it is resized, it is larger than pad_to")
        mask_bytes = sum(len(objects.masks or ()) for objects in of_rows) * int(
            np.prod(canvas or crops.size.max(axis=0))
        )
        check_fits(mask_bytes, "A batch's masks", f"Lower {spelt('batch_size')} or the size.", copies=2)
        transform = Transform(crops)
        ids = _image_ids(samples)
        rows = []
        for row, objects in enumerate(of_rows):
            image_id = ids[row] if objects.image_id is None else objects.image_id
            original_size = np.array(objects.original_size or sizes[row])
            of_image = {"image_id": np.array([image_id]), "orig_size": original_size, "size": transform.sizes[row]}
            rows.append(self._moved(objects, transform, row) | of_image)
        return {"pixel_values": crops, "labels": rows}

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        pixels, rows = batch.pop("pixel_values"), batch.pop("labels")
        if self.transformers_format:
            return targets.for_transformers(pixels, rows, padded_boxes=self.padded_boxes) | batch
        return targets.for_torchvision(pixels, rows) | batch

    def for_evaluation(self) -> Recipe:
        return replace(self, augment=False)

    def labelling(self) -> Labelling:
        return Labelling()

    def take_labels(self, labels: Labels) -> None:
        numbers = _numbers(labels.classes, self._numbering).tolist()
        places = {number: place for place, number in enumerate(numbers) if number >= 0}
        listed = [places.get(label, -1) for label in range(max(places, default=-1) + 1)]
        self.category_ids = [labels.stored_number(place) if place >= 0 else -1 for place in listed]
        self.class_names = [labels.classes[place] if place >= 0 else "background" for place in listed]

    def check_samples(self, samples: Samples) -> dict[str, Any]:
        names = dict(enumerate(samples.classes))
        of_rows = read_objects(samples, box_format=self.box_format)
        numbers = [number for objects in of_rows for number in objects.classes.tolist()]
        return {"class of object": [names.get(number, str(number)) for number in numbers]}

    def preview_card(self, row: Row) -> Card:
        return cards.objects_card(row, self.views["pixel_values"], self.class_names)

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        return Demo(demo.with_objects, cls._small)

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        return 7 if cls is Detr and "objects" in members else 0

    @abstractmethod
    def _canvas(self) -> Any: ...

    def _most_pixels(self) -> int:
        """That a row of a batch can have."""
        return math.prod(self.views["pixel_values"].shape)

    @abstractmethod
    def _crops(self, sizes: Array, random: Random) -> Crops: ...

    def _read(self, samples: Samples) -> list[Objects]:
        most = max(_MOST_MASK_BYTES // self._most_pixels(), 1)
        of_rows = read_objects(samples, box_format=self.box_format, masks=self.masks is not False, most_masks=most)
        lack_masks = np.array([bool(self.masks) and objects.masks is None for objects in of_rows])
        samples.reject("objects", lack_masks, f"its objects have no segmentation; give {spelt('masks', False)}")
        if samples.classes:
            numbers = _numbers(samples.classes, self._numbering)
            of_rows = [objects._replace(classes=numbers[objects.classes]) for objects in of_rows]
        else:
            self._check_numbering(samples, of_rows)
            first = 1 if self._numbering == "from_1" else 0
            of_rows = [objects._replace(classes=objects.classes + first) for objects in of_rows]
        are_beyond = np.array([(objects.classes >= (self.num_classes or np.inf)).any() for objects in of_rows])
        samples.reject("objects", are_beyond, f"an object's class is beyond {spelt('num_classes', self.num_classes)}")
        return of_rows

    def _check_numbering(self, samples: Samples, found: list[Objects]) -> None:
        """Without a list of classes, only YOLO's ids are known to count from 0 and to leave no gap."""
        if self.class_ids in ("from_0", "from_1"):
            unknown = np.array([len(objects.classes) > 0 and objects.box_format != "yolo" for objects in found])
            cause = (
                f"{spelt('class_ids', self.class_ids)} needs the list of classes, and the data has none; give "
                f"{spelt('storage.classes', [...])} with each id's name, or {spelt('class_ids', 'stored')}"
            )
            samples.refuse("objects", unknown, cause)

    def _moved(self, objects: Objects, transform: Transform, row: int) -> dict[str, Any]:
        """Without crowds, and without what the crop leaves nothing of."""
        boxes = transform.boxes(objects.boxes, row)
        areas = objects.areas * _sides(boxes).prod(axis=1) / _sides(objects.boxes).prod(axis=1)
        patches = None
        if objects.masks is not None:
            patches = [
                _NO_PATCH if is_crowd else transform.mask_patch(runs, row)
                for runs, is_crowd in zip(objects.masks, objects.crowd, strict=True)
            ]
            if self._boxes_from_masks and self.augment:
                corners = [(left, top, left + patch.shape[1], top + len(patch)) for (top, left), patch in patches]
                boxes = np.array(corners).reshape(-1, 4)
        kept = ~objects.crowd & (_sides(boxes).min(axis=1) > _LEAST_SIDE)
        moved: dict[str, Any] = {
            "boxes": boxes[kept].astype(np.float32),
            "labels": objects.classes[kept],
            "area": areas[kept].astype(np.float32),
            "iscrowd": np.zeros(kept.sum(), np.int64),
        }
        if patches is not None:
            moved["masks"] = list(compress(patches, kept))
        return moved


@dataclass(kw_only=True, eq=False)
class Detr(Detection):
    """Resized to one of several sizes, and half of the time cropped first."""

    defaults = "detr"
    _small: ClassVar = {"size": 96, "sizes": [64, 80, 96], "max_size": 160}
    _boxes_from_masks = False
    size: int = PRESET
    sizes: Sequence[int] | None = PRESET
    max_size: int = PRESET
    crop_probability: float = PRESET
    pad_to: int | Sequence[int] | None = PRESET

    def _canvas(self) -> Any:
        check_count("size", self.size)
        check_count("max_size", self.max_size)
        for side in self.sizes or ():
            check_count("sizes", side)
        check_fraction("crop_probability", self.crop_probability)
        return self.pad_to

    def _most_pixels(self) -> int:
        return super()._most_pixels() if self.pad_to else self.max_size**2

    def _crops(self, sizes: Array, random: Random) -> Crops:
        whole = np.column_stack([0 * sizes, sizes]).astype(np.float64)
        if not self.augment:
            return Crops(whole, size=_resized(sizes, np.full(len(sizes), self.size), self.max_size, rounded=False))
        first = _resized(sizes, np.take(_BEFORE_CROP, random.integers("first size", len(_BEFORE_CROP))), np.inf)
        least, most = _CROP_SIDES
        extents = least + random.integers("crop sides", np.minimum(first, most) - least + 1, (2,))
        boxes = placed(first, extents, random, "crop")
        cropped = random.chance("cropped", self.crop_probability)[:, None]
        choices = self.sizes or np.rint(np.linspace(0.6, 1, 11) * self.size).astype(int).tolist()
        shorter = np.take(choices, random.integers("size", len(choices)))
        box = np.where(cropped, box_of_resized(sizes, first, boxes[:, :2], extents), whole)
        return Crops(box, size=_resized(np.where(cropped, extents, sizes), shorter, self.max_size))


@dataclass(kw_only=True, eq=False)
class VitDet(Detection):
    """Large-scale jitter: what is visible is resized into the corner of a square."""

    defaults = "vitdet"
    _small: ClassVar = {"size": 96}
    _boxes_from_masks = True
    size: int = PRESET
    scale: Sequence[float] = PRESET

    def _canvas(self) -> Any:
        check_count("size", self.size)
        check_range("scale", self.scale)
        return self.size

    def _crops(self, sizes: Array, random: Random) -> Crops:
        scales = random.uniform("scale", self.scale[0], self.scale[1], (1,)) if self.augment else 1
        resized = np.rint(sizes * (self.size * scales / sizes.max(axis=1, keepdims=True))).clip(1).astype(np.int64)
        corners = np.rint(random.uniform("place", shape=(1,)) * (resized - self.size).clip(0))
        kept = resized.clip(max=self.size)
        return Crops(box_of_resized(sizes, resized, corners, kept), size=kept)


def _image_ids(samples: Samples) -> Array:
    """Those of a column or member `image_id`. A sample without a whole number there has its own number."""
    ids = samples.numbers
    if samples.is_stored("image_id"):
        for row, value in enumerate(samples.optional("image_id")):
            if str(value).isdecimal() and len(str(value)) < 19:
                ids[row] = int(value)
    return ids


def _sides(boxes: Array) -> Array:
    return boxes[:, 2:] - boxes[:, :2]


def _resized(sizes: Array, shorter: Array, longest: float, *, rounded: bool = True) -> Array:
    """DETR takes the longer side from the `rounded` shorter one, and transformers from the exact one."""
    short, long = sizes.min(axis=1), sizes.max(axis=1)
    exact = np.where(long / short * shorter > longest, longest * short / long, shorter)
    shorter = np.rint(exact).clip(1)
    scaled = np.floor((shorter if rounded else exact) * long / short)
    longer = np.where(shorter == short, long, scaled).clip(shorter, longest)
    are_wide = sizes[:, :1] <= sizes[:, 1:]
    return np.where(are_wide, np.column_stack([shorter, longer]), np.column_stack([longer, shorter])).astype(np.int64)


@lru_cache(maxsize=16)
def _numbers(classes: tuple[str, ...], numbering: str) -> Array:
    """Each stored id's label; -1 for an id that no class has."""
    if numbering == "stored":
        return np.arange(len(classes))
    used = np.array([not name.startswith(UNUSED) for name in classes], bool)
    return np.where(used, used.cumsum() - (numbering == "from_0"), -1)
